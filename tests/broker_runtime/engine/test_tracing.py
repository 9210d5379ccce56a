"""Traces of real runs, read by OpenTelemetry's own message classes.

With COMPOSER_TEST_COLLECTOR set to the path of Rotel's agent, they pass through that collector first.
"""

import gzip
import os
import signal
import subprocess
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.request import Request, urlopen

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as services

from broker_runtime.data.blueprint import Node
from broker_runtime.data.codec.loads import load_of
from broker_runtime.engine.tracing import tracer_for
from tests.broker_runtime.engine.recovery.local import running
from tests.composer.build.images.support import is_listening, serving
from tests.support import free_port, free_ports, wait_until

BRICKS = """
    import asyncio, time

    def numbers():
        for number in range(24):
            yield {"n": number}
            time.sleep(0.03)

    def twice(packet):
        yield from (packet, packet)

    async def slow(packet):
        await asyncio.sleep(0.3 if packet["n"] == 0 else 0.001)
        return packet

    def picky(packet):
        return {"n": 1 / packet["n"]}
"""


@pytest.fixture
def receiver():
    """Its address for each protocol, and the spans by trace."""
    found = SimpleNamespace(traces=defaultdict(list), resources=[], tokens=set())

    class Receiver(services.TraceServiceServicer, BaseHTTPRequestHandler):
        def Export(self, request, context):
            for own in request.resource_spans:
                found.resources.append({it.key: it.value.string_value for it in own.resource.attributes})
                for span in (span for scope in own.scope_spans for span in scope.spans):
                    found.traces[span.trace_id].append(span)
            return messages.ExportTraceServiceResponse()

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            body = gzip.decompress(body) if self.headers["Content-Encoding"] else body
            found.tokens.add((self.path, self.headers["x-token"]))
            self.Export(messages.ExportTraceServiceRequest.FromString(body), None)
            self.send_response(200)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ExitStack() as stack:
        server = grpc.server(stack.enter_context(ThreadPoolExecutor(2)))
        services.add_TraceServiceServicer_to_server(Receiver.__new__(Receiver), server)
        found.grpc = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        stack.callback(server.stop, None)
        found.http = found.direct = f"http://{stack.enter_context(serving(Receiver))}"
        if program := os.environ.get("COMPOSER_TEST_COLLECTOR"):
            ports = free_ports(2)
            command = [program, "start", f"--otlp-exporter-endpoint={found.grpc}"]
            command += [
                f"--otlp-{kind}-endpoint=127.0.0.1:{port}" for kind, port in zip(("grpc", "http"), ports, strict=True)
            ]
            stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
            wait_until(lambda: all(map(is_listening, ports)), "the collector")
            found.grpc, found.http = (f"http://127.0.0.1:{port}" for port in ports)
        yield found


def family(spans):
    """Each span's name, after that of its parent."""
    names = {span.span_id: span.name for span in spans}
    return {(names.get(span.parent_span_id, span.parent_span_id.hex()), span.name) for span in spans}


def test_a_trace_follows_its_own_packet_through_every_component(project, receiver):
    project.write("bricks.py", BRICKS)
    components = {name: {"brick": f"bricks.py:{name}"} for name in ("numbers", "slow", "twice", "picky")}
    components["slow"] |= {"in_flight": 8, "ordered": False}
    components["out"] = {"sink": "jsonl", "path": "out.jsonl"}
    project.solution(components, ["numbers -> slow -> twice -> picky -> out"])
    project.compose("run", "solution.json", env={"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.http}, expect=3)

    assert sorted(row["n"] for row in project.jsonl("out.jsonl")) == sorted([1 / n for n in range(1, 24)] * 2)
    way = {("", "numbers"), ("numbers", "slow"), ("slow", "twice"), ("twice", "picky"), ("picky", "out")}
    wait_until(lambda: sum(family(spans) != way for spans in receiver.traces.values()) == 1 < len(receiver.traces))
    first, *others = sorted(receiver.traces.values(), key=lambda spans: min(it.start_time_unix_nano for it in spans))
    # Later packets have overtaken the first, which alone is slow and fails.
    assert family(first) == way - {("picky", "out")}
    assert [it.end_time_unix_nano - it.start_time_unix_nano >= 3e8 for it in first if it.name == "slow"] == [True]
    assert {it.name for it in first if it.status.code == 2} == {"picky"}
    assert not any(span.status.code for spans in others for span in spans)
    assert {it["service.name"] for it in receiver.resources} == {"test"}


def test_a_request_continues_its_callers_trace(project, receiver):
    project.write("bricks.py", BRICKS)
    port, caller = free_port(), "ab" * 8
    components = {
        "api": {"broker": "endpoint", "port": port, "public": True},
        "picky": {"brick": "bricks.py:picky"},
        "reply": {"sink": "reply"},
    }
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.grpc, "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    project.solution(components, ["api -> picky -> reply"], env=env | {"OTEL_TRACES_SAMPLER": "parentbased_always_off"})

    def ask(trace, flags):
        headers = {"Content-Type": "application/json", "traceparent": f"00-{trace * 16}-{caller}-{flags}"}
        with suppress(OSError), urlopen(Request(f"http://127.0.0.1:{port}/", b'{"n": 2}', headers)) as answer:
            return answer.read()

    with running(project) as run:
        wait_until(lambda: ask("01", "00"), "the endpoint")
        assert b"0.5" in ask("02", "01")
        run.send_signal(signal.SIGINT)
        assert run.wait(120) == 0
    way = {(caller, "api"), ("api", "picky"), ("picky", "reply")}
    wait_until(lambda: {trace: family(spans) for trace, spans in receiver.traces.items()} == {b"\2" * 16: way})


def test_the_standard_variables_switch_it_on_and_off(receiver, caplog):
    def tracer(**variables):
        env = {f"OTEL_{name}": value for name, value in variables.items()}
        return tracer_for("test", Node(container_name="a", kind="brick", uses="a.py", env=env), "a", lambda: None)

    def traced(made):
        parts = made.departing(load_of([1, 2, 3]), from_source=True)
        assert [packet for load, _ in parts for packet in load.plain()] == [1, 2, 3]
        return [load.packets for load, contexts in parts if contexts]

    on = {"EXPORTER_OTLP_TRACES_ENDPOINT": f"{receiver.direct}/own", "EXPORTER_OTLP_HEADERS": "x-token=a%20b"}
    assert tracer() is tracer(**on, SDK_DISABLED="true") is tracer(**on, TRACES_EXPORTER="none") is None
    assert tracer(**on, TRACES_SAMPLER="sometimes") is None and "OTEL_TRACES_SAMPLER must be" in caplog.text
    assert traced(tracer(**on, TRACES_SAMPLER="traceidratio", TRACES_SAMPLER_ARG="0")) == []
    made = tracer(**on, SERVICE_NAME="mine", RESOURCE_ATTRIBUTES="stage=prod")
    assert traced(made) == [1]
    made.close()
    wait_until(lambda: receiver.resources)
    assert receiver.resources == [{"service.name": "mine", "service.instance.id": "a", "stage": "prod"}]
    assert receiver.tokens == {("/own", "a b")}

    away = tracer(EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{free_port()}")
    assert traced(away) == [1]
    away.close()
    wait_until(lambda: "Spans are dropped" in caplog.text)
