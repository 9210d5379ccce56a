"""What one packet costs to encode and to decode, in CPU time: python benchmarks/codec.py"""

import dataclasses
import gc
import os
import time
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy

from broker_runtime.data.codec.keys import Partitioner
from broker_runtime.data.codec.packets import Reader, encode, encoder_for, join

SMALL = {"id": 7, "sensor": "s7", "value": 0.7, "fahrenheit": 33.3}
FIELDS = [(name, type(value)) for name, value in SMALL.items()]
WIDE = {f"field{number}": number / 2 for number in range(50)}

Small = dataclasses.make_dataclass("Small", FIELDS)
Struct = msgspec.defstruct("Struct", FIELDS)
Tuple = NamedTuple("Tuple", FIELDS)
Wide = dataclasses.make_dataclass("Wide", [(name, float) for name in WIDE])
Nested = dataclasses.make_dataclass("Nested", [("first", Small), ("second", Small)])
Listing = dataclasses.make_dataclass("Listing", [("id", int), ("tags", list[str])])
Sparse = dataclasses.make_dataclass("Sparse", [(name, kind | None) for name, kind in FIELDS])
Sale = dataclasses.make_dataclass("Sale", [("id", int), ("at", datetime), ("price", Decimal)])

SHAPES = {
    "4-field dict": SMALL,
    "4-field dataclass": Small(**SMALL),
    "4-field Struct": Struct(**SMALL),
    "4-field NamedTuple": Tuple(**SMALL),
    "4 optional fields": Sparse(7, None, 0.7, None),
    "50-field dict": WIDE,
    "50-field dataclass": Wide(**WIDE),
    "nested dataclasses": Nested(Small(**SMALL), Small(**SMALL)),
    "a list in a dataclass": Listing(7, ["a", "b", "c"]),
    "datetime and Decimal": Sale(7, datetime(2024, 5, 17, 8, 30), Decimal("19.90")),
    "10 kB of text": {"id": 7, "text": "word " * 2000},
    "1 MiB of bytes": {"id": 7, "data": os.urandom(2**20)},
    "224x224x3 image": {"id": 7, "image": numpy.zeros((224, 224, 3), "u1")},
}


def nanoseconds(work: Callable[[], Any], count: int) -> int:
    def once() -> int:
        start = time.process_time_ns()
        work()
        return time.process_time_ns() - start

    return min(once() for _ in range(25)) // count


def measure(packet: Any) -> tuple[int, int]:
    count = min(4000, max(4, 2**20 // len(encode(packet))))
    packets, encoder, reader = [packet] * count, encoder_for(type(packet)), Reader(type(packet))
    body = b"".join(join([encode(packet)] * count))
    return nanoseconds(lambda: [encoder(each) for each in packets], count), nanoseconds(
        lambda: reader.rows(body), count
    )


def main() -> None:
    # As in the runner: a calm garbage collector, and an allocator that has learnt to reuse large blocks.
    gc.disable()
    bytes(16 << 20)
    print(f"{'ns a packet':28}{'encode':>8}{'decode':>8}")
    for name, packet in SHAPES.items():
        print("{:28}{:8}{:8}".format(name, *measure(packet)))
    columns = {name: [value] * 4000 for name, value in SMALL.items()}
    for cls in (dict, Small, Struct, Tuple):
        print(f"{'columns to ' + cls.__name__:36}{nanoseconds(partial(Reader(cls).columns, columns), 4000):8}")
    for name, keys in ("100 keys", 100), ("all keys distinct", 10**9):
        packets = [encode({**SMALL, "sensor": f"s{number % keys}"}) for number in range(60_000)]
        cost = nanoseconds(partial(Partitioner(("sensor",), 4).rows, packets), len(packets))
        print(f"{'grouping, ' + name:36}{cost:8}")


if __name__ == "__main__":
    main()
