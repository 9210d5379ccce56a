"""Files on S3 and HDFS, through fsspec."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

from broker_runtime.builtin.files.files import DataFile, fixed_part, is_hidden, of_kind
from broker_runtime.errors import RunError

LIBRARIES = {"s3": ["s3fs>=2024.2"], "webhdfs": ["fsspec>=2024.2", "requests>=2.31"]}
BLOCK = 4 << 20
_VERSION_KEYS = ("size", "ETag", "modificationTime")


def remote_requirements(path: str, storage: dict[str, Any]) -> list[str]:
    """Where a variable hides the kind of path, having `storage` says that it is remote."""
    named = [name for scheme, names in LIBRARIES.items() if f"{scheme}://" in path for name in names]
    return named or [name for names in LIBRARIES.values() for name in names if storage]


def remote_files(url: str, storage: dict[str, Any], suffixes: Sequence[str]) -> list[DataFile]:
    if url.partition("://")[0] not in LIBRARIES:
        raise RunError(
            f'"path" cannot start with {url.partition("://")[0]}://. It may be local, s3://BUCKET/KEY or, for HDFS, '
            "webhdfs://HOST:9870/PATH. The http broker fetches from the web."
        )
    # Without credentials, AWS's library would ask the machine's metadata service for some. That takes a yes.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    explained = partial(_explained, url, storage)
    with explained():
        from fsspec.core import url_to_fs

        store, path = url_to_fs(url, **storage, skip_instance_cache=True, use_listings_cache=False)
        is_pattern = re.search(r"[*?\[]", path) is not None
        is_folder = not is_pattern and (info := store.info(path))["type"] == "directory"
        root = path.rstrip("/") + "/" if is_folder else fixed_part(path)
        found = (
            store.glob(path, detail=True)
            if is_pattern
            else store.find(path, detail=True)
            if is_folder
            else {path: info}
        )

    def data_file(key: str) -> DataFile:
        version = " ".join(str(found[key].get(name)) for name in _VERSION_KEYS)
        return DataFile(key.removeprefix(root), version, partial(_open, store, key, explained))

    files = [data_file(key) for key in sorted(found) if found[key]["type"] == "file" and not key.endswith("/")]
    if is_folder:
        return of_kind(files, suffixes, _without_password(url).rstrip("/"))
    if not (files := [file for file in files if not (is_pattern and is_hidden(file.name))]):
        raise RunError(f'No file matches {_without_password(url)}. Check the broker\'s "path".')
    return files


def _open(store: Any, key: str, explained: Any) -> IO[bytes]:
    with explained():
        return io.BufferedReader(_RemoteStream(store.open(key, "rb", block_size=BLOCK), explained))


class _RemoteStream(io.RawIOBase):
    def __init__(self, stream: Any, explained: Any) -> None:
        self._stream, self._explained = stream, explained

    def readinto(self, buffer: Any) -> int:
        with self._explained():
            return int(self._stream.readinto(buffer))

    def seek(self, offset: int, whence: int = 0) -> int:
        return int(self._stream.seek(offset, whence))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._stream.close()
        super().close()


@contextmanager
def _explained(url: str, storage: dict[str, Any]) -> Iterator[None]:
    """Each store's library has errors of its own, and some quote the request with its secrets."""
    shown = _without_password(url)
    try:
        yield
    except FileNotFoundError:
        raise RunError(f'There is no file {shown}. Check the broker\'s "path".') from None
    except ImportError as error:
        raise RunError(
            f'Reading {shown} needs {error.name or "s3fs"}. Start "path" with its scheme, not a variable.'
        ) from None
    except Exception as error:
        cause = _without_password(re.sub(r"\?\S+", "", str(error) or type(error).__name__))
        for name, value in storage.items():
            if value and re.search("secret|token|password", name):
                cause = cause.replace(str(value), "***")
        raise RunError(f'{shown} cannot be read: {cause.rstrip(".")}. Check "path" and "storage".') from None


def _without_password(text: str) -> str:
    return re.sub(r"(://[^/:@\s]*):\S*@", r"\1:***@", text)
