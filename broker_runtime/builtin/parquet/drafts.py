"""Encodes batches into hidden Parquet files: one for each partition, unless there are very many."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from broker_runtime.engine.staging.area import Area, write_all

ROW_GROUP_BYTES = 32 << 20
BUFFERED_BYTES = 128 << 20  # over all partitions
LOOSE_BATCHES = 200  # each small batch costs far more memory than its rows
MOST_OPEN = 32
DICTIONARY_BYTES = 256 << 10  # with Arrow's 1 MiB, half the time goes on columns whose values never repeat


@dataclass
class _Rows:
    batches: list[Any] = field(default_factory=list)
    size: int = 0
    joined: int = 0  # how many of the batches are large already


class Drafts:
    def __init__(self, area: Area, prefix: str, schema: Any, compression: str) -> None:
        self.schema = schema
        self.size = 0
        self._area, self._prefix, self._compression = area, prefix, compression
        self._waiting: dict[str, _Rows] = {}  # by folder
        self._buffered = 0
        self._open: dict[str, tuple[IO[bytes], Any]] = {}  # the one used last comes last
        self._parts: list[tuple[str, str]] = []  # each with its folder

    def add(self, pieces: Iterable[tuple[str, Any]]) -> None:
        for folder, batch in pieces:
            rows = self._waiting.setdefault(folder, _Rows())
            size = batch.nbytes
            rows.batches.append(batch)
            rows.size, self._buffered = rows.size + size, self._buffered + size
            if rows.size >= ROW_GROUP_BYTES:
                self._write(folder)
            elif len(rows.batches) - rows.joined >= LOOSE_BATCHES:
                rows.batches[rows.joined :] = [pa.concat_batches(rows.batches[rows.joined :])]
                rows.joined += 1
        while self._buffered > BUFFERED_BYTES:
            self._write(max(self._waiting, key=lambda folder: self._waiting[folder].size))

    def finish(self, metadata: dict[bytes, bytes], at_least_one: bool = False) -> list[tuple[str, str]]:
        """The parts that were written, each with its folder."""
        if at_least_one and not self._parts:
            self._waiting.setdefault("", _Rows())
        for folder in sorted(self._waiting.keys() | self._open.keys(), key=lambda folder: folder not in self._open):
            if folder in self._waiting:
                self._write(folder)
            self._open[folder][1].add_key_value_metadata(metadata)
            self._close(folder)
        return self._parts

    def discard(self) -> None:
        for file, writer in self._open.values():
            with suppress(Exception):  # what failed before may fail again
                writer.close()
            self._area.drop(file)
        self._open.clear()
        self._area.remove(part for part, _ in self._parts)

    def _write(self, folder: str) -> None:
        rows = self._waiting.pop(folder)
        self._buffered -= rows.size
        self._open[folder] = self._open.pop(folder) if folder in self._open else self._begin(folder)
        if rows.batches:
            self._open[folder][1].write_table(pa.Table.from_batches(rows.batches))

    def _begin(self, folder: str) -> tuple[IO[bytes], Any]:
        if len(self._open) >= MOST_OPEN:
            self._close(next(iter(self._open)))
        part = f"{self._prefix}{len(self._parts)}"
        self._parts.append((part, folder))
        file = self._area.create(part)
        options = {"compression": self._compression, "dictionary_pagesize_limit": DICTIONARY_BYTES}
        return file, pq.ParquetWriter(_Complete(file), self.schema, **options)

    def _close(self, folder: str) -> None:
        file, writer = self._open[folder]
        writer.close()
        self.size += file.tell()
        self._area.seal(file)
        del self._open[folder]


class _Complete:
    """Arrow does not notice a short write, as when the disk fills."""

    closed = False

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, data: bytes) -> None:
        write_all(self._file, data)
