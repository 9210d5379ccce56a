import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.data.blueprint import Blueprint, Connection, Node
from broker_runtime.data.codec.keys import Partitioner
from broker_runtime.data.codec.packets import decode, encode
from broker_runtime.engine.connector.records import Checkpoint, Run
from broker_runtime.engine.connector.resumption import resumes, sharing_of
from broker_runtime.engine.connector.unfinished import HandingIn, dealt
from broker_runtime.engine.wire.control import Unfinished
from broker_runtime.errors import RunError


def flow(name="ask", grouping=None, **keys):
    nodes = [
        Node(container_name="rows", kind="broker", uses="x", live=True),
        Node(**{"container_name": name, "kind": "brick", "uses": "x", **keys}),
    ]
    way = Connection(source="rows", target=name, grouping=grouping, fields=("key",) * (grouping == "fields"))
    return Blueprint(name="test", nodes=nodes, connections=[way])


@given(
    st.lists(st.lists(st.integers(0, 9), min_size=1)), st.integers(1, 4), st.sampled_from([None, "fields", "global"])
)
def test_other_replicas_get_each_packet_once_and_by_its_key(frames, replicas, grouping):
    unfinished = [
        Unfinished("ask", index % 3, "A", encode([{"key": key} for key in keys]), len(keys))
        for index, keys in enumerate(frames)
    ]
    blueprint = flow(grouping=grouping, replicas=replicas)
    by_member = dealt(unfinished, blueprint, {"ask"})
    got = [
        [packet for each in by_member[member] for packet in decode(each.body)]
        for member in blueprint.node("ask").members
    ]
    assert sorted(packet["key"] for own in got for packet in own) == sorted(key for keys in frames for key in keys)
    for replica, own in enumerate(got if grouping else ()):
        expected = (
            Partitioner(("key",), replicas).replicas_of(list(map(encode, own)))
            if grouping == "fields"
            else [0] * len(own)
        )
        assert set(expected) <= {replica}


def test_a_brick_for_which_packets_wait_cannot_be_removed():
    checkpoint = Checkpoint(
        "run", 1, sharing=sharing_of(flow()), unfinished=[Unfinished("ask", 0, "A", encode([1]), 1)]
    )
    with pytest.raises(RunError, match="packets still wait for ask, which is gone"):
        resumes(Run("run", endless=True), checkpoint, flow("other"), True, "", "")


def test_a_collator_that_pairs_by_order_gets_drained_checkpoints():
    wiring = {"wiring": {"endless": True, "in_step": True}}
    assert HandingIn(flow(uses="collator", settings=wiring | {"key": "id"}, in_flight=2)).pause(0)
    assert not HandingIn(flow(uses="collator", settings=wiring, in_flight=2)).pause(0)
