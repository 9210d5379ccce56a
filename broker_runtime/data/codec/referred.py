"""Packets that pass between members of one process as the objects that they are.

Only flat dicts do: their keys are text, and their values cannot change and would come out of the codec as they went in.
Nobody else holds one, and its receivers may only add fields. So it can be had again as it came, by leaving those out.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from typing import Any

from broker_runtime.data.codec.values import EXTENDED, PLAIN, encode

LONGEST_TEXT = 4096  # with longer values, the count of packets would not bound their memory
LEAST_SIZE = 128  # bytes that a packet is taken to have
_DECODED = PLAIN | EXTENDED

Flat = dict[str, Any]


class Flats(list[Flat]):
    """Packets that the decoder has found flat."""


class Referred(Sequence[bytes]):
    """As a sequence it is the encoded packets, so that it can stand wherever those do."""

    def __init__(self, packets: list[Flat], fields: frozenset[str], size_each: int, is_lent: bool = False) -> None:
        self.fields = fields  # none had any other
        self.size_each = size_each
        self._packets, self._is_lent = packets, is_lent

    def __len__(self) -> int:
        return len(self._packets)

    def __iter__(self) -> Iterator[bytes]:
        return map(encode, self._as_they_came())

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Referred(self._packets[index], self.fields, self.size_each, self._is_lent)
        return next(iter(self[index : index + 1 or None]))

    def __iadd__(self, more: Sequence[bytes]) -> Sequence[bytes]:
        if not isinstance(more, Referred):
            return [*self, *more]
        return Referred(self._packets + more._packets, self.fields | more.fields, max(self.size_each, more.size_each))

    def lend(self) -> list[Flat]:
        """To a brick that changes none of `fields`, and keeps no packet."""
        self._is_lent = True
        return self._packets

    def copies(self) -> list[Flat]:
        """For their receiver."""
        return self._as_they_came() if self._is_lent else list(map(dict.copy, self._packets))

    def _as_they_came(self) -> list[Flat]:
        copies = map(dict.copy, self._packets)  # each at once, as another thread may be adding to it
        return [{name: value for name, value in packet.items() if name in self.fields} for packet in copies]


def is_flat(value: Any) -> bool:
    """Of a value that a brick has made. Text that is not printable may hold half a character, which cannot travel."""
    if type(value) is str:
        return len(value) < LONGEST_TEXT and (value.isascii() or value.isprintable())
    return type(value) in PLAIN and not (type(value) is bytes and len(value) >= LONGEST_TEXT)


def fields_if_flat(decoded: list[Any]) -> frozenset[str] | None:
    """Of packets that have just come out of the codec."""
    for packets in () if isinstance(decoded, Flats) else (decoded[:1], decoded):
        if {*map(type, packets)} != {dict} or not _DECODED.issuperset(map(type, gc.get_referents(*packets))):
            return None
    fields = frozenset().union(*decoded)
    return fields if all(type(name) is str for name in fields) else None
