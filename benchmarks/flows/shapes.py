"""Other shapes of packet and flow."""

import statistics
import time
from dataclasses import dataclass, make_dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal

from stopwatch import Tally, report, started

from broker_runtime import BrickBase

PORTS = ["other"]


@dataclass
class Place:
    city: str
    latitude: float
    longitude: float


@dataclass
class Nested:
    id: int
    place: Place
    tags: list[str]


@dataclass
class Sparse:
    id: int
    note: str | None = None
    value: float | None = None


@dataclass
class Sale:
    id: int
    day: date
    at: datetime
    price: Decimal


Wide = make_dataclass("Wide", [("id", int), *((f"field_{n}", [int, float, str][n % 3]) for n in range(49))])


def _sale(i, first=datetime(2026, 1, 1)):
    return Sale(i, (at := first + timedelta(seconds=i)).date(), at, Decimal(i % 10_000) / 100)


def _maker(shape):
    text = "lorem ipsum é " * 700
    wide = {f"field_{n}": [n, n / 3, f"text {n}"][n % 3] for n in range(49)}
    return {
        "small": lambda i: {"id": i, "sensor": f"s{i % 100}", "value": i % 1000 / 10},
        "sale": _sale,
        "wide": lambda i: {"id": i, **wide},
        "text": lambda i: {"id": i, "text": text},
        "nested": lambda i: Nested(i, Place("Oslo", 59.9, 10.7), ["a", "b"]),
        "optional": lambda i: Sparse(i, None if i % 2 else "note", None if i % 3 else 1.5),
    }[shape]


def source(count: int, shape: str = "small"):
    make = _maker(shape)
    started()
    yield from map(make, range(count))


def paced(count: int, rate: float):
    for i in range(count):
        time.sleep(1 / rate)
        yield {"id": i, "sensor": f"s{i % 100}", "value": i % 1000 / 10, "at": time.time()}


def forward(packet):
    return packet


def forward_nested(packet: Nested) -> Nested:
    return packet


def forward_optional(packet: Sparse) -> Sparse:
    return packet


def forward_sale(packet: Sale) -> Sale:
    return packet


def forward_wide(packet: Wide) -> Wide:
    return packet


def by_yield(packet):
    yield packet


def by_emit(packet, adapter):
    adapter.emit_new_packet(packet)


def by_port(packet):
    return packet, "other"


async def by_await(packet):
    return packet


def process_batch(packets):
    return packets


def fail_some(packet):
    if packet["id"] % 10 == 5:
        raise ValueError("one in ten")
    return packet


def multiply(packet):
    for part in range(100):
        yield {"id": packet["id"], "part": part}


def wait(packet):
    time.sleep(0.02)
    return packet


class Count(Tally):
    def process(self, packet):
        self.count += 1


class Delays(BrickBase):
    def setup(self):
        self.delays = []

    def process(self, packet):
        self.delays.append(1000 * (time.time() - packet["at"]))

    def finish(self):
        report(median=statistics.median(self.delays), p99=statistics.quantiles(self.delays, n=100)[98])


def source_quietly():
    yield from map(_maker("small"), range(10**12))


def once():
    yield _maker("small")(1)
    time.sleep(3600)


class Announce(BrickBase):
    """Says when the first packet reaches this process."""

    TRANSIENT = ["announced"]
    announced = False

    def process(self, packet):
        if not self.announced:
            self.announced = True
            print("moving")


class Block(BrickBase):
    expected = 0

    def process(self, packet):
        if packet["id"] != self.expected:
            print(f"A GAP at {self.expected}")
        self.expected = packet["id"] + 1
        if self.expected == 500_000:
            print("blocking")
            time.sleep(60)
        elif self.expected == 3_000_000:
            print("No gap in 3,000,000 packets")
