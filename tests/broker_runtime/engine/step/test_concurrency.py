import asyncio
import threading
import time
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker_runtime import BrickBase, Retry
from broker_runtime.data.blueprint import Blueprint, Caching, Connection, Node, OnError
from broker_runtime.data.codec.packets import encode
from broker_runtime.engine.cache.results import Results
from broker_runtime.engine.step.output import ListOutput
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.step.setting import Setting
from broker_runtime.engine.step.step import Step
from broker_runtime.errors import RunError
from broker_runtime.system.rate import RateLimit
from composer.errors import UsageError
from composer.testing import run_brick


def run(brick, packets, cache=None, fields=(), clock=None, **keys):
    node = Node(container_name="brick", kind="brick", uses="x", **keys)
    way = Connection(source="test", target="brick", grouping="fields" if fields else None, fields=fields)
    timing = {"now": lambda: sum(clock), "sleep": clock.append} if clock is not None else {}
    setting = Setting(Blueprint(name="test", nodes=[node], connections=[way]), node, cache=cache, **timing)
    Step(brick, setting, output := ListOutput()).consume(Parcel.of(list(map(encode, packets)), "A"))
    return [value for _, value in output.results], [letter.payload for letter in output.letters]


def test_threads_overlap_up_to_the_limit():
    together, lock, counts = threading.Barrier(5, timeout=30), threading.Lock(), Counter()

    def process(number):
        with lock:
            counts["now"] += 1
            counts["most"] = max(counts["most"], counts["now"])
        together.wait()
        with lock:
            counts["now"] -= 1
        return number

    assert (run(process, range(20), in_flight=5), counts["most"]) == ((list(range(20)), []), 5)


@pytest.mark.parametrize("ordered", [True, False])
def test_a_slow_call_leaves_no_other_slot_empty(ordered):
    class Brick(BrickBase):
        async def setup(self):
            self.others_done = asyncio.Event()

        async def process(self, number):
            if number == 0:
                await self.others_done.wait()
                await asyncio.sleep(0.01)
            if number == 99:
                self.others_done.set()
            yield number

    expected = list(range(100)) if ordered else [*range(1, 100), 0]
    assert run_brick(Brick, range(100), in_flight=2, ordered=ordered).packets == expected


def test_five_thousand_calls_are_in_flight():
    everyone = asyncio.Barrier(5000)

    async def process(number):
        await everyone.wait()
        return number

    assert run(process, range(5000), in_flight=5000) == (list(range(5000)), [])


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4))), st.integers(1, 5), st.integers(0, 3), st.booleans())
def test_one_keys_calls_never_overlap_through_retries_and_halving(rows, in_flight, batch_size, ordered):
    packets = [{"n": n, "key": key, "turns": turns} for n, (key, turns) in enumerate(rows)]
    busy, overlaps = set(), []

    async def process_batch(batch: list[dict]):
        keys = {packet["key"] for packet in batch}
        overlaps.extend(keys & busy)
        busy.update(keys)
        for _ in range(batch[0]["turns"]):
            await asyncio.sleep(0)
        busy.difference_update(keys)
        assert all(packet["turns"] != 3 for packet in batch)
        return batch

    async def process(packet):
        return (await process_batch([packet]))[0]

    keys = {"in_flight": in_flight, "ordered": ordered, "on_error": OnError(1, 0), "batch_size": batch_size or None}
    results, set_aside = run(process_batch if batch_size else process, packets, fields=("key",), **keys)
    order = (lambda _: 0) if ordered else (lambda packet: packet["key"])
    assert sorted(results, key=order) == sorted((it for it in packets if it["turns"] != 3), key=order)
    assert (len(set_aside), overlaps) == (sum(it["turns"] == 3 for it in packets), [])


def sleeps(number):
    while number == 1:
        try:
            time.sleep(0.01)
        except Exception:
            continue
    return number


async def waits(number):
    await asyncio.sleep(600 * (number == 1))
    return number


def blocks(number):
    threading.Event().wait(600 * (number == 1))
    return number


@pytest.mark.parametrize("in_flight", [1, 3])
@pytest.mark.parametrize("brick", [sleeps, waits, blocks])
def test_a_call_that_outlasts_its_timeout_has_failed(brick, in_flight):
    result = run_brick(brick, range(4), timeout="500ms", in_flight=in_flight)
    assert result.packets == [0, 2, 3]
    cause = 'TimeoutError: The call took longer than its "timeout" of 0.5 s.'
    assert [(letter.payload, letter.cause, letter.port) for letter in result.dead_letters] == [(1, cause, "A")]


