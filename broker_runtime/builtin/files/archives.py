"""The members of zip archives, read in place."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import IO, Any

from broker_runtime.builtin.files.files import DataFile, is_hidden, refuse_bomb
from broker_runtime.errors import RunError
from broker_runtime.system.streams import Wrapped

MAX_MEMBERS = 1_000_000
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)


class Member(DataFile):
    __slots__ = ("_archive", "_archives", "_entry", "_version")

    def __init__(self, name: str, archive: DataFile, entry: zipfile.ZipInfo, archives: "Archives") -> None:
        self.name, self._archive, self._entry, self._archives = f"{archive.name}/{name}", archive, entry, archives
        self._version = f"{entry.file_size} {entry.CRC}" if archives.by_content else archive.version

    @property
    def version(self) -> str:
        return self._version

    @property
    def size(self) -> int:
        return self._entry.file_size

    def open(self) -> IO[bytes]:
        with _damage_explained(self.name):
            return io.BufferedReader(_MemberStream(self.name, self._archives.open(self._archive, self._entry)))


class _MemberStream(Wrapped):
    def __init__(self, name: str, stream: Any) -> None:
        self._name, self._stream = name, stream

    def readinto(self, buffer: Any) -> int:
        with _damage_explained(self._name):
            return int(self._stream.readinto(buffer))

    def seek(self, offset: int, whence: int = 0) -> int:
        with _damage_explained(self._name):
            return int(self._stream.seek(offset, whence))


class Archives:
    """Keeps one archive open at a time, as opening one reads its whole list of members."""

    def __init__(self, by_content: bool) -> None:
        self.by_content = by_content  # a member's version stays the same when others are added to its archive
        self._current: tuple[DataFile, IO[bytes], zipfile.ZipFile] | None = None

    def members(self, archive: DataFile) -> dict[str, DataFile]:
        entries = self._opened(archive).infolist()
        if any(entry.filename == "xl/workbook.xml" for entry in entries):
            raise RunError(f"{archive.name} is an Excel workbook. Use the xlsx broker.")
        if len(entries) > MAX_MEMBERS:
            raise RunError(f"{archive.name} has more than the limit of {MAX_MEMBERS:,} members. Split it.")
        # Members may overlap, so their own packed sizes can add up to more than the archive's.
        packed = min(sum(entry.compress_size for entry in entries), self._opened(archive).start_dir)
        refuse_bomb(archive.name, packed, sum(entry.file_size for entry in entries))
        members: dict[str, DataFile] = {}
        for entry in sorted(entries, key=lambda entry: entry.filename):
            name = entry.filename.replace("\\", "/").removeprefix("./")
            if name in members:
                raise RunError(f"{archive.name} has two members named {name}. Pack it again with one.")
            if not name.endswith("/") and not is_hidden(name):
                members[name] = Member(name, archive, entry, self)
        return members

    def close(self) -> None:
        if self._current:
            self._current[2].close()
            self._current[1].close()
            self._current = None

    def _opened(self, archive: DataFile) -> zipfile.ZipFile:
        if not self._current or self._current[0] is not archive:
            self.close()
            stream = archive.open()
            try:
                self._current = archive, stream, zipfile.ZipFile(stream)
            except (*DAMAGE, ValueError):
                stream.close()
                raise RunError(f"{archive.name} is not a zip archive, or was cut short.") from None
        return self._current[2]

    def open(self, archive: DataFile, entry: zipfile.ZipInfo) -> IO[bytes]:
        name = f"{archive.name}/{entry.filename}"
        if entry.flag_bits & 1:
            raise RunError(f"{name} is encrypted. Pack it again without a password.")
        # Python unpacks the other methods without a bound on memory.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise RunError(f"{name} is packed by an unusual method. Pack it again with deflate, zip's default.")
        return self._opened(archive).open(entry)


def is_chosen(name: str, pattern: str) -> bool:
    """`*` crosses folders, and a bare name is found in any folder."""
    patterns = (pattern, f"*/{pattern}", pattern.replace("**/", ""), f"{pattern.rstrip('/')}/*")
    return name == pattern or any(fnmatchcase(name.lower(), each.lower()) for each in patterns)


@contextmanager
def _damage_explained(name: str) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise RunError(f"{name} is damaged ({error}). Fetch or pack the archive again.") from None
