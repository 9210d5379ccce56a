"""RocksDB, for the keys that memory has no room for. It is a working copy: checkpoints do not depend on it."""

import shutil
from pathlib import Path
from typing import Any, NoReturn

from broker_runtime.engine.keyed.manifest import Changes
from broker_runtime.errors import RunError

CHUNK_ENTRIES, CHUNK_BYTES = 512, 1 << 20


class Disk:
    def __init__(self, folder: Path, memory: int) -> None:
        self.folder = folder
        try:
            import rocksdict
        except ImportError:
            mend = 'Add "rocksdict" to its requirements; that has wheels up to "python": "3.14".'
            raise RunError(f"Its KeyedState has outgrown memory. {mend}") from None
        blocks = rocksdict.BlockBasedOptions()
        blocks.set_bloom_filter(10, False)
        blocks.disable_cache()  # tables keep the records that they have found
        options = rocksdict.Options(raw_mode=True)
        options.set_block_based_table_factory(blocks)
        options.set_write_buffer_size(memory // 3)
        options.set_memtable_whole_key_filtering(True)
        options.set_memtable_prefix_bloom_ratio(0.05)
        options.set_bytes_per_sync(1 << 20)  # or a checkpoint would wait behind a whole file
        options.set_compression_type(rocksdict.DBCompressionType.lz4())
        options.set_keep_log_file_num(1)
        options.set_max_log_file_size(1 << 20)
        self._library = rocksdict
        self._writing: Any = rocksdict.WriteOptions()
        self._writing.disable_wal = True  # a crash loses the last writes, which the log has
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            self._database = rocksdict.Rdict(str(folder), options)
        except Exception as error:
            self._fail(error)

    def get(self, key: bytes) -> bytes:
        try:
            return self._database.get(key) or b""
        except Exception as error:
            self._fail(error)

    def write(self, changes: Changes) -> None:
        """All of them or none, and in their turn."""
        batch = self._library.WriteBatch(raw_mode=True)
        for key in sorted(changes):
            if record := changes[key]:
                batch.put(key, record)
            else:
                batch.delete(key)
        try:
            self._database.write(batch, self._writing)
        except Exception as error:
            self._fail(error)

    def chunk(self, start: bytes, end: bytes) -> Changes:
        """The first few entries from `start` to before `end`."""
        found: Changes = {}
        try:
            cursor, room = self._database.iter(), CHUNK_BYTES
            cursor.seek(start)
            while cursor.valid() and len(found) < CHUNK_ENTRIES and room > 0 and (key := cursor.key()) < end:
                found[key] = record = cursor.value()
                room -= len(record)
                cursor.next()
            cursor.status()
        except Exception as error:
            self._fail(error)
        return found

    def close(self) -> None:
        self._database.close()

    def _fail(self, error: Exception) -> NoReturn:
        """The library raises nothing more particular than Exception."""
        shutil.rmtree(self.folder, ignore_errors=True)
        raise RunError(
            f"The working copy of its keyed state, in {self.folder}, cannot be used: {error}. "
            "The next start makes it anew from the last checkpoint."
        ) from None
