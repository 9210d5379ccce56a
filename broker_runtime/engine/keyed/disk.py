"""For the keys that memory has no room for. It is a working copy: checkpoints do not depend on it."""

import shutil
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

from broker_runtime.engine.keyed.manifest import Changes
from broker_runtime.errors import RunError

CHUNK_ENTRIES, CHUNK_BYTES = 512, 1 << 20


class Disk:
    def __init__(self, folder: Path, memory: int) -> None:
        self.folder = folder
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            self._database = (RocksDB if find_spec("rocksdict") else SQLite)(folder, memory)
        except Exception as error:
            self._fail(error)
        self._get = self._database.get

    def get(self, key: bytes) -> bytes:
        try:
            return self._get(key) or b""
        except Exception as error:
            self._fail(error)

    def write(self, changes: Changes) -> None:
        """All of them or none, and in their turn. A crash may lose the last writes, which the log has."""
        try:
            self._database.write(changes)
        except Exception as error:
            self._fail(error)

    def chunk(self, start: bytes, end: bytes) -> Changes:
        """The first few entries from `start` to before `end`."""
        found: Changes = {}
        room = CHUNK_BYTES
        try:
            for key, record in self._database.between(start, end):
                found[key], room = record, room - len(record)
                if len(found) == CHUNK_ENTRIES or room <= 0:
                    break
        except Exception as error:
            self._fail(error)
        return found

    def close(self) -> None:
        self._database.close()

    def _fail(self, error: Exception) -> NoReturn:
        """rocksdict raises nothing more particular than Exception."""
        shutil.rmtree(self.folder, ignore_errors=True)
        raise RunError(
            f"The working copy of its keyed state, in {self.folder}, cannot be used: {error}. "
            "The next start makes it anew from the last checkpoint."
        ) from None


class RocksDB:
    def __init__(self, folder: Path, memory: int) -> None:
        import rocksdict

        self._library: Any = rocksdict
        blocks = rocksdict.BlockBasedOptions()
        blocks.set_bloom_filter(10, False)
        blocks.disable_cache()  # tables keep the records that they have found
        options = rocksdict.Options(raw_mode=True)
        options.set_block_based_table_factory(blocks)
        options.set_write_buffer_size(memory // 3)
        options.set_memtable_whole_key_filtering(True)
        options.set_memtable_prefix_bloom_ratio(0.05)
        options.set_bytes_per_sync(1 << 20)  # or a checkpoint would wait behind a whole file
        options.set_avoid_unnecessary_blocking_io(True)  # or a look-up might be the one to delete old files
        options.set_compression_type(rocksdict.DBCompressionType.lz4())
        options.set_keep_log_file_num(1)
        options.set_max_log_file_size(1 << 20)
        self._writing = self._library.WriteOptions()
        self._writing.disable_wal = True
        self._database = rocksdict.Rdict(str(folder), options)
        self.get, self.close = self._database.get, self._database.close

    def write(self, changes: Changes) -> None:
        batch = self._library.WriteBatch(raw_mode=True)
        for key in sorted(changes):
            if record := changes[key]:
                batch.put(key, record)
            else:
                batch.delete(key)
        self._database.write(batch, self._writing)

    def between(self, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
        cursor = self._database.iter()
        cursor.seek(start)
        while cursor.valid() and (key := cursor.key()) < end:
            yield key, cursor.value()
            cursor.next()
        cursor.status()


class SQLite:
    """Slower, for a Python that rocksdict has no wheel for."""

    def __init__(self, folder: Path, memory: int) -> None:
        import sqlite3

        self._database = sqlite3.connect(folder / "records.sqlite", check_same_thread=False)
        self._database.executescript(
            f"PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"
            f"PRAGMA cache_size=-{memory >> 10}; PRAGMA wal_autocheckpoint=16384;"
            "CREATE TABLE IF NOT EXISTS records (key BLOB PRIMARY KEY, record BLOB) WITHOUT ROWID"
        )
        self.close = self._database.close

    def get(self, key: bytes) -> bytes | None:
        row = self._database.execute("SELECT record FROM records WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def write(self, changes: Changes) -> None:
        entries = sorted(changes.items())
        with self._database as database:
            database.executemany("REPLACE INTO records VALUES (?, ?)", (it for it in entries if it[1]))
            database.executemany("DELETE FROM records WHERE key = ?", (it[:1] for it in entries if not it[1]))

    def between(self, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
        return self._database.execute("SELECT * FROM records WHERE key >= ? AND key < ? ORDER BY key", (start, end))
