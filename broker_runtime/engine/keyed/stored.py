"""The records of one table: written to the store and the log together, counted, and undone."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import NoReturn
from weakref import ref

from broker_runtime.engine.keyed.log import Log
from broker_runtime.engine.keyed.manifest import ALL_KEYS, Changes, Manifest, Share, TableSize
from broker_runtime.engine.keyed.records import stamp_of, timer_of
from broker_runtime.engine.keyed.store import Store, size_of
from broker_runtime.errors import RunError

BATCH_ENTRIES, BATCH_BYTES = 1024, 1 << 20


class Journal(dict[bytes, bytes]):
    """The records as they were at a savepoint, of the keys that have been written since."""


@dataclass
class Common:
    """To the tables of one replica."""

    store: Store
    share: Share
    fields: tuple[str, ...]
    room: int  # bytes, for one table's keys in use
    log: Log | None = None
    lock: threading.RLock = field(default_factory=threading.RLock)
    failure: RunError | None = None  # which stands even if the brick has caught it


class Stored:
    """What is in use stays in memory as objects, until a flush turns it into records."""

    has_timers = False

    def __init__(self, name: str, prefix: bytes, common: Common) -> None:
        self.name, self.prefix, self.stored = name, prefix, TableSize()
        self._common, self._lock = common, common.lock
        self._journal: Callable[[], Journal | None] = lambda: None

    @property
    def unwritten(self) -> int:
        raise NotImplementedError

    def write_ahead(self) -> None:
        """A little of what the next flush would."""
        raise NotImplementedError

    def flush(self) -> None:
        raise NotImplementedError

    def drop_touched(self) -> None:
        raise NotImplementedError

    def take_over(self, manifests: list[Manifest], moved: bool) -> None:
        """From this replica's manifest; or from those of all, if the keys have `moved`."""
        self.drop_touched()  # what `setup` has put in is in the checkpoint, unless it was removed since
        shared = [(it, (it.share or ALL_KEYS) & self._common.share) for it in manifests]
        givers = [(it, part) for it, part in shared if part.low < part.high]
        if moved and any(part != it.share for it, part in givers):
            self.stored.keys, self.stored.size = self._common.store.measure(self.prefix)
        else:  # it has all the keys of each, and the flow need not wait for a count
            tables = [it.tables[self.name] for it, _ in (givers if moved else shared)]
            self.stored.keys, self.stored.size = sum(it.keys for it in tables), sum(it.size for it in tables)

    def savepoint(self) -> Journal:
        self._journal = lambda: None
        self.flush()
        self._journal = ref(journal := Journal())  # kept up for as long as the savepoint is
        return journal

    def undo(self, journal: Journal) -> None:
        with self._lock:
            self.drop_touched()
            self._write(list(journal), list(map(self._common.store.get, journal)), list(journal.values()))

    def _write(self, keys: Sequence[bytes], before: Sequence[bytes], after: Sequence[bytes]) -> None:
        """Stored keys, their records, and their new records."""
        if not (any(after) or any(before)):
            return
        if (journal := self._journal()) is not None:
            journal.update({key: record for key, record in zip(keys, before, strict=True) if key not in journal})
        self.stored.keys += before.count(b"") - after.count(b"")
        self.stored.size += _size(keys, after) - _size(keys, before)
        changes = dict(zip(keys, after, strict=True))
        if self.stored.clock:
            changes |= _timers(keys, before, b"") | _timers(keys, after, b"1")
        size = size_of(changes)
        try:
            self._common.store.write(changes, size, has_timers=self.has_timers or bool(self.stored.clock))
            if self._common.log:
                self._common.log.add(changes, size)
        except RunError as error:
            self._fail(str(error))

    def _fail(self, message: str) -> NoReturn:
        self._common.failure = RunError(message)
        raise self._common.failure from None


def _size(keys: Sequence[bytes], records: Sequence[bytes]) -> int:
    return sum(map(len, compress(keys, records))) + sum(map(len, records))


def _timers(keys: Sequence[bytes], records: Sequence[bytes], mark: bytes) -> Changes:
    return {timer_of(key, stamp): mark for key, stamp in zip(keys, map(stamp_of, records), strict=True) if stamp}
