"""Staged output as a chain of files, with a journal of how much of it is published."""

import os
from collections.abc import Iterator
from io import FileIO
from pathlib import Path
from typing import Any

import msgspec

from broker_runtime.engine.staging.files import StagingArea, write_all
from broker_runtime.errors import RunError

JOURNAL = "journal"
JOURNAL_SIZE = 128  # within one sector, so it is rewritten whole or not at all, and needs no room on a full disk
FORMAT_VERSION = 1


class Journal(msgspec.Struct, frozen=True):
    version: int = FORMAT_VERSION
    published: int = 0
    appending: tuple[int, int] | None = None  # the inode and the offset at which the next segment is going in


class Segments:
    """Positions count all the bytes that the run has written. A segment is named by the position of its first byte."""

    def __init__(self, area: StagingArea) -> None:
        self.area = area
        self.journal = Journal()
        self.length = 0
        self._journal_file: FileIO | None = None
        self._open_segment: FileIO | None = None

    def recover(self, receipt: Any) -> None:
        self.area.prepare()
        if self.area.path(JOURNAL).exists():
            self._read_journal()
        elif receipt and self.area.published:
            self.note(Journal(published=receipt["length"]))  # the folder was cleared out, and nothing is owed to it
        self.length = max(receipt["length"] if receipt else 0, self.journal.published)
        for part, path in self.area.parts().items():
            if part.isdigit() and not self.journal.published <= int(part) < self.length:
                path.unlink()
        list(self.pending(self.length))

    def write(self, data: bytes) -> None:
        if not data:
            return
        if self._journal_file is None:
            self.note(self.journal)
        if self._open_segment is None:
            self._open_segment = self.area.open(self.length)
        write_all(self._open_segment, data)
        self.length += len(data)

    def stage(self) -> dict[str, Any]:
        if self._open_segment:
            os.fsync(self._open_segment.fileno())
            self._open_segment.close()
            self._open_segment = None
            self.area.sync()
        return {"length": self.length}

    def pending(self, end: int) -> Iterator[Path]:
        """The segments between what is published and `end`."""
        position = self.journal.published
        while position < end:
            path = self.area.path(position)
            size = path.stat().st_size if path.exists() else 0
            if not size:
                raise self.area.lost(path)
            yield path
            position += size

    def done(self, segment: Path) -> None:
        self.note(Journal(published=self.journal.published + segment.stat().st_size))
        segment.unlink()

    def note(self, journal: Journal) -> None:
        self._journal_file = self._journal_file or self.area.open(JOURNAL)
        self._journal_file.seek(0)
        write_all(self._journal_file, msgspec.json.encode(journal).ljust(JOURNAL_SIZE))
        os.fsync(self._journal_file.fileno())
        self.journal = journal

    def staged_at(self) -> str:
        return str(self.area.path(self.journal.published)) if self.journal.published < self.length else ""

    def close(self) -> None:
        for file in filter(None, (self._open_segment, self._journal_file)):
            file.close()
        self._open_segment = self._journal_file = None

    def _read_journal(self) -> None:
        self._journal_file = self.area.open(JOURNAL)
        try:
            self.journal = msgspec.json.decode(self._journal_file.readall() or b"{}", type=Journal)
        except msgspec.DecodeError:
            raise RunError(f"{self.area.path(JOURNAL)} is damaged. Start again with --fresh.") from None
        if self.journal.version > FORMAT_VERSION:
            raise RunError(f"{self.area.path(JOURNAL)} was written by a newer Composer. Upgrade, or use --fresh.")
