"""Sensor events a millisecond apart, slightly out of order, and a check on the windows made of them."""

from stopwatch import Tally, started


def source(count: int):
    started()
    for i in range(count):
        yield {"at": (i ^ 7) / 1000, "sensor": f"s{i % 100}", "value": i % 1000 / 10}


class Sink(Tally):
    def process(self, window):
        self.count += window["count"]
        self.total += window["total"]
