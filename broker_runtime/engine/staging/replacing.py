"""A finite run's file: it grows under a hidden name, and is published by one rename."""

import os
import zlib
from collections.abc import Callable, Iterable
from io import FileIO
from typing import IO, Any

from broker_runtime.engine.staging.area import write_all
from broker_runtime.engine.staging.files import StagingArea, blocks

PART, REWRITTEN = "whole", "rewritten"
DONE = "done"  # says that the rewritten file is in place, which its checksum cannot

Rewrite = Callable[[IO[bytes]], Iterable[bytes]]


class ReplacingFile:
    def __init__(self, area: StagingArea) -> None:
        self.area = area
        self.path = area.path(PART)
        self.file: FileIO | None = None  # None once it is published
        self.length = self.synced = self.checksum = 0

    def recover(self, receipt: Any) -> None:
        self.area.prepare()
        self.length, self.checksum = (receipt["length"], receipt["checksum"]) if receipt else (0, 0)
        self.synced = self.length
        if self.length and not self.path.exists() and self._is_published():
            return
        if self.length and (not self.path.exists() or self.path.stat().st_size < self.length):
            raise self.area.lost(PART)
        self.file = self.area.open(PART)
        self.file.truncate(self.length)
        self.file.seek(self.length)
        self.area.sync()

    def write(self, data: bytes, header: bytes = b"") -> None:
        if not self.length:
            data = header + data
        if not data:
            return
        if self.file is None:
            raise self.area.lost(PART)
        write_all(self.file, data)
        self.length += len(data)
        self.checksum = zlib.crc32(data, self.checksum)

    def stage(self) -> dict[str, Any]:
        if self.file and self.synced < self.length:
            os.fsync(self.file.fileno())
            self.synced = self.length
        return {"length": self.length, "checksum": self.checksum}

    def publish(self, receipt: Any, header: bytes, rewrite: Rewrite | None) -> None:
        if self.file is None:
            return
        if not self.path.exists() or self.path.stat().st_size < receipt["length"]:
            raise self.area.lost(PART)
        self.file.truncate(receipt["length"])
        if not receipt["length"]:
            self.file.seek(0)
            write_all(self.file, header)
        if rewrite:
            self._publish_rewritten(rewrite)
        else:
            os.fsync(self.file.fileno())
            self.area.place([(PART, self.area.name)])
        self.close()

    def staged_at(self) -> str:
        return str(self.path)

    def close(self) -> None:
        if self.file:
            self.file.close()
            self.file = None

    def _publish_rewritten(self, rewrite: Rewrite) -> None:
        with self.area.read(PART) as staged, self.area.writing(REWRITTEN) as rewritten:
            for block in rewrite(staged):
                write_all(rewritten, block)
        self.area.place([(REWRITTEN, self.area.name)])
        self.area.store(DONE, b"")
        self.area.remove([PART])

    def _is_published(self) -> bool:
        if self.area.path(DONE).exists():
            return True
        target = self.area.target
        if not target.exists() or target.stat().st_size != self.length:
            return False
        checksum = 0
        for block in blocks(target):
            checksum = zlib.crc32(block, checksum)
        return checksum == self.checksum
