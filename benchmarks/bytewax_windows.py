"""The keyed tumbling window on Bytewax, in its fastest form: an unordered fold, with no recovery."""

import time
from datetime import UTC, datetime, timedelta
from itertools import islice

import bytewax.operators as op
from bytewax.dataflow import Dataflow
from bytewax.inputs import DynamicSource, StatelessSourcePartition
from bytewax.operators.windowing import EventClock, TumblingWindower, fold_window
from bytewax.outputs import DynamicSink, StatelessSinkPartition
from bytewax_flow import report

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Events(StatelessSourcePartition):
    def __init__(self, count):
        self.ids = iter(range(count))
        self.first = count > 0

    def next_batch(self):
        if self.first:
            self.first = False
            report(started=time.time())
        ids = islice(self.ids, 1000)
        if not (batch := [{"at": (i ^ 7) / 1000, "sensor": f"s{i % 100}", "value": i % 1000 / 10} for i in ids]):
            raise StopIteration
        return batch


class Source(DynamicSource):
    def __init__(self, count):
        self.count = count

    def build(self, step_id, worker_index, worker_count):
        return Events(0 if worker_index else self.count)


class Tally(StatelessSinkPartition):
    count, total = 0, 0.0

    def write_batch(self, windows):
        for _, (_, (count, total)) in windows:
            self.count += count
            self.total += total

    def close(self):
        report(ended=time.time(), count=self.count, total=self.total)


class Sink(DynamicSink):
    def build(self, step_id, worker_index, worker_count):
        return Tally()


def tumbling(count):
    flow = Dataflow("tumbling")
    keyed = op.key_on("key", op.input("source", flow, Source(count)), lambda event: event["sensor"])
    # With a clock that stands still, the watermark follows the events alone, as Composer's does.
    clock = EventClock(
        lambda event: datetime.fromtimestamp(event["at"], UTC), timedelta(seconds=1), lambda: EPOCH, lambda _: None
    )
    windows = fold_window(
        "window",
        keyed,
        clock,
        TumblingWindower(timedelta(seconds=10), EPOCH),
        lambda: (0, 0.0),
        lambda sums, event: (sums[0] + 1, sums[1] + event["value"]),
        lambda one, other: (one[0] + other[0], one[1] + other[1]),
        ordered=False,
    )
    op.output("sink", windows.down, Sink())
    return flow
