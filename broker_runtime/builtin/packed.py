"""Packets in a file exactly as they travel, by which a Python program feeds a flow and gets its results."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from broker_runtime.api.plugin import Rejected
from broker_runtime.builtin.writing.line_sink import LineSink
from broker_runtime.builtin.writing.settings import FileSinkSettings
from broker_runtime.data.codec.packets import decode, encode
from broker_runtime.errors import RunError

_VERSION = b"\x01"


def block_of(packets: list[Any]) -> bytes:
    body = encode(packets)
    return _VERSION + len(body).to_bytes(8) + body


def read(file: Path) -> Iterator[Any]:
    with file.open("rb") as stream:
        while head := stream.read(9):
            if head[:1] != _VERSION:
                raise RunError(f"{file.name} is not a file of packets that this Composer reads. Save the flow again.")
            yield from decode(stream.read(int.from_bytes(head[1:])))


class PackedSink(LineSink[FileSinkSettings]):
    SETTINGS = FileSinkSettings

    def write(self, packets: list[Any]) -> list[Rejected]:
        self.write_lines([block_of(packets)])
        return []
