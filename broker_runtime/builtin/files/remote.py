"""Finds and opens files on S3 and HDFS."""

import errno
import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import IO, Any

from broker_runtime.builtin.files.files import (
    WILDCARD,
    DataFile,
    FileChanged,
    NoFiles,
    Wrapped,
    fixed_part,
    is_hidden,
    of_kind,
)
from broker_runtime.errors import RunError
from broker_runtime.system.stores import LIBRARIES, connect, store_explained, without_password

BLOCK = 4 << 20
_VERSION_KEYS = ("size", "ETag", "modificationTime")

Explained = Callable[[], AbstractContextManager[None]]


class RemoteFile(DataFile):
    __slots__ = ("_explained", "_info", "_key", "_store")

    def __init__(self, name: str, store: Any, key: str, info: dict[str, Any], explained: Explained) -> None:
        self.name, self._store, self._key, self._info, self._explained = name, store, key, info, explained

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
        with self.reading():
            stream = self._store.open(self._key, "rb", block_size=BLOCK)
            self._check(stream.details)
        return io.BufferedReader(_RemoteStream(stream, self))

    def check_unchanged(self) -> None:
        """S3 sees to that itself, as each request for a range names the ETag."""
        if "ETag" not in self._info:
            with self.reading():
                self._check(self._store.info(self._key))

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._explained():
            try:
                yield
            except OSError as error:
                if isinstance(error, FileNotFoundError) or error.errno == errno.EBUSY:  # s3fs's word for another ETag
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
        with self._file.reading():
            count = int(self._stream.readinto(buffer))
        self._unchecked += count
        if self._unchecked >= BLOCK or self._stream.tell() >= self._file.size:
            self._unchecked = 0
            self._file.check_unchanged()
        return count


def remote_files(url: str, storage: dict[str, Any], suffixes: tuple[str, ...]) -> list[DataFile]:
    if url.partition("://")[0] not in LIBRARIES:
        raise RunError(
            f'"path" cannot start with {url.partition("://")[0]}://. It may be local, s3://BUCKET/KEY or, for HDFS, '
            "webhdfs://HOST:9870/PATH. The http broker fetches from the web."
        )
    explained, shown = partial(store_explained, url, storage, "read"), without_password(url)
    with explained():
        store, path = connect(url, storage)
        is_pattern = WILDCARD.search(path) is not None
        root, found = (fixed_part(path), store.glob(path, detail=True)) if is_pattern else _under(store, path, shown)
    keys = [key for key in sorted(found) if found[key]["type"] == "file" and not key.endswith("/")]
    files: list[DataFile] = [RemoteFile(key.removeprefix(root), store, key, found[key], explained) for key in keys]
    if keys == [path]:
        return files
    files = [file for file in files if not is_hidden(file.name)]
    if not is_pattern:
        return of_kind(files, suffixes, shown.rstrip("/"))
    if not files:
        raise NoFiles(f'No file matches {shown}. Check the broker\'s "path".')
    return files


def _under(store: Any, path: str, shown: str) -> tuple[str, dict[str, Any]]:
    """The folder that names start from, and what is there."""
    try:
        info = store.info(path)
    except FileNotFoundError:
        # In a bucket, a folder is there only while it holds something. A bucket that is missing is a mistake.
        problem = NoFiles if store.exists(path.partition("/")[0] or "/") else RunError
        raise problem(f'There is no file {shown}. Check the broker\'s "path".') from None
    if info["type"] == "directory":
        return path.rstrip("/") + "/", store.find(path, detail=True)
    return fixed_part(path), {path: info}


def _version_of(info: dict[str, Any]) -> str:
    return " ".join(str(info.get(name)) for name in _VERSION_KEYS)
