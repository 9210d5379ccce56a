"""Encoded packets on their way out, and the requests that they belong to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from broker_runtime.api.plugin import Columns
from broker_runtime.data.arrays import is_arrow
from broker_runtime.data.codec.columns import decode_columns, encode_columns, length, take, to_rows
from broker_runtime.data.codec.large import LARGE, Join
from broker_runtime.data.codec.packets import decode, encode, split
from broker_runtime.data.codec.referred import Referred
from broker_runtime.data.codec.values import array_header

PACKET_LIMIT = 64 << 20
SMALLEST_TABLE = 32  # fewer rows travel as packets, which merge into frames

Tag = tuple[int, int]  # a request's number, and into how many such shares it is divided
NO_REQUEST: Tag = (0, 1)


class Load(NamedTuple):
    """Encoded packets, one a part or run together; or one encoded table of columns.

    A large part may be a view of shared memory: it can be measured, joined and decoded, but has no method of bytes.
    Within a process, the parts may be `Referred`.
    """

    parts: list[bytes]
    packets: int
    size: int
    columnar: bool = False
    tags: Sequence[Tag] = ()  # one for each packet, or none; a table has none

    @classmethod
    def of_rows(cls, rows: list[bytes], tags: Sequence[Tag] = ()) -> Load:
        size = len(rows) * rows.size_each if isinstance(rows, Referred) else sum(map(len, rows))
        return cls(rows, len(rows), size, False, tags)

    @classmethod
    def joining(cls, rows: list[bytes]) -> Load:
        """One string is cheaper to pass on and to keep than thousands, unless it must be split again."""
        if rows and len(rows[-1]) >= LARGE:
            return cls.of_rows(rows)
        joined = b"".join(rows)
        return cls([joined], len(rows), len(joined))

    @classmethod
    def encoding(cls, packets: list[Any]) -> Load:
        """All in one call, which takes a third of the time. It is for packets of which none can fail."""
        joined = encode(packets)[len(array_header(len(packets))) :]
        return cls([joined], len(packets), len(joined))

    @property
    def is_bulky(self) -> bool:
        return self.size >= LARGE * self.packets

    def body(self) -> list[bytes]:
        """Of a frame, in parts."""
        return self.parts if self.columnar else [array_header(self.packets), *self.parts]

    def rows(self) -> list[bytes]:
        whole = len(self.parts) == self.packets
        return self.parts if whole else split(b"".join(self.body()))

    def columns(self) -> Columns:
        return decode_columns(self.parts[0])

    def plain(self) -> list[Any]:
        return to_rows(self.columns()) if self.columnar else list(map(decode, self.rows()))

    def select(self, indices: list[int]) -> Load:
        if self.columnar:
            return table_load(take(self.columns(), indices))
        rows = self.rows()
        return Load.of_rows([rows[index] for index in indices], self.tags and [self.tags[index] for index in indices])


def table_load(columns: Columns, join: Join = b"".join) -> Load:
    body = encode_columns(columns, join)
    return Load([body], length(columns), len(body), columnar=True)


def has_arrow(columns: Columns) -> bool:
    """Such columns stay whole, as Python has no value for some of theirs."""
    return any(map(is_arrow, columns.values()))


def load_of(packets: list[Any] | Columns, join: Join = b"".join) -> Load:
    if isinstance(packets, dict):
        if length(packets) >= SMALLEST_TABLE or has_arrow(packets):
            return table_load(packets, join)
        packets = to_rows(packets)
    return Load.of_rows(list(map(encode, packets)))
