"""A file that a broker reads, wherever it lies."""

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from broker_runtime.errors import RunError
from broker_runtime.system.compression import decompressed, split_suffixes
from broker_runtime.system.streams import Wrapped

MAX_RECORD = 32 << 20
MAX_EXPANSION = 800  # times the packed size; only runs of one byte pack better
ALWAYS_UNPACKED = 256 << 20
SMALL = 120_000  # bytes that are read at one go; less than a block of text
WILDCARD = re.compile(r"[*?\[]")
_HIDDEN = re.compile(r"(^|/)(\.(?!\./)|~\$|__MACOSX/|_[^/]*/|_[^/.]*$)")
_HADOOP_PART = re.compile(r"(^|/)(part-[-\w]+|\d+_\d+)(\.gz|\.bz2)?$")


class NoFiles(RunError):
    """The path names nothing to read, as yet."""


class FileChanged(RunError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} changed while it was being read. Run again once it is complete. "
            "A writer avoids this by writing under another name, and then renaming."
        )


class DataFile(ABC):
    __slots__ = ("name",)

    name: str  # as the user knows it: within the folder or pattern that they gave

    @property
    @abstractmethod
    def version(self) -> str:
        """Changes with the content."""

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def open(self) -> IO[bytes]:
        """It gives the content of `version`, or raises FileChanged."""

    @property
    def modified(self) -> float:
        """When it was last written to, in seconds since 1970; infinity where that is not known."""
        return 0

    def has_writer(self) -> bool:
        return False

    def content(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    @property
    def suffix(self) -> str:
        """Such as ".csv", also for "days.CSV.gz"."""
        return split_suffixes(self.name)[0]

    @property
    def compression(self) -> str:
        return split_suffixes(self.name)[1]

    @contextmanager
    def unpacked(self) -> Iterator[IO[bytes]]:
        with self.open() as packed:
            if compression := self.compression:
                with decompressed(packed, compression) as stream:
                    yield io.BufferedReader(_Unpacked(self.name, packed, stream))
            else:
                yield packed


class MemoryFile(DataFile):
    version = ""

    def __init__(self, name: str, content: bytes) -> None:
        self.name, self._content = name, content

    @property
    def size(self) -> int:
        return len(self._content)

    def open(self) -> IO[bytes]:
        return io.BytesIO(self._content)


@contextmanager
def failure_explained(file: DataFile) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"{file.name} cannot be read: {error.strerror or error}.") from None


class _Unpacked(Wrapped):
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


def refuse_bomb(name: str, packed: int, unpacked: int) -> None:
    if unpacked > max(ALWAYS_UNPACKED, packed * MAX_EXPANSION):
        raise RunError(
            f"{name} unpacks to over {MAX_EXPANSION} times its size, which is past the limit. "
            "If it is sound, unpack it first."
        )


def too_large(place: str, mend: str) -> RunError:
    return RunError(f"{place}: a record is larger than the limit of {MAX_RECORD >> 20} MB. {mend}")


def is_hidden(name: str) -> bool:
    """Such as .DS_Store, __MACOSX/, Spark's _SUCCESS and _temporary/, and Excel's ~$ lock files."""
    return _HIDDEN.search(name) is not None


def fixed_part(pattern: str) -> str:
    """The folder in which a pattern starts to search, with its closing slash."""
    return pattern[: pattern.rfind("/", 0, len(WILDCARD.split(pattern)[0])) + 1]


def of_kind(
    files: Iterable[DataFile], suffixes: tuple[str, ...], folder: str, most: int | None = None
) -> list[DataFile]:
    """A folder's files of one format. Those without a suffix count too, as Hadoop writes part-00000."""
    chosen: list[DataFile] = []
    others: list[DataFile] = []
    for file in files:
        fits = not suffixes or file.name.endswith(suffixes) or file.suffix in suffixes
        (chosen if fits else others).append(file)
        if len(chosen) == most:
            break
    chosen = chosen or [file for file in others if _HADOOP_PART.search(file.name)]
    if not chosen:
        kind = f"{suffixes[0]} " if suffixes else ""
        raise NoFiles(f'The folder {folder} holds no {kind}files. For other names, give a pattern: "{folder}/*.dat".')
    return chosen
