"""An endless run's file: each checkpoint's segment is appended to it exactly once."""

import fcntl
import logging
import os
from collections.abc import Iterator
from io import FileIO
from pathlib import Path
from typing import Any

from broker_runtime.engine.staging.area import write_all
from broker_runtime.engine.staging.files import StagingArea, blocks
from broker_runtime.engine.staging.segments import SegmentJournal, Segments
from broker_runtime.system.compression import compressed


class AppendingFile:
    """The journal says where a segment is going before any of it is there, so an interrupted append can be finished."""

    def __init__(self, area: StagingArea, log: logging.Logger, compression: str) -> None:
        self.area = area
        self.log = log
        self.compression = compression
        self.segments = Segments(area)

    def recover(self, receipt: Any) -> None:
        self.area.prepare()
        self.segments.recover(receipt)

    def write(self, data: bytes) -> None:
        self.segments.write(data)

    def stage(self) -> dict[str, Any]:
        return self.segments.stage()

    def publish(self, receipt: Any, header: bytes = b"") -> None:
        for start in self.segments.pending(receipt["length"]):
            segment = self.area.path(start)
            if not self._finish_interrupted(segment, header):
                self._append(segment, header)
            self.segments.done([start], start + segment.stat().st_size)

    def staged_at(self) -> str:
        return self.segments.staged_at()

    def close(self) -> None:
        self.segments.close()

    def _append(self, segment: Path, header: bytes) -> None:
        # Opened by name each time, so that output follows a rotation.
        with FileIO(self.area.target, "a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            status = os.fstat(file.fileno())
            self.segments.note(
                SegmentJournal(published=self.segments.journal.published, appending=(status.st_ino, status.st_size))
            )
            self._complete(file, status.st_size, segment, header)
        if not status.st_size:
            self.area.sync()

    def _finish_interrupted(self, segment: Path, header: bytes) -> bool:
        if self.segments.journal.appending is None:
            return False
        inode, offset = self.segments.journal.appending
        rotated = (Path(entry) for entry in list(os.scandir(self.area.folder)) if entry.inode() == inode)
        path = next((path for path in rotated if path.is_file() and path.name[0] != "."), self.area.target)
        if path.exists() and path.stat().st_size >= offset:
            with FileIO(path, "a+") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if self._complete(file, offset, segment, header):
                    return True
        self.log.warning("%s was changed or moved away during a crash. Its last rows may appear twice.", path)
        return False

    def _complete(self, file: FileIO, offset: int, segment: Path, header: bytes) -> bool:
        """Make the segment stand at `offset`, unless something else does."""
        position = offset
        try:
            for block in compressed(self._with_lead_in(file, offset, segment, header), self.compression):
                present = os.pread(file.fileno(), len(block), position)
                if not block.startswith(present):
                    return False
                write_all(file, block[len(present) :])
                position += len(block)
            os.fsync(file.fileno())
        except OSError:
            file.truncate(offset)  # a full disk must not leave half a line
            raise
        return True

    def _with_lead_in(self, file: FileIO, offset: int, segment: Path, header: bytes) -> Iterator[bytes]:
        if not offset:
            yield header
        elif not self.compression and os.pread(file.fileno(), 1, offset - 1) != b"\n":
            yield b"\n"
        yield from blocks(segment)
