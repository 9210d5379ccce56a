"""An output port: the buffer that its producer appends to without a lock, and the routes that lead on from it."""

from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from broker_runtime.data.codec.loads import Load, Tag
from broker_runtime.data.codec.referred import Referred
from broker_runtime.data.codec.values import encode
from broker_runtime.engine.wire.route import Route

FLUSH_NEXT = -1


class Port:
    __slots__ = ("budget", "buffer", "fields", "is_split", "name", "routes", "size", "size_each", "tags", "turns")

    def __init__(self, name: str) -> None:
        self.name = name
        self.buffer: list[Any] = []  # encoded packets, or else flat dicts; never both
        self.tags: list[Tag] = []  # on a request's path, one for each packet, appended before it
        self.size = 0
        self.budget = FLUSH_NEXT
        self.routes: list[Route] = []
        self.is_split = False  # its packets are looked at one by one, for their keys or their times
        self.fields: frozenset[str] | None = None  # of its dicts, where they go by reference
        self.size_each = 0
        self.turns = bytearray()  # one for each packet that `until_flush` may give

    def until_flush(self, dicts: Iterator[Any]) -> Iterator[Any]:
        """As many as the budget allows, or fewer if that is cut. No Python code need look at it in between."""
        self.turns = bytearray(max(1, self.budget // self.size_each))
        return map(itemgetter(1), zip(self.turns if self.budget >= 0 else [0], dicts, strict=False))

    def cut_budget(self) -> None:
        self.budget = FLUSH_NEXT
        del self.turns[1:]

    def append(self, packet: bytes) -> bool:
        """Returns whether it is time to flush."""
        self.buffer.append(packet)
        self.size += len(packet)
        return self.size > self.budget

    @property
    def portion(self) -> int:
        return min((route.portion for route in self.routes), default=1 << 16)

    @property
    def demand(self) -> int:
        routes = self.routes
        return routes[0].demand if len(routes) == 1 else min((route.demand for route in routes), default=1)

    def encoded(self) -> list[bytes]:
        return [encode(packet) if isinstance(packet, dict) else packet for packet in self.buffer[:]]

    def take(self, by_producer: bool = False) -> Load:
        """A producer of dicts looks for the buffer anew after each flush, so there it need not be copied."""
        count = len(self.buffer)  # the producer may be appending
        if by_producer and self.fields is not None and isinstance(self.buffer[0], dict):
            dicts, self.buffer = self.buffer, []
            return self._referred(dicts, self.fields)
        rows: Any = self.buffer[:count]
        tags, self.size = self.tags[:count], 0
        del self.buffer[:count], self.tags[: len(tags)]
        if not isinstance(rows[0], dict):
            return Load.of_rows(rows, tags) if tags or self.is_split else Load.joining(rows)
        return Load.encoding(rows) if self.fields is None else self._referred(rows, self.fields)

    def _referred(self, dicts: list[Any], fields: frozenset[str]) -> Load:
        rows: Any = Referred(dicts, fields, self.size_each)
        return Load.of_rows(rows)
