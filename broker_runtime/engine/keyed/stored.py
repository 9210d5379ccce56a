"""The records of one table: written to the store and the log together, counted, and undone."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn
from weakref import ref

from broker_runtime.engine.keyed.log import Log
from broker_runtime.engine.keyed.manifest import Changes, Manifest, Share, TableSize
from broker_runtime.engine.keyed.records import stamp_of, timer_of
from broker_runtime.engine.keyed.store import Store, size_of
from broker_runtime.errors import RunError

BATCH_ENTRIES, BATCH_BYTES = 4096, 1 << 20

Write = tuple[bytes, bytes, bytes]  # a stored key, its record and its new record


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

    def flush(self) -> None:
        raise NotImplementedError

    def drop_touched(self) -> None:
        raise NotImplementedError

    def take_over(self, manifests: list[Manifest], moved: bool) -> None:
        """From this replica's manifest; or from those of all, if the keys have `moved`."""
        self.drop_touched()  # what `setup` has put in is in the checkpoint, unless it was removed since
        own = manifests[0].tables[self.name]
        self.stored.keys, self.stored.size = (0, 0) if moved else (own.keys, own.size)
        for chunk in self._common.store.scan(self.prefix) if moved else ():
            self.stored.keys += len(chunk)
            self.stored.size += size_of(chunk)

    def savepoint(self) -> Journal:
        self._journal = lambda: None
        self.flush()
        self._journal = ref(journal := Journal())  # kept up for as long as the savepoint is
        return journal

    def undo(self, journal: Journal) -> None:
        with self._lock:
            self.drop_touched()
            self._write([(key, self._common.store.get(key), record) for key, record in journal.items()])

    def _write(self, batch: list[Write]) -> None:
        before = {key: record for key, record, _ in batch if record}
        after = {key: record for key, _, record in batch if record}
        if not (before or after):
            return
        if (journal := self._journal()) is not None:
            journal.update({key: record for key, record, _ in batch if key not in journal})
        self.stored.keys += len(after) - len(before)
        self.stored.size += size_of(after) - size_of(before)
        changes = dict.fromkeys(before, b"") | after if len(after) < len(batch) else after
        if self.stored.clock:
            changes = changes | _timers(before, b"") | _timers(after, b"1")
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


def _timers(entries: Changes, mark: bytes) -> Changes:
    return {timer_of(key, stamp): mark for key, record in entries.items() if (stamp := stamp_of(record))}
