import itertools

from hypothesis import given
from hypothesis import strategies as st

from broker_runtime import BrickBase
from broker_runtime.engine.wire import control
from broker_runtime.engine.wire.frames import Mark
from tests.broker_runtime.engine.member.bench import CHECKPOINT, CRASH, END, HAND_IN, Bench, Seconds


class Total(BrickBase):
    def setup(self):
        self.total = 0

    def process(self, number):
        if number < 0:
            raise ValueError("negative")
        self.total += number
        return self.total

    def on_tick(self):
        return f"tick at {self.total}"

    def finish(self):
        return f"end at {self.total}"


def test_state_comes_back_as_the_checkpoint_had_it():
    assert Bench(Total).run(1, 2, CHECKPOINT, 3, CRASH, 4, END) == [1, 3, 6, 10, "end at 10"]


@given(st.lists(st.sampled_from([CHECKPOINT, CRASH]) | st.lists(st.integers(-2, 9), min_size=1, max_size=5)))
def test_crashes_anywhere_change_neither_results_nor_dead_letters(events):
    numbers = [number for event in events if isinstance(event, list) for number in event]
    good = [number for number in numbers if number >= 0]
    bench = Bench(Total)
    assert bench.run(*events, END) == [*itertools.accumulate(good), f"end at {sum(good)}"]
    assert bench.set_aside == [number for number in numbers if number < 0]


def test_a_finished_brick_does_not_finish_again():
    bench = Bench(Total)
    assert bench.run(1, END, CHECKPOINT, CRASH, END) == [1, "end at 1"]
    assert bench.marks == [END]


def test_ticks_follow_the_clock():
    results = Bench(Total, tick=10).run(1, Seconds(9), 2, Seconds(1), Seconds(9), 3, Seconds(1))
    assert results == [1, 3, "tick at 3", 6, "tick at 6"]


def test_nothing_happens_between_a_snapshot_and_its_commit():
    bench = Bench(Total, tick=10)
    bench.order(control.Pause(1, stopping=False))
    assert bench.run(1, Seconds(10)) == [1]
    bench.order(control.TakeSnapshot(1))
    assert bench.run(2) == [1]
    bench.order(control.Commit(1, publish=False))
    assert bench.run() == [1, 3, "tick at 3"]


def test_a_watermark_follows_the_results_of_its_hook():
    class Marker(BrickBase):
        def process(self, packet):
            pass

        def on_watermark(self, time):
            return time

    bench = Bench(Marker, timed=True)
    assert bench.run(Mark(5), Mark(5), Mark(7)) == [5, 7]
    assert bench.marks == [Mark(5), Mark(7)]


def test_a_brick_that_raises_on_everything_fails_the_run_unless_one_packet_has_passed():
    for first, fails in ((-1, True), (1, False)):
        bench = Bench(Total)
        bench.run(first, [-1] * 100)
        assert any(isinstance(report, control.Failed) for report in bench.reports) == fails


@given(st.lists(st.sampled_from([HAND_IN, CRASH, Seconds(1)]) | st.lists(st.integers(-2, 9), min_size=1, max_size=5)))
def test_a_checkpoint_holds_what_a_slow_brick_has_not_finished(events):
    numbers = [number for event in events if isinstance(event, list) for number in event]
    good = [number for number in numbers if number >= 0]
    bench = Bench(Total, rate=1.0)
    assert bench.run(*events, END, *[Seconds(2)] * (len(numbers) + 1)) == [
        *itertools.accumulate(good),
        f"end at {sum(good)}",
    ]
    assert bench.set_aside == [number for number in numbers if number < 0]


def sizes():
    def process_batch(batch: list[int]):
        return [len(batch)]

    return process_batch


def test_a_batch_fills_from_many_frames_and_across_a_crash():
    assert Bench(sizes(), batch_size=4).run(1, 2, HAND_IN, 3, CRASH, [4, 5, 6, 7, 8, 9], END) == [4, 4, 1]


def test_a_batch_waits_no_longer_than_it_may():
    bench = Bench(sizes(), batch_size=4, batch_wait=30)
    assert bench.run(1, Seconds(20), 2, Seconds(9)) == []
    assert bench.run(Seconds(1)) == [2]


def test_a_watermark_waits_for_the_packets_before_it():
    class Marker(BrickBase):
        def process(self, packet):
            return packet

        def on_watermark(self, time):
            return f"before {time}"

    bench = Bench(Marker, timed=True, rate=1.0)
    assert bench.run([1, 2], Mark(5), HAND_IN) == [1]
    assert bench.run(Seconds(2)) == [1, 2, "before 5"]
