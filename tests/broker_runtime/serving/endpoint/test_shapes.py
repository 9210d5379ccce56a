"""Batch bricks, fan-out, loops and several endpoints, all in one running solution."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest

from tests.broker_runtime.serving.endpoint.calling import lines_of, serving
from tests.conftest import Project
from tests.support import free_port, wait_until

BRICKS = """
    import time
    from broker_runtime import BrickBase

    def route(packet):
        if packet["to"] == "both":
            yield packet, "sorts"
            yield packet, "aligned"
        elif packet["to"] == "bulk":
            yield from (({"n": n, "filler": "x" * 1_000_000}, "everyone") for n in range(40))
        elif packet["to"] == "collate":
            yield from (({side: packet["n"]}, side) for side in packet["sides"])
        else:
            for value in packet.get("values", [packet.get("n")]):
                yield {"n": value}, packet["to"]

    class Sorts(BrickBase):
        def process_batch(self, batch):
            time.sleep(0.002)
            return sorted(({"negated": -packet["n"]} for packet in batch), key=lambda result: result["negated"])

    class Aligned(BrickBase):
        ALIGNED = True

        def process_batch(self, batch):
            time.sleep(0.02)
            kept = [packet["n"] for packet in batch if packet["n"] != 13]
            return [{"inverse": 1 / n, "batch": len(batch)} if n >= 0 else None for n in kept]

    class Everyone(BrickBase):
        def process(self, packet):
            return {"n": packet["n"], "replica": self.context["replica"]}

    def count_down(packet):
        yield packet
        if packet["n"]:
            yield {"n": packet["n"] - 1}, "again"

    class Ticks(BrickBase):
        def process(self, packet):
            if packet["n"] is None:
                return self.adapter.set_aside(packet, "It has no number.")
            self.kept = packet

        def on_tick(self):
            return self.__dict__.pop("kept", None)
"""


PROTO = """
    syntax = "proto3";
    message Number { int32 n = 1; }
    service Model { rpc echo(Number) returns (Number); }
