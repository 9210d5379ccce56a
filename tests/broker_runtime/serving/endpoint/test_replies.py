"""One running flow of three bricks with replicas, called in every way."""

import itertools
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from types import SimpleNamespace

import grpc
import pytest
from openapi_spec_validator import validate

from broker_runtime.engine.rpc.descriptors import Descriptors
from composer.folders import home_of
from tests.broker_runtime.engine.recovery.local import kill, process_of
from tests.broker_runtime.serving.endpoint.calling import Caller, lines_of, serving
from tests.conftest import Project
from tests.support import free_port, wait_until

BRICKS = """
    import time
    from dataclasses import dataclass
    from pathlib import Path

    TRANSIENT = ["tried"]
    tried = set()

    @dataclass
    class Ask:
        id: int
        act: str = ""
        copies: int = 1

    @dataclass
    class Result:
        id: int
        square: int

    def spread(ask: Ask):
        for copy in range(ask.copies):
            yield {"id": ask.id + copy, "act": ask.act, **({} if ask.act == "keyless" else {"key": copy + ask.id})}

    def check(packet):
        if packet["act"] == "raise" and packet["id"] % 2:
            raise ValueError("a private detail")
        if packet["act"] == "flaky" and packet["id"] not in tried:
            tried.add(packet["id"])
            raise OSError("try again")
        if packet["act"] == "hold":
            Path("held").touch()
            while not Path("released").exists():
                time.sleep(0.01)
        return None if packet["act"] == "odd" and packet["id"] % 2 == 0 else packet

    def square(packet) -> Result:
        return Result(packet["id"], packet["id"] ** 2)
"""


def result(number):
    return {"id": number, "square": number**2}


@pytest.fixture(scope="module")
def flow(tmp_path_factory):
    project, port, grpc_port = Project(tmp_path_factory.mktemp("replies")), free_port(), free_port()
    project.write("bricks.py", BRICKS)
    components = {
        "api": {"broker": "endpoint", "port": port, "grpc_port": grpc_port, "max_body": "2kB", "timeout": "100s"},
        "spread": {"brick": "bricks.py:spread", "replicas": 2},
        "check": {"brick": "bricks.py:check", "replicas": 2, "on_error": {"retries": 1, "backoff": 0.001}},
        "square": {"brick": "bricks.py:square", "replicas": 2},
        "answer": {"sink": "reply"},
        "audit": {"sink": "jsonl", "path": "audit.jsonl"},
    }
    keyed = {"from": "spread", "to": "check", "grouping": {"fields": ["key"]}}
    project.solution(components, ["api -> spread", keyed, "check -> square -> answer", "square -> audit"])
    with serving(project, port) as (run, call):
        yield SimpleNamespace(project=project, run=run, call=call, grpc_port=grpc_port)


def test_64_callers_each_get_their_own_answer(flow):
    assert flow.call.together([{"id": n} for n in range(640)]) == [(200, result(n)) for n in range(640)]


def test_filtered_failed_and_retried_requests_do_not_disturb_their_neighbours(flow):
    asks = [{"id": n, "act": ("odd", "raise", "flaky")[n % 3]} for n in range(1000, 1090)]
    failed = 500, {"error": "check failed on the request. The cause is in dead-letters/check.jsonl."}
    special = {("odd", 0): (204, None), ("raise", 1): failed}

    expected = [special.get((ask["act"], ask["id"] % 2), (200, result(ask["id"]))) for ask in asks]
    assert flow.call.together(asks) == expected
    wait_until(lambda: len(lines_of(flow.project, "dead-letters/check.jsonl")) == expected.count(failed))
    assert lines_of(flow.project, "dead-letters/check.jsonl")[0]["cause"] == "ValueError: a private detail"


def test_several_replies_are_given_whole_or_not_at_all(flow):
    answers = flow.call.together([{"id": 100 * n, "copies": n, "act": "odd"} for n in range(20)], "/all")

    for n, (status, replies) in enumerate(answers):
        assert status == 200
        assert sorted(replies, key=lambda reply: reply["id"]) == [result(100 * n + i) for i in range(1, n, 2)]
    assert flow.call({"id": 2, "copies": 3, "act": "odd"}) == (200, result(3))
    assert flow.call({"id": 1, "copies": 3}).body == {
        "error": "The request gave 3 replies. Call /all to get any number."
    }
    assert flow.call({"id": 2, "copies": 3, "act": "raise"}, "/all").status == 500


def test_a_packet_that_a_grouping_sets_aside_fails_its_request(flow):
    assert "dead-letters/spread.jsonl" in flow.call({"id": 1, "act": "keyless"}).body["error"]


def test_bad_requests_are_refused(flow):
    assert flow.call({"act": "x"}) == (422, {"error": 'The field "id" is missing.', "field": "id"})
    assert flow.call("{").status == 400
    assert flow.call(b'{"id": 1}'.ljust(2000)).status == 200
    assert flow.call(b'{"id": 1}'.ljust(2001)).status == 413
    assert flow.call(iter([b" " * 1500] * 2)).status == 413
    assert flow.call({"id": 1}, "/predict").status == 404
    assert flow.call(method="GET").status == 405


def test_a_caller_who_asks_before_sending_its_body_is_told_to_go_on(flow):
    head = f"POST / HTTP/1.1\r\nHost: api\r\nAuthorization: Bearer {flow.call.token}\r\nContent-Length: 8\r\n"
    with socket.create_connection(("127.0.0.1", flow.call.port)) as connection:
        connection.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 100 ")
        connection.sendall(b'{"id":3}')
        assert connection.recv(100).startswith(b"HTTP/1.1 200 ")


