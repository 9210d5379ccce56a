"""The small-records workload with untyped bricks."""

from stopwatch import Tally, started


def source(count: int):
    started()
    for i in range(count):
        yield {"id": i, "sensor": f"s{i % 100}", "value": i % 1000 / 10}


def enrich(reading):
    reading["fahrenheit"] = reading["value"] * 1.8 + 32
    return reading


def keep(reading):
    return reading if reading["id"] % 10 else None


class Sink(Tally):
    def process(self, reading):
        self.count += 1
        self.total += reading["fahrenheit"]


class HeavySink(Sink):
    ballast = None

    def process(self, reading):
        if self.ballast is None:
            self.ballast = {key: f"{key:0100}" for key in range(1_000_000)}
        self.count += 1
        self.total += reading["fahrenheit"]
