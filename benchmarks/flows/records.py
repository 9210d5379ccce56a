"""The small-records workload with dataclasses."""

from dataclasses import dataclass

from stopwatch import Tally, started


@dataclass
class Reading:
    id: int
    sensor: str
    value: float
    fahrenheit: float


def source(count: int):
    started()
    for i in range(count):
        yield Reading(i, f"s{i % 100}", i % 1000 / 10, 0.0)


def enrich(reading: Reading) -> Reading:
    reading.fahrenheit = reading.value * 1.8 + 32
    return reading


def keep(reading: Reading) -> Reading | None:
    return reading if reading.id % 10 else None


class Sink(Tally):
    def process(self, reading: Reading):
        self.count += 1
        self.total += reading.fahrenheit
