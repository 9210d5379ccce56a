"""What a checkpoint holds of one replica's keyed state, and the blocks that its parts are made of."""

import struct
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from broker_runtime.data.blueprint import PLACES
from broker_runtime.errors import RunError

FORMAT_VERSION = 1
MEMORY = 256 << 20
_HEADER = struct.Struct("<BII")  # the version, the length and the CRC-32

Clock = Literal["", "clock", "event time"]  # by which keys expire
Changes = dict[bytes, bytes]  # records by stored key; an empty one removes its key


class Share(Struct, frozen=True, array_like=True):
    """The keys whose place is from `low` to before `high`."""

    low: int = 0
    high: int = PLACES

    @classmethod
    def of(cls, replica: int, replicas: int) -> "Share":
        return cls(-(-replica * PLACES // replicas), -(-(replica + 1) * PLACES // replicas))

    def __and__(self, other: "Share") -> "Share":
        return Share(max(self.low, other.low), min(self.high, other.high))


ALL_KEYS = Share()


class Keying(Struct, frozen=True):
    """What a replica's place in its solution means for its keyed state."""

    share: Share | None = ALL_KEYS  # None where packets come by no key, and each replica keeps its own
    fields: tuple[str, ...] = ()  # of the grouping
    by_event_time: bool = False
    folder: Path | None = None  # that outlasts the process
    memory: int = MEMORY
    clock: Callable[[], float] = time.time
    endless: bool = True  # somebody waits for its output, so it must never stand still for long


class Part(Struct, frozen=True, array_like=True):
    """The start of a file of blocks. A later block overrides an earlier one."""

    name: str
    size: int
    share: Share  # its other keys have gone to other replicas, and may have changed or been removed there


class TableSize(Struct):
    keys: int = 0
    size: int = 0  # bytes
    clock: Clock = ""
    note: bytes = b""  # a pickle of what belongs to no key


class Manifest(Struct):
    lineage: str  # changes when the keys are dealt out anew
    share: Share | None  # None where replicas keep the same keys, each for itself
    fields: int  # so many parts of a key decide its place
    parts: list[Part] = []
    tables: dict[str, TableSize] = {}
    time: float = float("-inf")  # the latest event time that it has seen


def inherited(manifests: list[Manifest], share: Share) -> list[Part]:
    """No key was in two replicas, so their parts may follow one another in any order."""
    parts = (replace(part, share=part.share & share) for manifest in manifests for part in manifest.parts)
    return [part for part in parts if part.share.low < part.share.high]


def refuse_without_place(manifests: list[Manifest], names: list[str]) -> None:
    saved = {name for manifest in manifests for name, table in manifest.tables.items() if table.keys}
    if gone := sorted(saved - set(names)):
        raise RunError(
            f"Its saved state has keys in {', '.join(gone)}, and it has no such KeyedState any more. "
            "Undo that change, or drop this component's state with --forget."
        )


def dump_block(changes: Changes) -> bytes:
    body = msgspec.msgpack.encode(changes)
    return _HEADER.pack(FORMAT_VERSION, len(body), zlib.crc32(body)) + body


def read_blocks(file: BinaryIO, end: int) -> Iterator[bytes]:
    """Raises ValueError with what is wrong."""
    while (room := end - file.tell() - _HEADER.size) > -_HEADER.size:
        version, length, checksum = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
        body = file.read(length) if length <= room else b""
        if not body or zlib.crc32(body) != checksum:
            raise ValueError("is damaged")
        if version != FORMAT_VERSION:
            raise ValueError(f"has format {version}, and this Composer reads {FORMAT_VERSION}")
        yield body


def load_block(body: bytes | memoryview, share: Share) -> Changes:
    changes = msgspec.msgpack.decode(body, type=Changes)
    if share == ALL_KEYS:
        return changes
    first, last = share.low.to_bytes(4), (share.high - 1).to_bytes(4)
    return {key: record for key, record in changes.items() if first <= key[-4:] <= last}
