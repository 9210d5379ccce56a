"""Writing a file so that a reader, or a crash, finds the old content or the new, and never a part."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PRIVATE = 0o600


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
