"""One replica's records: in memory while they are few, and else on disk.

The disk gets only what a checkpoint holds, unless memory runs out first. Its marker then says how far in the log it is,
so that after a crash only the rest of the log has to be read.
"""

import heapq
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from broker_runtime.engine.keyed.disk import CHUNK_ENTRIES, Disk
from broker_runtime.engine.keyed.manifest import Changes
from broker_runtime.engine.keyed.records import MARKER, TIMER
from broker_runtime.errors import RunError

ENTRY_OVERHEAD = 130  # bytes that Python takes for an entry of two bytes objects
_LAST = b"\xff"


class Store:
    def __init__(self, folder: Path, memory: int) -> None:
        """Half of `memory` is for records, and half for the disk's own use."""
        self.writes = 0
        self._folder, self._room = folder, memory // 2
        self._disk: Disk | None = None
        self._recent: Changes = {}
        self._size = 0  # of those, at most
        self._committed: Changes = {}  # on their way to the disk
        self._marker = b""  # follows them
        self._timers: dict[bytes, list[bytes]] = defaultdict(list)  # by table, a heap with those that are in memory
        self._swept: dict[bytes, bytes] = {}  # by table; the disk has no timers before this one

    def reopen(self) -> bytes:
        """Take up what an earlier process has left, and return its marker."""
        with suppress(RunError):
            return self._opened().get(MARKER) if self._folder.exists() else b""
        return b""

    def discard(self) -> None:
        if self._disk:
            self._disk.close()
        self._disk, self._recent, self._committed, self._marker = None, {}, {}, b""
        shutil.rmtree(self._folder, ignore_errors=True)

    def get(self, key: bytes) -> bytes:
        record = self._recent.get(key)
        if record is None and self._disk and (record := self._committed.get(key)) is None:
            return self._disk.get(key)
        return record or b""

    def write(self, changes: Changes, size: int, has_timers: bool) -> None:
        self.writes += 1
        self._recent |= changes
        self._size += size + ENTRY_OVERHEAD * len(changes)
        if self._disk is None and not all(changes.values()):
            for key in (key for key, record in changes.items() if not record):
                del self._recent[key]
        if has_timers:
            self._note_timers(changes)
        if self._is_fuller_than(self._room):
            self._spill()

    def redo(self, changes: Changes) -> None:
        """Changes from the log, which the last checkpoint holds."""
        if self._disk:
            self._disk.write(changes)
        else:
            self.write(changes, size_of(changes), has_timers=True)

    def commit(self, marker: bytes, ahead: bool) -> None:
        """A checkpoint holds all that has been written. It may go to the disk `ahead` of need, bit by bit."""
        self.settle(len(self._committed))
        if self._disk or (ahead and self._is_fuller_than(self._room // 2)):
            self._opened()
            self._committed, self._recent, self._size, self._marker = self._recent, {}, 0, marker

    def settle(self, count: int) -> None:
        """Move so many committed records to the disk."""
        if self._disk and self._marker:
            moved = dict(self._committed.popitem() for _ in range(min(count, len(self._committed))))
            if not self._committed:
                moved[MARKER], self._marker = self._marker, b""
            self._disk.write(moved)

    def scan(self, prefix: bytes = b"") -> Iterator[Changes]:
        """Each key that is there throughout comes once, with the record that it has when its chunk is asked for."""
        in_memory = {key for key in (*self._recent, *self._committed) if key.startswith(prefix)}
        keys = iter(in_memory)
        while some := list(islice(keys, CHUNK_ENTRIES)):
            yield {key: record for key in some if (record := self.get(key))}
        start = prefix
        while self._disk and (chunk := self._disk.chunk(start, prefix + _LAST)):
            start = next(reversed(chunk)) + b"\0"
            newer, older = self._recent.get, self._committed.get
            current = ((key, newer(key, older(key, it))) for key, it in chunk.items() if key not in in_memory)
            yield {key: record for key, record in current if record and key != MARKER}

    def measure(self, prefix: bytes) -> tuple[int, int]:
        """A table's keys and bytes."""
        if self._disk is None:
            keys = [key for key in self._recent if key.startswith(prefix)]
            return len(keys), sum(map(len, keys)) + sum(map(len, map(self._recent.__getitem__, keys)))
        sizes = [(len(chunk), size_of(chunk)) for chunk in self.scan(prefix)]
        return sum(count for count, _ in sizes), sum(size for _, size in sizes)

    def timers_before(self, end: bytes) -> list[bytes]:
        """The first few of a table's timers, and none only if there are none. The caller must remove or renew them."""
        table, due = end[:5], set[bytes]()
        heap = self._timers[table]
        while not due:
            some = [heapq.heappop(heap) for _ in range(CHUNK_ENTRIES) if heap and heap[0] < end]
            stop = some[-1] + b"\0" if len(some) == CHUNK_ENTRIES else end
            if self._disk and (start := self._swept.get(table, table)) < stop:
                chunk = self._disk.chunk(start, stop)
                self._swept[table] = stop = next(reversed(chunk)) + b"\0" if chunk else stop
                while some and some[-1] >= stop:  # the disk may have earlier ones
                    heapq.heappush(heap, some.pop())
                some += chunk
            if not some:
                break
            due.update(filter(self.get, some))
        return sorted(due)

    def _note_timers(self, changes: Changes) -> None:
        for timer in (key for key, record in changes.items() if record and key.startswith(TIMER)):
            table = timer[:5]
            heapq.heappush(self._timers[table], timer)
            self._swept[table] = min(timer, self._swept.get(table, table))
        for table, heap in self._timers.items():
            if len(heap) > 2 * (len(self._recent) + len(self._committed)) + CHUNK_ENTRIES:
                heap[:] = sorted({it for it in heap if self._recent.get(it) or self._committed.get(it)})
                self._swept.pop(table, None)

    def _is_fuller_than(self, room: int) -> bool:
        if self._size > room:
            self._size = size_of(self._recent) + ENTRY_OVERHEAD * len(self._recent)
            return self._size > room * 3 // 4
        return False

    def _spill(self) -> None:
        disk, self._marker = self._opened(), b""
        disk.write({MARKER: b""})
        for changes in (self._committed, self._recent):
            while changes:
                disk.write(dict(changes.popitem() for _ in range(min(len(changes), 16 * CHUNK_ENTRIES))))
        self._size = 0

    def _opened(self) -> Disk:
        self._disk = self._disk or Disk(self._folder, self._room)
        return self._disk


def size_of(changes: Changes) -> int:
    return sum(map(len, changes)) + sum(map(len, changes.values()))
