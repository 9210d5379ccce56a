from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.data.blueprint import Blueprint, Connection, Node
from broker_runtime.data.codec.loads import NO_REQUEST, Load
from broker_runtime.data.codec.packets import decode, encode
from broker_runtime.engine.wire.frames import Ack, Frame, Mark
from broker_runtime.engine.wire.outbox import Outbox


def opened(replicas=1, resent=(), **connection):
    nodes = [Node(container_name=name, kind="brick", uses="x", replicas=n) for name, n in (("a", 1), ("b", replicas))]
    blueprint = Blueprint(name="test", nodes=nodes, connections=[Connection(source="a", target="b", **connection)])
    owner = SimpleNamespace(screen=lambda port, load: ([(port, load)], None), holds_back=bool, wake=bool, rejected=[])
    owner.reject = owner.rejected.extend
    outbox = Outbox(blueprint, nodes[0], "a", owner)
    outbox.open("1", list(resent))
    return outbox, [outbox.claim("1", f"0/a/{member}", 0) for member in nodes[1].members], owner


def frames(outbox, link):
    while not link.lane.empty:
        frame, load = outbox.next_frame("1", link)
        yield list(zip(load.plain(), decode(frame.tags) if frame.tags else [NO_REQUEST] * frame.count, strict=True))


def test_what_a_paused_source_still_sends_comes_after_the_checkpoint():
    outbox, [link], _ = opened()
    outbox.ports["A"].append(encode("before"))
    outbox.pause(patience=0)
    outbox.ports["A"].append(encode("after"))
    assert list(frames(outbox, link)) == [[("before", NO_REQUEST)]]
    assert outbox.frames_sent() == {"0/a/b": 1}
    outbox.resume()
    assert list(frames(outbox, link)) == [[("after", NO_REQUEST)]]


def test_a_shut_outbox_neither_waits_nor_opens_again():
    outbox, [link], _ = opened()
    outbox.pause(patience=0)
    outbox.shut()
    outbox.resume()
    outbox.ports["A"].append(encode(1))
    outbox.flush()
    assert link.lane.empty


def test_what_is_sent_again_is_not_counted_again():
    outbox, [link], _ = opened(resent=[("A", Load.of_rows([encode(1)]))])
    assert (list(frames(outbox, link)), outbox.packets_sent) == ([[(1, NO_REQUEST)]], 0)


@given(st.lists(st.tuples(st.booleans(), st.lists(st.integers(0, 9), min_size=1, max_size=6))), st.integers(1, 8))
def test_each_packet_keeps_its_tag_however_loads_are_grouped_split_and_merged(loads, limit):
    outbox, links, owner = opened(3, grouping="fields", fields=("key",))
    for tagged, keys in loads:
        rows = [encode({"key": key, "request": key * tagged} if key else {}) for key in keys]
        outbox.put(outbox.ports["A"], Load.of_rows(rows, [(key, 1) for key in keys] if tagged else ()))
    for link in links:
        link.ack = Ack(limit=limit)
    got = [pair for link in links for frame in frames(outbox, link) for pair in frame]
    assert all(tuple(tag) == (packet["request"], 1) for packet, tag in got)
    everything = [key for _, keys in loads for key in keys]
    assert (len(got), len(owner.rejected)) == (len(everything) - everything.count(0), everything.count(0))


def test_a_kept_lane_gives_other_links_only_its_marks_until_it_is_let_go():
    outbox, [near, far], _ = opened(2)
    outbox.keep_lane(near, True)
    outbox.put(outbox.ports["A"], Load.of_rows([encode(1)]))
    outbox.mark(Mark(5.0))
    assert outbox.next_frame("1", far, wait=False) is None
    assert outbox.next_frame("1", near)[1].plain() == [1]
    assert outbox.next_frame("1", far)[0] == Frame(mark=Mark(5.0))
    outbox.put(outbox.ports["A"], Load.of_rows([encode(2)]))
    outbox.keep_lane(near, False)
    assert outbox.next_frame("1", far)[1].plain() == [2]
