"""A reply waits for a checkpoint just where a crash could undo what its request did."""

import asyncio
from pathlib import Path
from types import SimpleNamespace

import pytest

from broker_runtime.data.blueprint import Blueprint, Connection, Node
from broker_runtime.data.codec.packets import encode
from broker_runtime.engine.member.role import Assignment, Outlets
from broker_runtime.engine.placement import Placement
from broker_runtime.engine.wire.control import Start
from broker_runtime.serving.endpoint import source
from broker_runtime.serving.endpoint.returns import Returned
from tests.broker_runtime.engine.recovery.local import kill
from tests.broker_runtime.serving.endpoint.calling import Listener, serving
from tests.support import free_ports, wait_until


class Bench:
    """api -> brick -> reply, with a branch from the brick to a sink. The test plays all but the endpoint."""

    def __init__(self, monkeypatch, sink="stdout", keeps_state=False, exempt=False, **settings):
        monkeypatch.setattr(source, "Servers", lambda *_: SimpleNamespace(meet=lambda _: None))
        monkeypatch.setattr(source, "LOCAL", {})
        nodes = [
            Node(container_name="api", kind="broker", uses="endpoint", settings=settings),
            Node(container_name="brick", kind="brick", uses="x", keeps_state=keeps_state),
            Node(container_name="reply", kind="sink", uses="reply"),
            Node(container_name="audit", kind="sink", uses=sink),
        ]
        pairs = [("api", "brick"), ("brick", "reply"), ("brick", "audit")]
        blueprint = Blueprint(name="t", nodes=nodes, connections=[Connection(source=a, target=b) for a, b in pairs])
        self.outbox = SimpleNamespace(generation="1", tracer=None, pause=lambda patience: None)
        assignment = Assignment(blueprint, nodes[0], Placement(), Path())
        self.endpoint = source.ReplyingEndpoint(assignment, Outlets(self.outbox, None, None, None, None))
        self.endpoint.restore(b"", Start("run", 1, 0, False, {}, exempt=["api"] * exempt))
        self.loop = self.endpoint.loop

    def turn(self):
        for _ in range(3):
            self.loop.run_until_complete(asyncio.sleep(0))

    def ask(self, reply=None):
        self.number = self.endpoint.pending.submit(encode("request"), call := Listener())
        self.endpoint.pending.take(1)
        if reply:
            self.reply(reply)
        return call

    def reply(self, reply, keeps_state=False):
        self.endpoint.receive(Returned(self.outbox.generation, "brick", keeps_state), [(self.number, 1, encode(reply))])
        self.turn()

    def commit(self, *stateful):
        self.endpoint.learn_who_keeps_state(list(stateful))
        self.endpoint.checkpointed([])
        self.turn()

    def checkpoint(self, *stateful):
        self.endpoint.snapshot(False)
        self.commit(*stateful)


@pytest.fixture
def make(monkeypatch):
    made = []
    yield lambda **keys: made.append(Bench(monkeypatch, **keys)) or made[-1]
    for bench in made:
        bench.loop.close()


@pytest.mark.parametrize(
    ("keys", "stateful", "waits"),
    [
        ({}, [], False),
        ({}, ["elsewhere"], False),
        ({}, ["brick"], True),
        ({"keeps_state": True}, [], True),
        ({"sink": "jsonl"}, [], True),
    ],
)
def test_after_the_first_reply_only_state_or_a_staged_sink_makes_one_wait(make, keys, stateful, waits):
    bench = make(**keys)
    bench.checkpoint()  # it has seen no request, and so shows nothing
    first = bench.ask("first")
    assert (first.outcome, bench.endpoint.urgent) == (None, True)
    bench.checkpoint(*stateful)
    assert first.outcome == ["first"]
    assert (bench.ask("second").outcome is None) is waits


def test_state_that_shows_later_makes_replies_wait_from_then_on(make):
    bench = make()
    bench.ask("first")
    bench.checkpoint()
    bench.checkpoint("brick")
    assert not bench.ask("second").outcome


def test_reply_early_waits_for_nothing(make):
    bench = make(sink="jsonl", reply_early=True)
    bench.checkpoint("brick")
    assert bench.ask("first").outcome == ["first"]


def test_a_request_under_way_asks_for_no_checkpoint_and_an_earlier_one_does_not_answer_it(make):
    bench = make(keeps_state=True)
    call = bench.ask()
    assert not bench.endpoint.urgent
    bench.endpoint.snapshot(False)
    bench.reply("late")
    bench.commit()
    assert not call.outcome
    bench.checkpoint()
    assert call.outcome == ["late"]


def test_after_a_crash_the_caller_gets_the_reply_that_the_state_remembers(make):
    bench = make(keeps_state=True)
    call = bench.ask("forgotten")
    bench.endpoint.snapshot(False)
    bench.outbox.generation = "2"
    bench.checkpoint()
    assert not call.outcome
    bench.reply("remembered")
    bench.checkpoint()
    assert call.outcome == ["remembered"]


def test_in_an_exempt_part_replies_wait_only_once_a_brick_has_found_state(make):
    bench = make(exempt=True)
    assert bench.ask("first").outcome == ["first"]
    second = bench.ask()
    bench.reply("second", keeps_state=True)
    assert (second.outcome, bench.endpoint.is_due()) == (None, True)
    bench.checkpoint("brick")
    assert second.outcome == ["second"]


def test_the_death_of_an_endpoint_forgets_no_answered_request(project):
    # Its text does not show this state for certain.
    code = "import types\ndesk = types.SimpleNamespace(n=0)\ndef process(_):\n    desk.n += 1\n    return desk.n"
    project.write("ticket.py", code)
    [port] = free_ports(1)
    components = {"api": {"broker": "endpoint", "port": port}, "ticket": {"brick": "ticket.py"}}
    project.solution(components | {"reply": {"sink": "reply"}}, ["api -> ticket -> reply"])
    with serving(project, port) as (run, call):
        assert [call({}).body for _ in range(20)] == list(range(1, 21))
        assert kill(run, "api")
        wait_until(lambda: "api is gone" in (project.root / "log.txt").read_text() and call.is_up())
        assert call({}).body == 21
