"""Finds the files that a path names, on this machine or a remote store, and opens them."""

import glob
import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import IO, Any

from broker_runtime.errors import RunError

MAX_RECORD = 32 << 20
MAX_EXPANSION = 800  # times the packed size; only runs of one byte pack better
ALWAYS_UNPACKED = 256 << 20
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class DataFile:
    name: str  # as the user knows it: within the folder or pattern that they gave
    version: str  # changes with the content
    open: Callable[[], IO[bytes]]

    @property
    def suffix(self) -> str:
        """Such as ".csv", also for "days.CSV.gz"."""
        path = PurePosixPath(self.name.lower())
        return (path.with_suffix("") if path.suffix in COMPRESSIONS else path).suffix

    @contextmanager
    def unpacked(self) -> Iterator[IO[bytes]]:
        compression = COMPRESSIONS.get(PurePosixPath(self.name.lower()).suffix)
        with self.open() as packed:
            if compression is None:
                yield packed
            else:
                with import_module(compression).open(packed) as stream:
                    yield io.BufferedReader(_Unpacked(self.name, packed, stream))


class _Unpacked(io.RawIOBase):
    def __init__(self, name: str, packed: IO[bytes], stream: IO[bytes]) -> None:
        self._name, self._packed, self._stream = name, packed, stream

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read(len(buffer))
        except RunError:
            raise
        except Exception as error:  # each compression has errors of its own
            raise RunError(f"{self._name} is damaged, or is not compressed as its name says ({error}).") from None
        refuse_bomb(self._name, self._packed.tell(), self._stream.tell())
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def refuse_bomb(name: str, packed: int, unpacked: int) -> None:
    if unpacked > max(ALWAYS_UNPACKED, packed * MAX_EXPANSION):
        raise RunError(
            f"{name} unpacks to over {MAX_EXPANSION} times its size, which is past the limit. "
            "If it is sound, unpack it first."
        )


def too_large(place: str, mend: str) -> RunError:
    return RunError(f"{place}: a record is larger than the limit of {MAX_RECORD >> 20} MB. {mend}")


def is_remote(path: str) -> bool:
    return re.match(r"[a-z][a-z0-9]+://", path) is not None


def is_hidden(name: str) -> bool:
    """Such as .DS_Store, __MACOSX/, Spark's _SUCCESS and _temporary/, and Excel's ~$ lock files."""
    return re.search(r"(^|/)(\.(?!\./)|~\$|__MACOSX/|_[^/]*/|_[^/.]*$)", name) is not None


def fixed_part(pattern: str) -> str:
    """The folder in which a pattern starts to search, with its closing slash."""
    return pattern[: pattern.rfind("/", 0, len(WILDCARD.split(pattern)[0])) + 1]


def of_kind(files: list[DataFile], suffixes: Sequence[str], folder: str) -> list[DataFile]:
    """A folder's files of one format. Those without a suffix count too, as Hadoop writes part-00000."""
    visible = [file for file in files if not is_hidden(file.name)]
    parts = [file for file in visible if re.search(r"(^|/)(part-[-\w]+|\d+_\d+)(\.gz|\.bz2)?$", file.name)]
    chosen = [file for file in visible if not suffixes or file.suffix in suffixes] or parts
    if not chosen:
        kind = f"{suffixes[0]} " if suffixes else ""
        raise RunError(f'The folder {folder} holds no {kind}files. For other names, give a pattern: "{folder}/*.dat".')
    return chosen


def local_files(path: str, suffixes: Sequence[str]) -> list[DataFile]:
    given = Path(path)
    if given.is_dir():
        return of_kind([_local(file, given) for file in sorted(_walk(given))], suffixes, given.name)
    if given.is_file():
        return [_local(given, given.parent)]
    # A folder above the pattern may have brackets in its own name.
    root = next((folder for folder in given.parents if folder.is_dir()), Path())
    pattern = str(given.relative_to(root))
    found = sorted(root / name for name in glob.glob(pattern, root_dir=root, recursive=True))  # noqa: PTH207
    files = [_local(file, root) for file in found if file.is_file()]
    files = [file for file in files if pattern.startswith((".", "_")) or not is_hidden(file.name)]
    if not files:
        problem = "No file matches" if WILDCARD.search(pattern) else "There is no file"
        raise RunError(f'{problem} {pattern}. Check the broker\'s "path".')
    return files


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise RunError(f"The folder {Path(error.filename).name} cannot be read: {error.strerror}.")

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        real = Path(parent).resolve()
        folders[:] = [] if real in seen else sorted(name for name in folders if not is_hidden(f"{name}/"))
        if real not in seen:
            yield from (file for name in names if (file := Path(parent, name)).is_file())
        seen.add(real)


def _local(file: Path, root: Path) -> DataFile:
    status = file.stat()
    name = os.fsencode(file.relative_to(root).as_posix()).decode(errors="backslashreplace")
    return DataFile(name, f"{status.st_size} {status.st_mtime_ns}", lambda: file.open("rb"))
