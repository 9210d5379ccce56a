"""The keyed tumbling window on Bytewax, in its fastest form: an unordered fold, with no recovery."""

from datetime import UTC, datetime, timedelta

import bytewax.operators as op
from bytewax.dataflow import Dataflow
from bytewax.operators.windowing import EventClock, TumblingWindower, fold_window
from bytewax_flow import Readings, Sink, Source, Tally

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Events(Readings):
    def make(self, ids):
        return [{"at": (i ^ 7) / 1000, "sensor": f"s{i % 100}", "value": i % 1000 / 10} for i in ids]


class WindowTally(Tally):
    def write_batch(self, windows):
        for _, (_, (count, total)) in windows:
            self.count += count
            self.total += total


def tumbling(count):
    flow = Dataflow("tumbling")
    keyed = op.key_on("key", op.input("source", flow, Source(Events, count)), lambda event: event["sensor"])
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
    op.output("sink", windows.down, Sink(WindowTally))
    return flow
