from types import SimpleNamespace

import pytest

from broker_runtime.data.blueprint import Blueprint, Connection, Node
from broker_runtime.engine.connector.ledger import Ledger
from broker_runtime.engine.connector.records import Checkpoint, Run
from broker_runtime.engine.connector.resumption import sharing_of
from broker_runtime.engine.connector.roster import Seat
from broker_runtime.engine.connector.world import Launch
from broker_runtime.errors import RunError

MEMBERS = ("source", "count.0", "count.1", "out")


def blueprint(replicas=2, live=True):
    nodes = [
        Node(container_name="source", kind="broker", uses="x", live=live),
        Node(container_name="count", kind="brick", uses="x", replicas=replicas),
        Node(container_name="out", kind="sink", uses="x"),
    ]
    connections = [Connection(source="source", target="count"), Connection(source="count", target="out")]
    return Blueprint(name="test", nodes=nodes, connections=connections)


def start(disk, launch, plan):
    world = SimpleNamespace(
        save=lambda record: disk.update({type(record): record}),
        new_id=lambda: f"run {disk[Run].run_id}",
        letters=SimpleNamespace(fingerprint=""),
    )
    ledger = Ledger(plan, launch, disk[Run], disk[Checkpoint], world)
    ledger.choose_run({member: Seat("") for node in plan.nodes for member in node.members})
    ledger.begin_generation()
    return ledger.checkpoint.states.keys()


def with_a_checkpoint(disk, plan):
    states, saved = dict.fromkeys(MEMBERS, b"state"), {"count.0": ["self.n"]}
    disk[Checkpoint] = Checkpoint(disk[Run].run_id, 7, states=states, saved=saved, sharing=sharing_of(plan))
    return disk


def stored(plan):
    start(disk := {Run: Run(), Checkpoint: Checkpoint()}, Launch("first"), plan)
    return with_a_checkpoint(disk, plan)


@pytest.mark.parametrize("launch", ["second", ""])
def test_one_components_state_is_dropped_durably_and_once(launch):
    disk, forgetting = stored(blueprint()), Launch(launch, forget=("count",))
    assert start(disk, forgetting, blueprint()) == disk[Checkpoint].states.keys() == {"source", "out"}
    assert start(with_a_checkpoint(disk, blueprint()), forgetting, blueprint()) == set(MEMBERS)


def test_it_lets_the_replicas_of_a_brick_with_state_change():
    with pytest.raises(RunError, match="--forget COMPONENT"):
        start(stored(blueprint()), Launch("second"), blueprint(3))
    assert start(stored(blueprint()), Launch("second", forget=("count",)), blueprint(3)) == {"source", "out"}


def test_a_finite_run_starts_over():
    plan = blueprint(live=False)
    assert start(stored(plan), Launch("second"), plan) == set(MEMBERS)
    assert not start(stored(plan), Launch("second", forget=("count",)), plan)


@pytest.mark.parametrize(("name", "words"), [("cuont", 'Did you mean "count"'), ("out", "out is a sink")])
def test_a_typo_and_a_sink_are_refused(name, words):
    with pytest.raises(RunError, match=words):
        start(stored(blueprint()), Launch("second", forget=(name,)), blueprint())
