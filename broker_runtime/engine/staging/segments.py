"""Staged output as a chain of files, with a journal of how much of it is published."""

from typing import IO, Any

import msgspec

from broker_runtime.engine.staging.area import JOURNAL, Area, write_all
from broker_runtime.errors import RunError

FORMAT_VERSION = 1


class SegmentJournal(msgspec.Struct, frozen=True):
    version: int = FORMAT_VERSION
    published: int = 0
    appending: tuple[int, int] | None = None  # the inode and the offset at which the next segment is going in


class Segments:
    """Positions count all the bytes that the run has written. A segment is named by the position of its first byte."""

    def __init__(self, area: Area) -> None:
        self.area = area
        self.journal = SegmentJournal()
        self.length = 0
        self._has_journal = False
        self._open_segment: IO[bytes] | None = None

    def recover(self, receipt: Any) -> None:
        self.read_journal()
        if not self._has_journal and receipt and self.area.published:
            self.note(
                SegmentJournal(published=receipt["length"])
            )  # the folder was cleared out, and nothing is owed to it
        self.length = max(receipt["length"] if receipt else 0, self.journal.published)
        starts = [int(part) for part in self.area.part_names() if part.isdigit()]
        self.area.remove(start for start in starts if not self.journal.published <= start < self.length)
        self.pending(self.length)

    def read_journal(self) -> None:
        if not (stored := self.area.load(JOURNAL)):
            return
        shown = self.area.shown(self.area.hidden_name(JOURNAL))
        try:
            journal = msgspec.json.decode(stored, type=SegmentJournal)
        except msgspec.DecodeError:
            raise RunError(f"{shown} is damaged. Start again with --fresh.") from None
        if journal.version > FORMAT_VERSION:
            raise RunError(f"{shown} was written by a newer Composer. Upgrade, or use --fresh.")
        self.note(journal)

    def write(self, data: bytes) -> None:
        if not data:
            return
        if not self._has_journal:
            self.note(self.journal)
        if self._open_segment is None:
            self._open_segment = self.area.create(self.length)
        write_all(self._open_segment, data)
        self.length += len(data)

    def stage(self) -> dict[str, Any]:
        if self._open_segment:
            self.area.seal(self._open_segment)
            self._open_segment = None
            self.area.sync()
        return {"length": self.length}

    def pending(self, end: int) -> list[int]:
        """The segments between what is published and `end`."""
        starts, position = [], self.journal.published
        while position < end:
            if not (size := self.area.size(position)):
                raise self.area.lost(position)
            starts.append(position)
            position += size
        return starts

    def done(self, starts: list[int], end: int) -> None:
        self.note(SegmentJournal(published=end))
        self.area.remove(starts)

    def note(self, journal: SegmentJournal) -> None:
        self.area.note(JOURNAL, msgspec.json.encode(journal))
        self.journal, self._has_journal = journal, True

    def staged_at(self) -> str:
        first = self.area.hidden_name(self.journal.published)
        return self.area.shown(first) if self.journal.published < self.length else ""

    def close(self) -> None:
        if self._open_segment:
            self.area.drop(self._open_segment)
        self.area.release()
        self._open_segment = None
