"""One KeyedState in a run. Its keys in use are objects, which a flush turns into records."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NoReturn
from weakref import ref

from broker_runtime.api.keyed import ABSENT, Entries
from broker_runtime.data.codec.keys import place_of
from broker_runtime.data.dead_letters import summary
from broker_runtime.engine.keyed import records
from broker_runtime.engine.keyed.holding import can_change, still_held
from broker_runtime.engine.keyed.log import Log
from broker_runtime.engine.keyed.manifest import ALL_KEYS, Changes, Share, TableSize
from broker_runtime.engine.keyed.records import dump_entry, load_entry, spelling, stamp_of, timer_of
from broker_runtime.engine.keyed.store import Store, size_of
from broker_runtime.errors import RunError

KEY_OVERHEAD = 200  # bytes for a key in use, beside its value
SWELLING = 4  # objects take about so many times the room of their pickle
BATCH_ENTRIES, BATCH_BYTES = 4096, 1 << 20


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


class Table(Entries):
    def __init__(self, name: str, common: Common, stamp: Callable[[], bytes]) -> None:
        super().__init__()
        self.name, self.prefix, self.stored = name, records.table_prefix(name), TableSize()
        self._common, self._lock, self._stamp = common, common.lock, stamp
        self._owns_all = common.share == ALL_KEYS
        self._visited: dict[Any, Any] = {}  # by iterating, which is no use of a key, but may change its value
        self._found: dict[Any, tuple[bytes, bytes]] = {}  # the stored key and the record
        self._new = 0  # touched keys that have no record
        self._until_weighing = 0  # keys
        self._journal: Callable[[], Journal | None] = lambda: None

    def fetch(self, key: Any, default: Callable[[], Any] | None = None) -> Any:
        with self._lock:
            if record := self._admit(key):
                return self.touched.setdefault(*self._loaded(record))
            if key in self.touched or default is None:
                return self.touched.get(key, ABSENT)
            value = self.touched[key] = default()
            self._new += 1
            return value

    def put(self, key: Any, value: Any) -> None:
        with self._lock:
            is_known = self._admit(key) or key in self.touched
            self._new += not is_known
            self.touched[key] = value

    def remove(self, key: Any) -> Any:
        with self._lock:
            if (value := self.fetch(key)) is ABSENT:
                return ABSENT
            del self.touched[key]
            stored_key, record = self._found.pop(key) if key in self._found else self._look_up(key)
            self._new -= not record
            self._write([(stored_key, record, b"")])
            return value

    def count(self) -> int:
        return self.stored.keys + self._new

    def items(self) -> Iterator[tuple[Any, Any]]:
        return self._stored_items() if self.stored.keys else self._touched_items()

    def owns(self, key: Any) -> bool:
        return self._common.share.low <= self._place(key) < self._common.share.high

    def flush(self) -> None:
        """Write the keys in use. Those stay in use whose values the brick could change without asking again."""
        with self._lock:
            touched, visited, found = self.touched, self._visited, self._found
            self.touched, self._visited, self._found, self._new = {}, {}, {}, 0
            self._visited = still_held(visited)
            held = still_held(touched)
            self._write_values(touched, found, self._stamp())
            self._write_values(visited, found, None)
            for key, value in held.items():
                self.touched.setdefault(key, value)

    def weigh(self) -> None:
        """Flush if the keys in use take more than their room, to judge by the last few."""
        with self._lock:
            count = max(len(self.touched) + len(self._visited), len(self._found))
            last = [it for each in (self.touched, self._visited) for it in islice(reversed(each.items()), 3)]
            size = sum(len(self._dumped(*entry)) for entry in last) // max(1, len(last))
            del last
            if count * (KEY_OVERHEAD + SWELLING * size) > self._common.room:
                self.flush()
            self._until_weighing = min(count, self._common.room // (KEY_OVERHEAD + SWELLING * size) // 16, 1024)

    def savepoint(self) -> Journal:
        self._journal = lambda: None
        self.flush()
        self._journal = ref(journal := Journal())  # kept up for as long as the savepoint is
        return journal

    def undo(self, journal: Journal) -> None:
        with self._lock:
            self.drop_touched()
            self._write([(key, self._common.store.get(key), record) for key, record in journal.items()])

    def seed(self, entries: dict[Any, Any]) -> None:
        self.touched, self._new = entries, len(entries)

    def drop_touched(self) -> None:
        self.touched, self._visited, self._found, self._new = {}, {}, {}, 0

    def recount(self) -> None:
        self.stored.keys = self.stored.size = 0
        for chunk in self._common.store.scan(self.prefix):
            self.stored.keys += len(chunk)
            self.stored.size += size_of(chunk)

    def take_expired(self, before: bytes) -> list[tuple[Any, Any]] | None:
        """Remove some of the keys whose stamp is earlier. None once there are no more."""
        with self._lock:
            store, expired, removals, renewals = self._common.store, [], [], []
            timers = store.timers_before(timer_of(self.prefix, before))
            for stored_key in map(records.timed_key, timers):
                key, value = self._loaded(record := store.get(stored_key))
                if key in self.touched or stamp_of(record) == records.UNDATED:
                    renewals.append((stored_key, record, self._stamp() + record[records.STAMP_SIZE :]))
                else:
                    removals.append((stored_key, record, b""))
                    expired.append((key, self._visited.pop(key, value)))
                self._found.pop(key, None)
            journal, self._journal = self._journal, lambda: None  # no call has done this, so none undoes it
            self._write(removals + renewals)
            self._journal = journal
            return expired if timers else None

    def _admit(self, key: Any) -> bytes:
        """Make room for a key. Returns its record, unless it has none or is in `touched` now."""
        self._until_weighing -= 1
        if self._until_weighing < 0:
            self.weigh()
        if self._visited and key in self._visited:
            self.touched[key] = self._visited.pop(key)
        if key in self.touched or (self._owns_all and not self.stored.keys and key.__class__ in (str, int)):
            return b""
        found = self._found[key] = self._found.get(key) or self._look_up(key)
        return found[1]

    def _look_up(self, key: Any) -> tuple[bytes, bytes]:
        try:
            spelled = spelling(key)
        except TypeError as error:
            raise TypeError(f"In {self.name}, {error}.") from None
        common, place = self._common, self._place(key)
        if not common.share.low <= place < common.share.high:
            fields = ", ".join(common.fields)
            self._fail(
                f"The key {summary(key)} of {self.name} belongs to another replica. Packets are grouped by {fields}, "
                f"so a key must be the packet's {fields}, or a tuple that begins so."
            )
        stored_key = self.prefix + spelled + place.to_bytes(4)
        return stored_key, common.store.get(stored_key) if self.stored.keys else b""

    def _place(self, key: Any) -> int:
        if isinstance(key, tuple) and key:
            fields = len(self._common.fields)
            return place_of(key[:fields] if fields > 1 else key[0])
        return place_of(key)

    def _touched_items(self) -> Iterator[tuple[Any, Any]]:
        for key in list(self.touched):
            if (value := self.touched.get(key, ABSENT)) is not ABSENT:
                yield key, value
            else:
                yield from self._visit(*self._look_up(key))

    def _stored_items(self) -> Iterator[tuple[Any, Any]]:
        self.flush()
        store = self._common.store
        chunks = store.scan(self.prefix)
        while True:
            with self._lock:
                chunk, writes = next(chunks, None), store.writes
            if chunk is None:
                return
            for stored_key, record in chunk.items():
                yield from self._visit(stored_key, record if store.writes == writes else None)

    def _visit(self, stored_key: bytes, record: bytes | None) -> list[tuple[Any, Any]]:
        with self._lock:
            if not (record := record or self._common.store.get(stored_key)):
                return []
            key, value = self._loaded(record)
            if key in self.touched or key in self._visited:
                return [(key, self.touched.get(key, self._visited.get(key)))]
            if can_change(value.__class__):
                self._visited[key], self._found[key] = value, (stored_key, record)
                self._until_weighing -= 1
                if self._until_weighing < 0:
                    self.weigh()
            return [(key, value)]

    def _write_values(self, values: dict[Any, Any], found: dict[Any, tuple[bytes, bytes]], stamp: bytes | None) -> None:
        """With no stamp, each keeps its own."""
        batch, size = [], 0
        for key, value in values.items():
            stored_key, before = found.get(key) or self._look_up(key)
            record = (stamp_of(before) if stamp is None else stamp) + self._dumped(key, value)
            if record != before:
                batch.append((stored_key, before, record))
                size += len(record)
                if size > BATCH_BYTES or len(batch) == BATCH_ENTRIES:
                    self._write(batch)
                    batch, size = [], 0
        self._write(batch)

    def _write(self, batch: list[tuple[bytes, bytes, bytes]]) -> None:
        """Each is a stored key, its record and its new record."""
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
            self._common.store.write(changes, size, has_timers=bool(self.stored.clock))
            if self._common.log:
                self._common.log.add(changes, size)
        except RunError as error:
            self._fail(str(error))

    def _dumped(self, key: Any, value: Any) -> bytes:
        try:
            return dump_entry(key, value)
        except Exception as error:
            self._fail(f"{self.name}[{summary(key)}] cannot be saved ({error}). Keep only what can be pickled in it.")

    def _loaded(self, record: bytes) -> tuple[Any, Any]:
        try:
            return load_entry(record)
        except Exception as error:
            self._fail(
                f"A saved value of {self.name} does not fit the code ({error}). Keep a renamed class under its old "
                "name too; or drop this component's state with --forget."
            )

    def _fail(self, message: str) -> NoReturn:
        self._common.failure = RunError(message)
        raise self._common.failure from None


def _timers(entries: Changes, mark: bytes) -> Changes:
    return {timer_of(key, stamp): mark for key, record in entries.items() if (stamp := stamp_of(record))}
