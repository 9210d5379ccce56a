"""The state folder: two files that are replaced whole, each with a version and a checksum."""

import fcntl
import os
import struct
import zlib
from pathlib import Path
from typing import TypeVar

import msgspec

from broker_runtime.engine.connector.records import Status
from broker_runtime.errors import RunError
from broker_runtime.system.files import PRIVATE, replacing, write_atomically

FORMAT_VERSION = 2  # 1 lacks some fields, and reads as it is; a Composer of that format would drop unfinished packets
MAGIC = b"COMPOSER"
STATUS = "status.json"
_HEADER = struct.Struct("<8sII")

T = TypeVar("T", bound=msgspec.Struct)


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def lock(self, wait: bool) -> bool:
        """Held until the process ends."""
        descriptor = os.open(self.folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return False
        return True

    def load(self, kind: type[T]) -> T:
        """An empty record where none is stored."""
        path = self._path(kind)
        if not path.exists():
            return kind()
        data = memoryview(path.read_bytes())
        body = data[_HEADER.size :]
        magic, version, checksum = _HEADER.unpack_from(data) if body else (b"", 0, 0)
        if magic == MAGIC and version > FORMAT_VERSION:
            raise RunError(
                f"The {path.name} file {path} has format {version}, and this Composer reads up to {FORMAT_VERSION}. "
                "Upgrade Composer, or start with --fresh to discard it."
            )
        if magic != MAGIC or version < 1 or checksum != zlib.crc32(body):
            raise RunError(f"The {path.name} file {path} is damaged. Restore it, or start with --fresh to discard it.")
        return msgspec.msgpack.decode(body, type=kind)

    def save(self, record: msgspec.Struct) -> None:
        path, body = self._path(type(record)), msgspec.msgpack.encode(record)
        try:
            with replacing(path, PRIVATE, durable=True) as draft, draft.open("wb") as file:
                file.writelines([_HEADER.pack(MAGIC, FORMAT_VERSION, zlib.crc32(body)), body])
        except OSError as error:
            raise RunError(f"Cannot store {path}: {error.strerror}.") from None

    def show(self, status: Status) -> None:
        write_atomically(self.folder / STATUS, msgspec.json.encode(status))

    def _path(self, kind: type) -> Path:
        return self.folder / kind.__name__.lower()