"""


@pytest.fixture(scope="module")
def model():
    def echo(request, context):
        if len(request) > 10:  # a negative number
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "negative")
        return request

    handler = grpc.method_handlers_generic_handler("Model", {"echo": grpc.unary_unary_rpc_method_handler(echo)})
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"127.0.0.1:{port}"
    server.stop(0)


@pytest.fixture(scope="module")
def flow(tmp_path_factory, model):
    project, ports = Project(tmp_path_factory.mktemp("shapes")), (free_port(), free_port())
    project.write("bricks.py", BRICKS)
    project.write("model.proto", PROTO)
    components = {
        "api": {"broker": "endpoint", "port": ports[0]},
        "timed": {"broker": "endpoint", "port": ports[1], "mapping": {"n": "number"}, "event_time": "at"},
        "route": {"brick": "bricks.py:route"},
        "sorts": {"brick": "bricks.py:Sorts"},
        "aligned": {"brick": "bricks.py:Aligned"},
        "everyone": {"brick": "bricks.py:Everyone", "replicas": 2},
        "loop": {"brick": "bricks.py:count_down"},
        "ticks": {"brick": "bricks.py:Ticks", "tick": 0.05},
        "model": {"address": model, "proto": "model.proto", "in_flight": 4},
        "collate": {"brick": "collator"},
        "answer": {"sink": "reply"},
    }
    connections = [
        "api -> route",
        *(f"route.{name} -> {name} -> answer" for name in ("sorts", "aligned", "loop", "ticks", "model")),
        *({"from": sender, "to": "everyone", "grouping": "all"} for sender in ("route.everyone", "timed")),
        "everyone -> answer",
        "loop.again -> loop",
        "route.left -> collate -> answer",
        "route.right -> collate",
    ]
    project.solution(components, connections)
    with serving(project, *ports) as (_, call, timed):
        yield SimpleNamespace(project=project, call=call, timed=timed)


def test_a_batch_brick_that_sorts_gets_one_callers_packets_at_a_time(flow):
    answers = flow.call.together([{"to": "sorts", "n": n} for n in range(128)])

    assert answers == [(200, {"negated": -n}) for n in range(128)]
    several = flow.call({"to": "sorts", "values": [1, 2, 3]}, "/all").body
    assert sorted(reply["negated"] for reply in several) == [-3, -2, -1]


def test_callers_share_an_aligned_batch_and_only_those_at_fault_fail(flow):
    numbers = range(-3, 125)
    answers = dict(zip(numbers, flow.call.together([{"to": "aligned", "n": n} for n in numbers]), strict=True))

    assert {n: status for n, (status, _) in answers.items() if status != 200} == {
        **dict.fromkeys((-3, -2, -1), 204),
        **dict.fromkeys((0, 13), 500),
    }
    replies = {n: body for n, (status, body) in answers.items() if status == 200}
    assert all(reply["inverse"] == 1 / n for n, reply in replies.items())
    assert max(reply["batch"] for reply in replies.values()) > 1
    wait_until(lambda: len(lines_of(flow.project, "dead-letters/aligned.jsonl")) == 2)
    causes = {line["payload"]["n"]: line["cause"] for line in lines_of(flow.project, "dead-letters/aligned.jsonl")}
    assert "is ALIGNED, but gave 0 results for 1 packets" in causes[13]


def test_a_request_waits_for_every_branch_and_every_copy(flow):
    both = flow.call({"to": "both", "n": 4}, "/all").body
    everyone = flow.call({"to": "everyone", "n": 4}, "/all").body

    assert sorted(both, key=len) == [{"negated": -4}, {"inverse": 0.25, "batch": 1}]
    assert sorted(reply["replica"] for reply in everyone) == [0, 1]


def test_a_call_that_gives_more_than_can_be_held_is_still_waited_for(flow):
    assert sorted(reply["n"] for reply in flow.call({"to": "bulk"}, "/all").body) == sorted([*range(40)] * 2)


def test_a_request_may_be_halved_a_hundred_times_in_a_loop(flow):
    assert flow.call({"to": "loop", "n": 100}, "/all").body == [{"n": n} for n in range(100, -1, -1)]


def test_what_a_tick_sends_is_nobodys_reply(flow):
    assert flow.call({"to": "ticks", "n": 1}) == (204, None)
    [letter] = wait_until(lambda: lines_of(flow.project, "dead-letters/answer.jsonl"))
    assert letter["payload"] == {"n": 1}
    assert letter["cause"].startswith("It stems from no request")


def test_a_brick_that_sets_a_packet_aside_itself_fails_the_request(flow):
    assert flow.call({"to": "ticks"}).status == 500


def test_the_collator_never_puts_two_callers_packets_together(flow):
    sides = [["left"], ["left", "right"], ["right"], ["right", "left"]]

    answers = flow.call.together([{"to": "collate", "n": n, "sides": sides[n % 4]} for n in range(40)])

    assert answers == [(200, {"left": n, "right": n}) if n % 2 else (204, None) for n in range(40)]
    wait_until(lambda: len(lines_of(flow.project, "dead-letters/collate.jsonl")) == 20)


def test_a_service_answers_each_caller_with_several_calls_in_flight(flow):
    answers = flow.call.together([{"to": "model", "n": n} for n in ("text", *range(-1, 40))])

    assert [answer.status for answer in answers[:2]] == [500, 500]
    assert answers[2:] == [(200, {"n": n}) for n in range(40)]


def test_a_second_endpoint_has_its_own_callers_mapping_and_clock(flow):
    assert [reply["n"] for reply in flow.timed({"number": 9, "at": 100}, "/all").body] == [9, 9]
    assert flow.timed({"number": 9, "at": 50}) == (422, {"error": 'The field "at" is late, or no time.', "field": "at"})
