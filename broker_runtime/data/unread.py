"""A large file's content that travels as a reference, to bricks whose cache may spare them reading it."""

import os
from pathlib import Path
from typing import Any

from broker_runtime.errors import RunError

LARGE = 120_000  # bytes
MARK = b"\xffunread file\0"


def reference(path: str, size: int) -> bytes:
    return b"%b%d %b" % (MARK, size, os.fsencode(path))


def path_of(content: bytes) -> str:
    return os.fsdecode(content.partition(b"\0")[2].partition(b" ")[2])


def filled_in(value: Any) -> Any:
    """With what each reference stands for."""
    if isinstance(value, dict):
        return {key: filled_in(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(filled_in, value))
    return _read(value) if isinstance(value, bytes) and value.startswith(MARK) else value


def _read(content: bytes) -> bytes:
    path, size = Path(path_of(content)), int(content.removeprefix(MARK).partition(b" ")[0])
    try:
        with path.open("rb") as file:
            before, found = os.fstat(file.fileno()), file.read(size + 1)
            if len(found) == size and os.fstat(file.fileno()).st_mtime_ns == before.st_mtime_ns:
                return found
    except OSError as error:
        raise RunError(f"{path.name} cannot be read: {error.strerror}.") from None
    raise RunError(f"{path.name} changed while it was being read. Run again once it is complete.")
