"""Whole files. They are written so that a reader, or a crash, finds the old content or the new, and never a part."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

PRIVATE = 0o600

T = TypeVar("T")


@contextmanager
def replacing(path: Path, mode: int = 0o666, durable: bool = False) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` unless the block raises.

    A durable file outlasts a power cut. It has one writer at a time, who takes over the draft that a crash has left.
    """
    draft = path.with_name(f".{path.name}.tmp" if durable else f".{path.name}.{os.getpid()}.tmp")
    try:
        draft.touch(mode)
        yield draft
        if durable:
            sync(draft)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    if durable:
        sync(path.parent)


def write_atomically(path: Path, data: bytes, mode: int = 0o666, durable: bool = False) -> None:
    with replacing(path, mode, durable) as draft:
        draft.write_bytes(data)


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_record(path: Path, kind: type[T]) -> T | None:
    """A JSON file that can be made again, so that a damaged one counts as none."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def file_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
