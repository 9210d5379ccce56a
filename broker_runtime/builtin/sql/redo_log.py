"""The rows that a sink has taken and not yet published, kept in the database so that they outlive the process."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from broker_runtime.builtin.sql.columns import TableColumn
from broker_runtime.builtin.sql.database import Database
from broker_runtime.data.arrays import is_arrow
from broker_runtime.data.codec.columns import decode_columns, encode_columns
from broker_runtime.errors import RunError

TABLE = "composer_staged_v1"
PIECE = 1 << 20


class Batch(NamedTuple):
    names: list[str]
    columns: list[Any]  # all lists, or all Arrow arrays
    packets: bytes = b""  # as they came, where they may have to be set aside later

    def packed(self) -> bytes:
        if self.columns and is_arrow(self.columns[0]):
            arrays = encode_columns(dict(zip(self.names, self.columns, strict=True)))
            return msgspec.msgpack.encode([self.names, _zstd().compress(arrays, asbytes=True), len(arrays)])
        return msgspec.msgpack.encode(self)

    @classmethod
    def unpacked(cls, packed: bytearray) -> "Batch":
        match msgspec.msgpack.decode(packed):
            case [names, bytes(arrays), size]:
                return cls(names, list(decode_columns(_zstd().decompress(arrays, size, asbytes=True)).values()))
            case fields:
                return cls(*fields)


def _zstd() -> Any:
    """It takes a third of the time that the server would take to store what it saves."""
    import pyarrow

    return pyarrow.Codec("zstd", 1)


class RedoLog:
    """One stream of bytes for each run, stored in pieces. A batch is its length and then its MessagePack."""

    def __init__(self, sink: str, run: str, end: int) -> None:
        self.sink = sink
        self.run = run
        self.stored = end
        self.buffer = bytearray()

    @property
    def end(self) -> int:
        return self.stored + len(self.buffer)

    def attach(self, database: Database, published: int) -> None:
        """Drop what lies outside the unpublished part, and what abandoned runs of this sink have left."""
        self.database = database
        places = [
            TableColumn("sink", "char(16)"),
            TableColumn("run", "char(32)", False),
            TableColumn("place", "bigint", False),
        ]
        database.create(TABLE, [*places, TableColumn("payload", database.TYPES["bytes"])], ["run", "place"])
        self._store_uncompressed()
        for (run,) in database.run(
            f"SELECT DISTINCT run FROM {TABLE} WHERE sink = ? AND run <> ?", self.sink, self.run
        ):
            if not database.is_held(run):
                database.run(f"DELETE FROM {TABLE} WHERE run = ?", run)
        database.run(
            f"DELETE FROM {TABLE} WHERE run = ? AND (place < ? OR place >= ?)", self.run, published, self.stored
        )
        if self.size() != self.stored - published:
            raise self._lost()

    def size(self) -> int:
        """Of all that is stored."""
        return int(self.database.run(f"SELECT sum(length(payload)) FROM {TABLE} WHERE run = ?", self.run)[0][0] or 0)

    def add(self, packed: bytes) -> None:
        self.buffer += len(packed).to_bytes(4)
        self.buffer += packed

    def flush(self, at_least: int = 1) -> None:
        while len(self.buffer) >= at_least:
            piece = bytes(self.buffer[:PIECE])
            self.database.run(f"INSERT INTO {TABLE} VALUES (?, ?, ?, ?)", self.sink, self.run, self.stored, piece)
            self.stored += len(piece)
            del self.buffer[:PIECE]

    def batches(self, start: int, end: int) -> Iterator[Batch]:
        """`start` and `end` are places at which the log was flushed."""
        self.flush()
        unread = bytearray()
        while start < end:
            found = self.database.run(f"SELECT payload FROM {TABLE} WHERE run = ? AND place = ?", self.run, start)
            if not found:
                raise self._lost()
            unread += found[0][0]
            start += len(found[0][0])
            while len(unread) >= (size := 4 + int.from_bytes(unread[:4])):
                yield Batch.unpacked(unread[4:size])
                del unread[:size]

    def trim(self, published: int) -> None:
        self.database.run(f"DELETE FROM {TABLE} WHERE run = ? AND place < ?", self.run, published)

    def _store_uncompressed(self) -> None:
        """PostgreSQL would spend longer on compressing a piece than on inserting its rows."""
        compressed = (
            "SELECT 1 FROM pg_attribute WHERE attrelid = ?::regclass AND attname = 'payload' AND attstorage = 'x'"
        )
        if self.database.address.dialect == "postgresql" and self.database.run(compressed, TABLE):
            self.database.run(f"ALTER TABLE {TABLE} ALTER payload SET STORAGE EXTERNAL")

    def _lost(self) -> RunError:
        return RunError(
            f"{self.database.address}: rows that were staged in {TABLE} and not published yet are missing. "
            "Start again with --fresh."
        )
