import logging
import queue
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import date

from broker_runtime import BrickBase

seen = 0


@dataclass
class Guarded:
    lock: object = field(default_factory=threading.Lock)
    total: int = 0


def make_numberer():
    last = 0

    def number():
        nonlocal last
        last += 1
        return last

    return number


number = make_numberer()


class Brick(BrickBase):
    calls = 0

    def setup(self):
        self.counts, self.sums = Counter(), defaultdict(lambda: 0)
        self.guarded, self.recent = Guarded(), queue.Queue()
        self.helpers = {"log": logging.getLogger("tally"), "adapter": self.adapter, "brick": self, "used": 0}

    def process(self, reading):
        global seen
        if reading["value"] == 13:
            raise ValueError("unlucky")
        seen += 1
        Brick.calls += 1
        self.counts[reading["sensor"]] += 1
        self.sums[reading["sensor"]] += reading["value"]
        self.recent.put(date(2026, 1, 1))
        self.helpers["used"] += self.helpers["brick"] is self and self.helpers["adapter"] is self.adapter
        with self.guarded.lock:
            self.guarded.total += reading["value"]
        return {
            "id": reading["id"],
            "count": self.counts[reading["sensor"]],
            "sum": self.sums[reading["sensor"]],
            "total": self.guarded.total,
            "seen": seen,
            "calls": Brick.calls,
            "number": number(),
            "queued": self.recent.qsize(),
            "used": self.helpers["used"],
        }
