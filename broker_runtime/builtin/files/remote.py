"""Finds and opens files on S3 and HDFS."""

import io
from collections.abc import Callable
from typing import IO, Any

from broker_runtime.builtin.files.files import (
    WILDCARD,
    DataFile,
    FileChanged,
    NoFiles,
    fixed_part,
    is_hidden,
    of_kind,
)
from broker_runtime.builtin.net.stores import RemoteStore
from broker_runtime.errors import RunError
from broker_runtime.system.streams import Wrapped

BLOCK = 4 << 20
_VERSION_KEYS = ("size", "ETag", "modificationTime")


class RemoteFile(DataFile):
    __slots__ = ("_info", "_key", "_store")

    def __init__(self, name: str, store: RemoteStore, key: str, info: dict[str, Any]) -> None:
        self.name, self._store, self._key, self._info = name, store, key, info

    @property
    def version(self) -> str:
        return _version_of(self._info)

    @property
    def size(self) -> int:
        return int(self._info["size"])

    @property
    def modified(self) -> float:
        """An object appears whole. HDFS notes the time only when a file is closed."""
        return 0 if "ETag" in self._info else float("inf")

    def open(self) -> IO[bytes]:
        stream = self.ask(self._store.files.open, self._key, "rb", block_size=BLOCK)
        self._check(stream.details)
        return io.BufferedReader(_RemoteStream(stream, self))

    def check_unchanged(self) -> None:
        """S3 sees to that itself, as each request for a range names the ETag."""
        if "ETag" not in self._info:
            self._check(self.ask(self._store.files.info, self._key))

    def ask(self, request: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        with self._store.explained():
            try:
                return self._store.ask(request, *arguments, **keywords)
            except OSError as error:
                if isinstance(error, FileNotFoundError) or type(error).__name__ == "FileExpired":
                    raise FileChanged(self.name) from None
                raise

    def _check(self, info: dict[str, Any]) -> None:
        if _version_of(info).replace('"', "") != self.version.replace('"', ""):
            raise FileChanged(self.name)


class _RemoteStream(Wrapped):
    def __init__(self, stream: Any, file: RemoteFile) -> None:
        self._stream, self._file = stream, file
        self._unchecked = 0

    def readinto(self, buffer: Any) -> int:
        count = int(self._file.ask(self._stream.readinto, buffer))
        self._unchecked += count
        if self._unchecked >= BLOCK or self._stream.tell() >= self._file.size:
            self._unchecked = 0
            self._file.check_unchanged()
        return count


def remote_files(store: RemoteStore, suffixes: tuple[str, ...]) -> list[DataFile]:
    path, shown = store.path, store.shown
    is_pattern = WILDCARD.search(path) is not None
    with store.explained():
        root, found = (
            (fixed_part(path), store.ask(store.files.glob, path, detail=True)) if is_pattern else _under(store)
        )
    keys = [key for key in sorted(found) if found[key]["type"] == "file" and not key.endswith("/")]
    files: list[DataFile] = [RemoteFile(key.removeprefix(root), store, key, found[key]) for key in keys]
    if keys == [path]:
        return files
    files = [file for file in files if not is_hidden(file.name)]
    if not is_pattern:
        return of_kind(files, suffixes, shown.rstrip("/"))
    if not files:
        raise NoFiles(f'No file matches {shown}. Check the broker\'s "path".')
    return files


def _under(store: RemoteStore) -> tuple[str, dict[str, Any]]:
    """The folder that names start from, and what is there."""
    path = store.path
    try:
        info = store.ask(store.files.info, path)
    except FileNotFoundError:
        # In a bucket, a folder is there only while it holds something. A bucket that is missing is a mistake.
        problem = NoFiles if store.ask(store.files.exists, path.partition("/")[0] or "/") else RunError
        raise problem(f'There is no file {store.shown}. Check the broker\'s "path".') from None
    if info["type"] == "directory":
        return path.rstrip("/") + "/", store.ask(store.files.find, path, detail=True)
    return fixed_part(path), {path: info}


def _version_of(info: dict[str, Any]) -> str:
    return " ".join(str(info.get(name)) for name in _VERSION_KEYS)
