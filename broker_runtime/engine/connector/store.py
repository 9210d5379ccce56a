"""Records that are replaced whole, each with a version and a checksum, in a folder or in an object store."""

import fcntl
import os
import struct
import zlib
from pathlib import Path
from typing import Protocol, TypeVar

import msgspec

from broker_runtime.engine.connector.records import Status
from broker_runtime.errors import RunError
from broker_runtime.system.files import PRIVATE, write_atomically

FORMAT_VERSION = 2  # 1 lacks some fields, and reads as it is; a Composer of that format would drop unfinished packets
MAGIC = b"COMPOSER"
STATUS = "status.json"
STOP = "stop"  # beside the status, this file asks the connector of a cluster to stop
_HEADER = struct.Struct("<8sII")

T = TypeVar("T", bound=msgspec.Struct)


class Backend(Protocol):
    """Holds records, which are durable and have one writer; and notes for people, which no result depends on."""

    def lock(self, wait: bool) -> bool:
        """Held until the process ends."""

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, data: bytes) -> None: ...

    def read_note(self, name: str) -> bytes | None: ...

    def write_note(self, name: str, data: bytes) -> None: ...

    def flush(self) -> None:
        """Wait until the latest notes can be read."""

    def shown(self, name: str) -> str: ...


class Folder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def lock(self, wait: bool) -> bool:
        descriptor = os.open(self._made("lock"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return False
        return True

    def read(self, name: str) -> bytes | None:
        return path.read_bytes() if (path := self._folder / name).exists() else None

    read_note = read

    def write(self, name: str, data: bytes) -> None:
        try:
            write_atomically(self._made(name), data, PRIVATE, durable=True)
        except OSError as error:
            raise RunError(f"Cannot store {self.shown(name)}: {error.strerror}.") from None

    def write_note(self, name: str, data: bytes) -> None:
        write_atomically(self._made(name), data)

    def flush(self) -> None:
        pass

    def shown(self, name: str) -> str:
        return str(self._folder / name)

    def _made(self, name: str) -> Path:
        (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        return path


class Store:
    def __init__(self, place: Path | Backend, within: str = "") -> None:
        if isinstance(place, Path):
            place.mkdir(parents=True, exist_ok=True)
        self.backend = Folder(place) if isinstance(place, Path) else place
        self._prefix = f"{within}/" if within else ""

    def load(self, kind: type[T]) -> T:
        """An empty record where none is stored."""
        name = kind.__name__.lower()
        if (data := self.backend.read(self._prefix + name)) is None:
            return kind()
        body, path = memoryview(data)[_HEADER.size :], self.backend.shown(self._prefix + name)
        magic, version, checksum = _HEADER.unpack_from(data) if body else (b"", 0, 0)
        if magic == MAGIC and version > FORMAT_VERSION:
            raise RunError(
                f"The {name} file {path} has format {version}, and this Composer reads up to {FORMAT_VERSION}. "
                "Upgrade Composer, or start with --fresh to discard it."
            )
        if magic != MAGIC or version < 1 or checksum != zlib.crc32(body):
            raise RunError(f"The {name} file {path} is damaged. Restore it, or start with --fresh to discard it.")
        return msgspec.msgpack.decode(body, type=kind)

    def save(self, record: msgspec.Struct) -> None:
        body = msgspec.msgpack.encode(record)
        header = _HEADER.pack(MAGIC, FORMAT_VERSION, zlib.crc32(body))
        self.backend.write(self._prefix + type(record).__name__.lower(), header + body)

    def show(self, status: Status) -> None:
        self.backend.write_note(STATUS, msgspec.json.encode(status))
