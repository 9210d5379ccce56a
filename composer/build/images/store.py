"""The image cache: blobs by their digest, and notes of what was made from what.

Every write ends in a rename, so that builds may share the cache and be interrupted.
"""

import fcntl
import functools
import hashlib
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from broker_runtime.system.files import write_atomically
from composer.folders import cache_folder

T = TypeVar("T")

FORMAT_VERSION = 2  # part of every key: raise it when the same inputs give other layers
CHUNK = 1 << 20


class Blob(msgspec.Struct, frozen=True):
    digest: str
    size: int

    @property
    def path(self) -> Path:
        return folder("blobs") / self.digest.removeprefix("sha256:")

    def chunks(self) -> Iterable[bytes]:
        return read_chunks(self.path)


class _Note(msgspec.Struct):
    value: msgspec.Raw
    blobs: list[str]


def folder(name: str) -> Path:
    return _folder(os.environ.get("COMPOSER_CACHE"), name)


@functools.cache
def _folder(_root: str | None, name: str) -> Path:
    return cache_folder("images", name)


def digest_of(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def short(digest: str) -> str:
    return digest.removeprefix("sha256:")[:12]


def key_of(*inputs: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(inputs, order="sorted")).hexdigest()


def read_chunks(path: Path) -> Iterable[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(CHUNK), b"")


def write_blob(chunks: Iterable[bytes]) -> Blob:
    digest, draft = hashlib.sha256(), folder("drafts") / os.urandom(8).hex()  # its content will name it
    try:
        with draft.open("wb", buffering=CHUNK) as file:
            for chunk in chunks:
                digest.update(chunk)
                file.write(chunk)
            blob = Blob("sha256:" + digest.hexdigest(), file.tell())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(blob.path)
    finally:
        draft.unlink(missing_ok=True)
    return blob


def remember(inputs: tuple[Any, ...], kind: type[T], make: Callable[[], T]) -> T:
    """What `make` gave for these inputs before, while its blobs are still here. Each thing is made once."""
    key = key_of(FORMAT_VERSION, *inputs)
    path = folder("notes") / key
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return _recall(path, kind)
    with (folder("drafts") / f"{key}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another thread or build may be making it
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return _recall(path, kind)
        value = make()
        text = msgspec.json.encode(value)
        named = {found.decode() for found in re.findall(rb"sha256:([0-9a-f]{64})", text)}
        blobs = [name for name in named if (folder("blobs") / name).exists()]
        write_atomically(path, msgspec.json.encode(_Note(msgspec.Raw(text), blobs)))
        return value


def _recall(path: Path, kind: type[T]) -> T:
    note = msgspec.json.decode(path.read_bytes(), type=_Note)
    # Pruning goes by these times, and a blob that was pruned raises here.
    for used in (path, *(folder("blobs") / name for name in note.blobs)):
        os.utime(used)
    return msgspec.json.decode(note.value, type=kind)
