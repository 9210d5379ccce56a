"""Finds and opens files on this machine."""

import fcntl
import functools
import glob
import io
import os
import signal
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import IO, Any

from broker_runtime.builtin.files.files import (
    SMALL,
    WILDCARD,
    DataFile,
    FileChanged,
    NoFiles,
    is_hidden,
    of_kind,
)
from broker_runtime.errors import RunError
from broker_runtime.system.streams import Wrapped

_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb")


class LocalFile(DataFile):
    """It is looked at only once its version is asked for, which checking a solution does for few files."""

    __slots__ = ("path", "_version", "_size", "_modified")  # noqa: RUF023

    def __init__(self, name: str, path: str) -> None:
        self.name = name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")
        self.path = path
        self._version = ""

    @property
    def version(self) -> str:
        return self._version or self._look()._version

    @property
    def size(self) -> int:
        return self._size if self._version else self._look()._size

    @property
    def modified(self) -> float:
        return self._modified if self._version else self._look()._modified

    def open(self) -> IO[bytes]:
        """A file that is renamed or replaced once it is open is still read whole. One written in place raises."""
        if 0 < self.size <= SMALL:
            return io.BytesIO(self.content())
        return io.BufferedReader(_Unchanging(self.name, self.version, io.FileIO(self._descriptor())))

    def content(self) -> bytes:
        if not 0 < (size := self.size) <= SMALL:
            return super().content()
        descriptor = self._descriptor()
        try:
            content = os.read(descriptor, size + 1)
            if len(content) != size:  # a read may be short, and not every file system states true sizes
                content += io.FileIO(descriptor, closefd=False).readall()
            if _version_of(os.fstat(descriptor)) != self._version:
                raise FileChanged(self.name)
            return content
        finally:
            os.close(descriptor)

    def is_plain(self) -> bool:
        try:
            return stat.S_ISREG(self._note_status().st_mode)
        except OSError:
            return False

    def has_writer(self) -> bool:
        """Linux grants a lease only on a file that nobody has open for writing. It tells the owner, or root."""
        with suppress(OSError, AttributeError), io.FileIO(self.path) as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # a writer who comes now would end us with SIGIO
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return not _is_on_network(os.fstat(file.fileno()).st_dev)
        return False

    def _descriptor(self) -> int:
        try:
            return os.open(self.path, os.O_RDONLY)
        except FileNotFoundError:
            raise FileChanged(self.name) from None

    def _look(self) -> "LocalFile":
        try:
            self._note_status()
        except FileNotFoundError:
            self._version, self._size, self._modified = "gone", 0, float("inf")
        return self

    def _note_status(self) -> os.stat_result:
        status = os.stat(self.path)  # noqa: PTH116 (a Path costs more than the call)
        self._version, self._size, self._modified = _version_of(status), status.st_size, status.st_mtime
        return status


class _Unchanging(Wrapped):
    def __init__(self, name: str, version: str, file: io.FileIO) -> None:
        self._name, self._version, self._stream = name, version, file

    def readinto(self, buffer: Any) -> int:
        count: int = self._stream.readinto(buffer)
        if _version_of(os.fstat(self._stream.fileno())) != self._version:
            raise FileChanged(self._name)
        return count


def local_files(path: str, suffixes: tuple[str, ...], most: int | None = None) -> list[DataFile]:
    """With `most`, only the first files."""
    given = Path(path)
    if given.is_dir():
        return of_kind(_walk(path, "", set()), suffixes, given.name, most)
    if given.is_file():
        return [LocalFile(given.name, path)]
    # A folder above the pattern may have brackets in its own name.
    root = next((folder for folder in given.parents if folder.is_dir()), Path())
    pattern = str(given.relative_to(root))
    names = glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207
    names = [name for name in names if pattern.startswith((".", "_")) or not is_hidden(name)]
    names.sort(key=lambda name: name.split("/"))
    matches = (LocalFile(name, f"{root}/{name}") for name in names)
    files: list[DataFile] = list(islice(filter(LocalFile.is_plain, matches), most))
    if not files:
        problem = "No file matches" if WILDCARD.search(pattern) else "There is no file"
        raise NoFiles(f'{problem} {pattern}. Check the broker\'s "path".')
    return files


def _walk(folder: str, within: str, seen: set[str]) -> Iterator[DataFile]:
    """The visible files, in the order of their names. Links are followed, to each folder once."""
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    try:
        entries = sorted(os.scandir(folder), key=attrgetter("name"))
    except OSError as error:
        raise RunError(f"The folder {Path(folder).name} cannot be read: {error.strerror}.") from None
    for entry in entries:
        name = entry.name
        if entry.is_symlink() and not Path(entry).exists():
            continue
        if entry.is_dir():
            yield from () if is_hidden(f"{name}/") else _walk(entry.path, f"{within}{name}/", seen)
        elif entry.is_file() and not (name[0] in "._~" and is_hidden(name)):
            yield LocalFile(within + name, entry.path)


def _version_of(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns}"


@functools.cache
def _is_on_network(device: int) -> bool:
    """Such a file system refuses leases for reasons of its own."""
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    return any(line.partition(" - ")[2].startswith(_NETWORK_FILE_SYSTEMS) for line in mounts if f" {number} " in line)
