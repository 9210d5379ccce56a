"""Packets on their way through a step, and what becomes of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from broker_runtime.data.codec.loads import NO_REQUEST, Load, Tag
from broker_runtime.data.dead_letters import DeadLetter
from broker_runtime.engine.step.output import Result
from broker_runtime.engine.step.parcel import Parcel


class Work(Struct, eq=False):
    """A stretch of a parcel: all that still waits of it, or the packets of one call."""

    parcel: Parcel
    places: Sequence[int]  # of each of the parcel's packets, among all that the step has accepted
    start: int
    stop: int
    read: list[Any] | None = None  # the parcel's packets as the brick takes them, while no call has had these
    failures: int = 0
    keys: frozenset[Any] = frozenset()  # no two calls that share one may overlap

    @classmethod
    def of(cls, parcel: Parcel, places: Sequence[int], read: list[Any] | None) -> Work:
        return cls(parcel, places, 0, parcel.count, read)

    @classmethod
    def joining(cls, works: list[Work]) -> Work:
        if len(works) == 1:
            return works[0]
        reads = [work.read[work.start : work.stop] for work in works if work.read is not None]
        read = [packet for each in reads for packet in each] if len(reads) == len(works) else None
        places = [place for work in works for place in work.places[work.start : work.stop]]
        return cls.of(Parcel.joining([work.packets for work in works]), places, read)

    @property
    def count(self) -> int:
        return self.stop - self.start

    @property
    def place(self) -> int:
        return self.places[self.start]

    @property
    def packets(self) -> Parcel:
        return self.parcel.part(self.start, self.stop)

    @property
    def tags(self) -> Sequence[Tag]:
        return self.parcel.tags[self.start : self.stop]

    def cut(self, count: int) -> Work:
        """Its first packets, which it no longer has."""
        start, self.start = self.start, min(self.start + count, self.stop)
        return Work(self.parcel, self.places, start, self.start, self.read)

    def again(self, start: int, stop: int, failures: int = 0) -> Work:
        """Some of its packets as they came, counted from its first."""
        return Work(self.parcel, self.places, self.start + start, self.start + stop, None, failures)


class Outcome(Struct):
    """What has become of packets that follow one another."""

    place: int
    packets: int
    results: Sequence[Result] = ()
    letters: Sequence[DeadLetter] = ()  # with any, the packets' requests have failed
    tags: Sequence[Tag] = ()  # the results are the first one's
    aside: Sequence[Result] = ()  # results that are no request's
    letters_aside: Sequence[DeadLetter] = ()
    one_each: bool = False  # the results are the tags' in turn
    size: int = 0  # of the results, once it is in a backlog

    @property
    def tag(self) -> Tag:
        return self.tags[0] if self.tags else NO_REQUEST


class _Stored(msgspec.Struct, array_like=True, omit_defaults=True):
    results: list[tuple[str, bytes, int]]  # the port, the packet or table, and a table's rows
    letters: list[DeadLetter] = []


_STORED = msgspec.msgpack.Decoder(_Stored)


def dump_outcome(outcome: Outcome) -> bytes:
    """For a checkpoint or a cache."""
    results = [
        (port, item.parts[0], item.packets) if isinstance(item, Load) else (port, item, 0)
        for port, item in (*outcome.aside, *outcome.results)
    ]
    return msgspec.msgpack.encode(_Stored(results, [*outcome.letters_aside, *outcome.letters]))


def load_outcome(data: bytes, place: int, count: int, tags: Sequence[Tag] = ()) -> Outcome:
    stored = _STORED.decode(data)
    results = [(port, Load([item], rows, len(item), True) if rows else item) for port, item, rows in stored.results]
    return Outcome(place, count, results, stored.letters, tags)
