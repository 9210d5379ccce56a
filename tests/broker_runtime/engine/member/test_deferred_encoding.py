"""Results that are encoded a frame at a time are those that would have been encoded one by one."""

import numpy
import pytest

from broker_runtime.data.codec.loads import Load
from tests.broker_runtime.engine.member.bench import Bench

SEEN = []


def doubles(packet):
    packet["twice"] = packet["n"] * 2
    return packet


def changes_earlier_values(packet):
    SEEN.append(packet["value"])
    SEEN[0][0] += 1
    return packet


def gives_anything(packet):
    return {"value": [1, SEEN, object(), 2**70, "\ud800"][packet["n"]], "count": SEEN.append(0)}


@pytest.fixture
def frames(monkeypatch):
    SEEN.clear()
    counts, encoding = [], Load.encoding
    monkeypatch.setattr(Load, "encoding", lambda packets: counts.append(len(packets)) or encoding(packets))
    return counts


def test_flat_dicts_that_nobody_else_holds_are_encoded_in_one_call(frames):
    assert Bench(doubles).run([{"n": n} for n in range(20)]) == [{"n": n, "twice": 2 * n} for n in range(20)]
    assert frames == [20]


@pytest.mark.parametrize("make", [list, numpy.array])
def test_a_value_that_can_change_is_encoded_at_once(frames, make):
    sent = Bench(changes_earlier_values).run([{"value": make([0])} for _ in range(3)])
    assert [packet["value"][0] for packet in sent] == [1, 0, 0] and not frames


def test_a_result_that_cannot_travel_fails_alone_and_the_order_stays(frames):
    bench = Bench(gives_anything)
    sent = bench.run([{"n": n} for n in (0, 3, 2, 0)], [{"n": n} for n in (0, 4, 1, 0)])
    assert [packet["value"] for packet in sent] == [1, 2**70, 1, 1, [0] * 7, 1]
    assert bench.set_aside == [{"n": 2}, {"n": 4}] and frames == [2]