def test_the_generated_token_is_needed_and_is_shown_by_its_command_alone(flow):
    for token in ("", "wrong", "caf\xe9", flow.call.token[:-1]):
        assert Caller(flow.call.port, token)({"id": 1}).status == 401
    assert Caller(flow.call.port, "")(path="/openapi.json", method="GET").status == 401
    with socket.create_connection(("127.0.0.1", flow.call.port)) as malformed:
        malformed.sendall(f"POST / HTTP/1.1\r\nAuthorization : Bearer {flow.call.token}\r\n\r\n".encode())
        assert b" 400 " in malformed.recv(100)

    assert flow.project.compose("token", "solution.json").stdout == flow.call.token + "\n"
    holders = []
    for path in flow.project.root.rglob("*"):
        with suppress(FileNotFoundError):  # the run is live, and renames its files
            if path.is_file() and flow.call.token.encode() in path.read_bytes():
                holders.append((path.name, path.stat().st_mode & 0o777))
    assert holders == [("token", 0o600)]


def test_a_local_run_listens_on_loopback_alone(flow):
    listening = {it.laddr for it in process_of(flow.run, "api").net_connections() if it.status == "LISTEN"}
    assert {(host.removeprefix("::ffff:"), port) for host, port in listening} == {
        ("127.0.0.1", flow.call.port),
        ("127.0.0.1", flow.grpc_port),
    }


def test_openapi_states_the_types_of_both_ends(flow):
    document = flow.call(path="/openapi.json", method="GET").body

    validate(document)
    schemas = document["components"]["schemas"]
    assert (list(schemas["Request"]["properties"]), schemas["Request"]["required"]) == (["id", "act", "copies"], ["id"])
    assert schemas["Reply"]["properties"] == {"id": {"type": "integer"}, "square": {"type": "integer"}}


def test_grpc_callers_get_the_same_answers(flow):
    staged = home_of(flow.project.root / "solution.json") / "staged/api"
    descriptors = Descriptors((staged / "descriptors.binpb").read_bytes())
    ask, reply, emitted = map(descriptors.message_class, ("Ask", "Result", "Emitted"))
    token = [("authorization", f"Bearer {flow.call.token}")]
    with grpc.insecure_channel(f"127.0.0.1:{flow.grpc_port}", [("grpc.enable_http_proxy", 0)]) as channel:
        one = channel.unary_unary("/ApiService/process", ask.SerializeToString, reply.FromString)
        every = channel.unary_stream("/ApiService/processAll", ask.SerializeToString, emitted.FromString)

        calls = [one.future(ask(id=n), metadata=token) for n in range(64)]
        assert [call.result().square for call in calls] == [n * n for n in range(64)]
        assert sorted(each.packet.id for each in every(ask(id=5, copies=3), metadata=token)) == [5, 6, 7]
        refused = {
            "UNAUTHENTICATED": one.future(ask(id=1)),
            "NOT_FOUND": one.future(ask(id=2, act="odd"), metadata=token),
            "UNKNOWN": one.future(ask(id=1, act="keyless"), metadata=token),
            "FAILED_PRECONDITION": one.future(ask(id=1, copies=2), metadata=token),
            "RESOURCE_EXHAUSTED": one.future(ask(id=1, act="x" * 3000), metadata=token),
        }
        assert [call.code().name for call in refused.values()] == list(refused)
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"


class Crowd:
    """64 callers who keep calling. Each request has two packets, of which one is filtered away."""

    def __init__(self, call, first):
        self.answers, self._call, self._numbers = {}, call, itertools.count(first, 2)
        self._done, self._pool = threading.Event(), ThreadPoolExecutor(64)

    def __enter__(self):
        self._callers = [self._pool.submit(self._keep_calling) for _ in range(64)]
        self.wait_for_more()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._pool.shutdown()
        for caller in self._callers:
            caller.result()

    def wait_for_more(self):
        def answered():
            return sum(answer is not None for answer in list(self.answers.values()))

        before = answered()
        wait_until(lambda: answered() > before + 200)

    def _keep_calling(self):
        while not self._done.is_set():
            number = next(self._numbers)
            try:
                self.answers[number] = self._call({"id": number, "copies": 2, "act": "odd"})
            except (OSError, HTTPException):
                self.answers[number] = None
                self._done.wait(0.2)


def test_callers_wait_through_a_crash_and_the_sinks_get_each_packet_once(flow):
    first = 1_000_001
    with Crowd(flow.call, first) as crowd:
        for member in ("check.1", "connector"):
            assert kill(flow.run, member)
            crowd.wait_for_more()

    assert crowd.answers == {number: (200, result(number)) for number in crowd.answers}

    def audited():
        return sorted(line["id"] for line in lines_of(flow.project, "audit.jsonl") if line["id"] >= first)

    wait_until(lambda: len(audited()) >= len(crowd.answers))
    assert audited() == sorted(crowd.answers)


def test_a_crash_of_the_endpoint_breaks_connections_and_mixes_up_nobody(flow):
    with Crowd(flow.call, 5_000_001) as crowd:
        assert kill(flow.run, "api")
        crowd.wait_for_more()

    assert None in crowd.answers.values()
    assert all(answer in (None, (200, result(number))) for number, answer in crowd.answers.items())


def test_a_stop_still_answers_a_request_that_is_under_way(flow):
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(flow.call, {"id": 7, "act": "hold"})
        wait_until((flow.project.root / "held").exists)
        flow.run.terminate()
        flow.project.write("released", "")
        assert held.result() == (200, result(7))
    assert flow.run.wait(60) in (0, 3)
