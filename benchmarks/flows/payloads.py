"""Packets of 1 MiB."""

import os

from stopwatch import Tally, started


def as_bytes(count: int):
    yield from _repeat(os.urandom(1 << 20), count)


def as_arrays(count: int):
    import numpy

    yield from _repeat(numpy.frombuffer(os.urandom(1 << 20), "uint8"), count)


def _repeat(payload, count):
    started()
    for _ in range(count):
        yield payload


class Weigh(Tally):
    def process(self, payload):
        self.count += 1
        self.total += len(payload)
