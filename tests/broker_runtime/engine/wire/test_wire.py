import threading

import pytest
from google.protobuf import descriptor_pb2, message_factory
from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.data.blueprint import Connection
from broker_runtime.data.codec.loads import Load
from broker_runtime.data.codec.packets import decode, encode
from broker_runtime.engine.wire.channels import JOIN, LINK
from broker_runtime.engine.wire.envelope import seal, unseal
from broker_runtime.engine.wire.frames import FRAMES, Ack, Frame, LinkEnds, Mark
from broker_runtime.engine.wire.lane import Lane
from broker_runtime.engine.wire.pace import Pace
from broker_runtime.engine.wire.receiving import Subscription
from broker_runtime.serving.endpoint.returns import RETURN
from composer.folders import PROTOS
from composer.spec.protoc import compile_descriptors

PROTOCOL = descriptor_pb2.FileDescriptorSet.FromString(compile_descriptors([PROTOS / "composer.proto"], [PROTOS])).file
Envelope = message_factory.GetMessages(list(PROTOCOL))["composer.Envelope"]


def test_the_proto_file_names_the_streams():
    streams = {f"/composer.{service.name}/{service.method[0].name}" for service in PROTOCOL[0].service}
    assert streams == {JOIN, LINK, RETURN}


@given(st.integers(0, 2**20), st.sampled_from([0, 1, 127, 128, 16383, 16384, 2**21]))
def test_an_envelope_is_the_protobuf_message(count, size):
    parsed = Envelope.FromString(seal(Frame(count), [bytes(size)]))
    assert parsed.body == bytes(size)
    assert unseal(parsed.SerializeToString(), FRAMES) == (Frame(count), bytes(size))


@given(st.lists(st.integers(0, 40), max_size=20), st.lists(st.integers(1, 30), min_size=1, max_size=3), st.randoms())
def test_a_shared_lane_gives_each_packet_once_in_order_and_no_mark_early(sizes, limits, random):
    lock, total = threading.RLock(), 0
    lane = Lane(lock)
    links = [lane.add_link() for _ in limits]
    for link, limit in zip(links, limits, strict=True):
        link.ack = Ack(limit=limit)
    got = {link: [] for link in links}
    marks = dict.fromkeys(links, 0)
    with lock:
        for size in sizes:
            lane.put(Load.joining([encode(total + n) for n in range(size)]) if size else Mark(watermark=total))
            total += size
        lane.put(Mark(watermark=total, end=True))
        while not lane.empty:
            if taken := lane.take(link := random.choice(links)):
                frame, load = taken
                numbers = [decode(row) for row in load.rows()]
                assert all(number >= marks[link] for number in numbers)
                got[link] += numbers
                marks[link] = frame.mark.watermark if frame.mark else marks[link]
    assert sorted(number for numbers in got.values() for number in numbers) == list(range(total))
    assert all(numbers == sorted(numbers) for numbers in got.values())
    assert set(marks.values()) == {total}


def test_a_receiver_asks_for_a_fraction_of_a_second_of_work():
    for each, limit, window in [(1e-6, 8192, 4), (1e-3, 25, 4), (0.5, 1, 1)]:
        pace = Pace()
        for _ in range(8):
            pace.measure(pace.limit, pace.limit * each)
        assert abs(pace.limit - limit) <= 1 and pace.window == window


@pytest.mark.parametrize(("size", "asked"), [(100, 5000), (100_000, 41), (1 << 20, 32)])
def test_a_quick_batch_brick_fetches_ahead_only_as_far_as_its_packets_are_small(size, asked):
    link = Subscription(LinkEnds("0/a/b", Connection(source="a", target="b"), "a", "b"))
    acks, pace = [], Pace.prefetching(32, most=8192)
    link.tell_sender, pace.limit = acks.append, 5000
    link.take(link.arrival(Frame(1), bytes(size)).frame)
    link.acknowledge(pace)
    assert [(ack.limit, ack.credit) for ack in acks] == [(asked, 1 + asked)]
