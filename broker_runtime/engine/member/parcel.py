"""The packets of one frame, in whatever form their receiver wants."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from broker_runtime.api.plugin import Columns, Rejected
from broker_runtime.data.codec.columns import decode_columns, encode_columns, take, to_rows
from broker_runtime.data.codec.packets import Reader, decode, join, split


class Parcel:
    """It keeps the packets as they came, as a brick may change one before it raises."""

    def __init__(self, body: bytes | memoryview, count: int, columnar: bool, port: str, tags: bytes = b"") -> None:
        self.body = body
        self.count = count
        self.columnar = columnar
        self.port = port
        self.tags = tags

    @classmethod
    def of(cls, packets: list[bytes], port: str) -> Parcel:
        return cls(b"".join(join(packets)), len(packets), False, port)

    def read(self, reader: Reader) -> tuple[list[Any], list[Rejected]]:
        return reader.columns(self.columns()) if self.columnar else reader.rows(self.body)

    def columns(self) -> Columns:
        return decode_columns(self.body)

    def plain(self) -> list[Any]:
        packets: list[Any] = to_rows(self.columns()) if self.columnar else decode(self.body)
        return packets

    def part(self, start: int, stop: int) -> Parcel:
        stop = min(stop, self.count)
        if self.columnar:
            return Parcel(encode_columns(take(self._untouched, slice(start, stop))), stop - start, True, self.port)
        return Parcel.of(self._rows[start:stop], self.port)

    def halves(self) -> tuple[Parcel, Parcel]:
        return self.part(0, self.count // 2), self.part(self.count // 2, self.count)

    @cached_property
    def _rows(self) -> list[bytes]:
        return split(self.body)

    @cached_property
    def _untouched(self) -> Columns:
        return self.columns()
