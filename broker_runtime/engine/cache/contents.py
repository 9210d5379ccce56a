"""The digest of a file's content, which is read again only once the file has been written to."""

import glob
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from broker_runtime.engine.cache.store import Store

_SECOND = 10**9
_NOT_CONTENT = (".composer", ".git", "__pycache__")


class Contents:
    def __init__(self, store: Store) -> None:
        self._store = store

    def digest(self, path: str) -> bytes:
        """Of a file, a folder or a pattern, wherever it lies."""
        if os.path.isfile(path):  # noqa: PTH113 (a Path costs more than the call)
            return self._of_file(path)
        digest = hashlib.sha256()
        for name, file in sorted(_files_at(Path(path))):
            digest.update(os.fsencode(name) + b"\0" + self._of_file(str(file)))
        return digest.digest()

    def _of_file(self, path: str) -> bytes:
        try:
            status = os.stat(path)  # noqa: PTH116
            return self._store.file_digest(_stamp(status)) or self._read(path)
        except OSError as error:  # the brick meets the same
            return str(error.errno).encode()

    def _read(self, path: str) -> bytes:
        with Path(path).open("rb") as file:
            began, before = time.time_ns(), os.fstat(file.fileno())
            digest = hashlib.file_digest(file, "sha256").digest()
            is_unchanged = _stamp(os.fstat(file.fileno())) == _stamp(before)
        # A write within the same tick of the file system's clock would leave the stamp as it is.
        tick = _SECOND // 50 if before.st_ctime_ns % _SECOND else 2 * _SECOND
        if is_unchanged and abs(began - before.st_ctime_ns) > tick:
            self._store.note_file(_stamp(before), digest)
        return digest


def _stamp(status: os.stat_result) -> str:
    """No program can put the time of the last change back, as `cp -p` and rsync do with that of the last write."""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _files_at(path: Path) -> Iterator[tuple[str, Path]]:
    root = next(folder for folder in (path, *path.parents) if folder.is_dir())
    if root != path:
        names = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
        yield from ((name, root / name) for name in names if (root / name).is_file())
        return
    seen = set()
    for folder, inner, names in os.walk(root, followlinks=True):
        seen.add(Path(folder).resolve())
        inner[:] = [it for it in sorted(inner) if it not in _NOT_CONTENT and Path(folder, it).resolve() not in seen]
        files = (Path(folder, name) for name in names)
        yield from ((str(file.relative_to(root)), file) for file in files if file.is_file())