def test_retry_holds_the_whole_brick_and_uses_up_no_retries():
    clock, called_at = [], []

    def process(number):
        called_at.append(sum(clock))
        if len(called_at) in (2, 3):
            raise Retry(after=7)
        return number

    assert (run(process, range(3), clock=clock), called_at) == (([0, 1, 2], []), [0, 0, 7, 14, 14])


def test_an_exception_among_aligned_results_fails_its_packet_with_no_second_call():
    calls = []

    class Brick(BrickBase):
        ALIGNED = True

        def process_batch(self, batch: list[int]):
            calls.extend(batch)
            return [ValueError("bad") if number % 100 == 7 else -number for number in batch]

    results, set_aside = run(Brick, range(600), batch_size=64)
    assert (len(calls), set_aside) == (600, list(range(7, 600, 100)))
    assert results == [-number for number in range(600) if number % 100 != 7]


def test_state_is_refused_where_a_retry_cannot_be_undone():
    class Brick(BrickBase):
        def setup(self):
            self.calls = 0

        def process(self, number):
            self.calls += 1
            raise OSError

    with pytest.raises(RunError, match=r"keeps state \(self.calls\), and a packet that failed beside others"):
        run_brick(Brick, [1], in_flight=2, retries=1)


@pytest.mark.parametrize("in_flight", [1, 4])
def test_a_cache_spares_calls_and_setup_but_keeps_no_failure(in_flight, tmp_path):
    cache, done = Results(tmp_path, Node(container_name="brick", kind="brick", uses="x", cache=Caching("")), {}), []

    class Brick(BrickBase):
        def setup(self):
            done.append("setup")

        def process(self, number: int):
            done.append(number)
            yield from (number, 1 // number)

    assert run(Brick, [1, 0, "x", 1, 2], cache, in_flight=in_flight) == ([1, 1, 1, 1, 2, 0], ["x", 0])
    assert Counter(done) == Counter(["setup", 1, 0, 2])
    done.clear()
    assert (run(Brick, [2, 1], cache), done) == (([2, 0, 1, 1], []), [])
    assert (run(Brick, [2, "x", 0, 3, 1], cache), done) == (([2, 0, 3, 0, 1, 1], ["x", 0]), ["setup", 0, 3])


@pytest.mark.parametrize(("rate", "replicas"), [(50, 4), (50, 1), (2, 4), (3000 / 60, 7), (4.5, 2), (1000, 3)])
def test_replicas_together_keep_to_the_rate_and_nearly_reach_it(rate, replicas, monkeypatch):
    starts, now = [], 0.0
    monkeypatch.setattr(time, "time", lambda: now)
    for replica in range(replicas):
        limit, now = RateLimit(rate, replica, replicas), 0.0
        while (now := max(now, limit.next_at(now)) + 0.001 * (len(starts) % 3)) < 60:
            limit.note_call(now)
            starts.append(now)
    starts.sort()
    most = -int(-rate // 1)
    assert min(later - earlier for earlier, later in zip(starts, starts[most:], strict=False)) > 1
    assert len(starts) >= 0.95 * 60 * rate


def test_the_kit_names_a_key_that_it_does_not_know():
    with pytest.raises(UsageError, match='Did you mean "in_flight"'):
        run_brick(sleeps, [], inflight=2)
    with pytest.raises(UsageError, match='a rate, such as "50/s"'):
        run_brick(sleeps, [], rate="fast")


def test_each_call_has_the_whole_timeout_however_long_those_before_it_took():
    def process(number):
        yield number
        time.sleep(60 if number == 12 else 0.05)

    assert run(process, range(15), timeout=0.5) == ([number for number in range(15) if number != 12], [12])


def test_what_a_task_emits_after_its_call_is_not_lost_with_a_later_packet():
    tasks = []

    async def process(number, adapter):
        async def later():
            await asyncio.sleep(0.01)
            adapter.emit_new_packet("late")

        if number == 1:
            tasks.append(asyncio.ensure_future(later()))
        if number == 2:
            await tasks[0]
            raise ValueError
        return number

    assert run(process, range(4)) == ([0, 1, 3, "late"], [2])


def test_results_keep_their_order_however_they_are_given():
    def process(number, adapter):
        yield number
        adapter.emit_new_packet(-number)
        yield {"n": number}, "other"
        yield number + 0.5
        yield 1 / (number - 2)

    expected = [it for n in (1, 3, 4) for it in (n, -n, {"n": n}, n + 0.5, 1 / (n - 2))]
    assert run(process, range(1, 5)) == (expected, [2])
