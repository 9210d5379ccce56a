"""The packets of one frame, in whatever form their receiver wants."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from broker_runtime.api.plugin import Columns, Rejected
from broker_runtime.data.codec.columns import decode_columns, encode_columns, stacked, take, to_rows
from broker_runtime.data.codec.loads import NO_REQUEST, Tag
from broker_runtime.data.codec.packets import Reader, decode, encode, join, split
from broker_runtime.data.codec.referred import Referred
from broker_runtime.data.codec.values import array_header


class Parcel:
    """It keeps the packets as they came, as a brick may change one before it raises.

    Large packets may lie apart, in shared memory. They stay there, and are copied only as they are decoded.
    """

    def __init__(
        self,
        body: bytes | memoryview | list[bytes | memoryview] | Referred,
        count: int,
        columnar: bool,
        port: str,
        tags: Sequence[Tag] = (),
    ) -> None:
        self._whole: bytes | memoryview
        self._apart: Any
        self._whole, self._apart = (b"", body) if isinstance(body, list | Referred) else (body, [])
        self.referred = body if isinstance(body, Referred) else None
        self.count = count
        self.columnar = columnar
        self.port = port
        self.tags = tags  # one for each packet, or none

    @classmethod
    def of(cls, packets: list[bytes], port: str, tags: Sequence[Tag] = ()) -> Parcel:
        return cls(b"".join(join(packets)), len(packets), False, port, tags)

    @classmethod
    def joining(cls, parcels: list[Parcel]) -> Parcel:
        """Tables with the same columns stay one. Others become rows."""
        port, count = parcels[0].port, sum(parcel.count for parcel in parcels)
        if all(parcel.columnar for parcel in parcels) and (columns := stacked([it.columns() for it in parcels])):
            return cls(encode_columns(columns), count, True, port)
        tags = [it.tag(at) for it in parcels for at in range(it.count)] if any(it.tags for it in parcels) else ()
        if any(parcel._apart for parcel in parcels):
            return cls(
                [row for parcel in parcels for row in parcel._apart or parcel.encoded()], count, False, port, tags
            )
        return cls.of([row for parcel in parcels for row in parcel.encoded()], port, tags)

    @property
    def body(self) -> bytes | memoryview:
        return b"".join([array_header(self.count), *self._apart]) if self._apart else self._whole

    @property
    def large_packets(self) -> list[bytes | memoryview]:
        """Encoded, where they lie apart."""
        return [] if self.referred else self._apart

    @property
    def size_each(self) -> int:
        if self.referred is not None:
            return self.referred.size_each
        return sum(map(len, self._apart or [self._whole])) // self.count

    def encoded(self) -> list[bytes]:
        return list(map(encode, self.plain())) if self.columnar else self.rows

    def tag(self, index: int) -> Tag:
        return self.tags[index] if self.tags else NO_REQUEST

    def read(self, reader: Reader) -> tuple[list[Any], list[Rejected]]:
        if self._apart:
            return reader.values(self.plain())
        return reader.columns(self.columns()) if self.columnar else reader.rows(self.body)

    def misfits(self, reader: Reader) -> dict[int, Rejected]:
        """What `read` rejects, by index."""
        packets = self.plain()
        rejected = {id(one.payload): one for one in reader.values(packets)[1]}
        return {index: rejected[id(packet)] for index, packet in enumerate(packets) if id(packet) in rejected}

    def columns(self) -> Columns:
        return decode_columns(self.body)

    def plain(self) -> list[Any]:
        if self._apart:
            return self.referred.copies() if self.referred else list(map(decode, self._apart))
        packets: list[Any] = to_rows(self.columns()) if self.columnar else decode(self.body)
        return packets

    def part(self, start: int, stop: int) -> Parcel:
        stop = min(stop, self.count)
        if stop - start == self.count:
            return self
        if self.columnar:
            return Parcel(encode_columns(take(self._untouched, slice(start, stop))), stop - start, True, self.port)
        if self._apart:
            return Parcel(self._apart[start:stop], stop - start, False, self.port, self.tags[start:stop])
        return Parcel.of(self.rows[start:stop], self.port, self.tags[start:stop])

    def without(self, indices: set[int]) -> Parcel:
        kept = [index for index in range(self.count) if index not in indices]
        if self.columnar:
            return Parcel(encode_columns(take(self._untouched, kept)), len(kept), True, self.port)
        tags = self.tags and [self.tags[index] for index in kept]
        return Parcel.of([self.rows[index] for index in kept], self.port, tags)

    @cached_property
    def rows(self) -> list[bytes]:
        """Of a parcel that is no table."""
        return list(map(bytes, self._apart)) if self._apart else split(self._whole)

    @cached_property
    def _untouched(self) -> Columns:
        return self.columns()
