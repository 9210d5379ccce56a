"""Flushes the files that the process writes, so that no checkpoint covers a line that lies in a buffer."""

import fcntl
import os
import stat
import time
import weakref
from contextlib import suppress
from functools import cache
from typing import Any

from broker_runtime.system.owners import is_anothers, owner
from broker_runtime.system.process import file_objects, outermost_first

LEISURE = 0.01  # seconds


class OpenFiles:
    """Finding them takes a pass over all objects, which is made only when the process has opened another."""

    def __init__(self) -> None:
        self._descriptors: set[tuple[int, int]] = set()
        self._files: weakref.WeakSet[Any] = weakref.WeakSet()
        self._looked_at = 0.0

    def flush(self, at_leisure: bool = False) -> None:
        """A caller that comes thousands of times a second has new files looked for `at_leisure`."""
        if not at_leisure or time.monotonic() > self._looked_at + LEISURE:
            self.look_for_new()
        for file in outermost_first(self._files):
            with suppress(ValueError, RuntimeError):  # it is closed, or its own thread is writing to it
                file.flush()

    def look_for_new(self) -> None:
        self._looked_at = time.monotonic()
        before, self._descriptors = self._descriptors, _written_descriptors()
        if self._descriptors - before:
            numbers = {number for number, _ in self._descriptors}
            for file in file_objects():
                with suppress(OSError, ValueError, TypeError, AttributeError):
                    self._files.update([file] if file.fileno() in numbers and not is_anothers(file) else [])


@cache
def _of(member: str) -> OpenFiles:
    return OpenFiles()


def open_files() -> OpenFiles:
    """Call this right after `setup`, whose objects the garbage collector later hides."""
    files = _of(owner())
    files.look_for_new()
    return files


def _written_descriptors() -> set[tuple[int, int]]:
    """Of regular files, each with its inode."""
    found = set()
    for number in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        with suppress(OSError):
            status = os.fstat(number)
            is_written = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
            if number > 2 and is_written and stat.S_ISREG(status.st_mode):
                found.add((number, status.st_ino))
    return found
