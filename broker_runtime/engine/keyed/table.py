"""One KeyedState in a run. Its keys in use are objects, which a flush turns into records."""

from collections.abc import Callable, Iterator
from itertools import islice
from operator import itemgetter
from typing import Any

from broker_runtime.api.keyed import ABSENT, Entries
from broker_runtime.data.codec.keys import place_of
from broker_runtime.data.dead_letters import summary
from broker_runtime.engine.keyed import records
from broker_runtime.engine.keyed.holding import can_change, still_held
from broker_runtime.engine.keyed.manifest import ALL_KEYS, Manifest
from broker_runtime.engine.keyed.records import dump_entry, load_entry, spelling, stamp_of, timer_of
from broker_runtime.engine.keyed.stored import BATCH_BYTES, BATCH_ENTRIES, Common, Stored

KEY_OVERHEAD = 200  # bytes for a key in use, beside its value
SWELLING = 4  # objects take about so many times the room of their pickle


class Table(Entries, Stored):
    def __init__(self, name: str, common: Common, stamp: Callable[[], bytes], is_timed: bool = False) -> None:
        Entries.__init__(self)
        Stored.__init__(self, name, records.table_prefix(name), common)
        self._stamp, self._is_timed = stamp, is_timed
        self._owns_all = common.share == ALL_KEYS
        self._visited: dict[Any, Any] = {}  # by iterating, which is no use of a key, but may change its value
        self._found: dict[Any, tuple[bytes, bytes]] = {}  # the stored key and the record
        self._new = 0  # touched keys that have no record
        self._until_weighing = 0  # keys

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
            if key not in self._found and not self.stored.keys:
                self._new -= 1
                return value
            stored_key, record = self._found.pop(key) if key in self._found else self._look_up(key)
            self._new -= not record
            if record:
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

    def seed(self, entries: dict[Any, Any]) -> None:
        self.touched, self._new = entries, len(entries)

    def drop_touched(self) -> None:
        self.touched, self._visited, self._found, self._new = {}, {}, {}, 0

    def take_over(self, manifests: list[Manifest], moved: bool) -> None:
        super().take_over(manifests, moved)
        clock, before = self.stored.clock, manifests[0].tables[self.name].clock
        if before != clock:
            self.stored.clock = clock or before  # so that the old timers go
            for key in map(itemgetter(0), self.items()):  # a value that is held here would stay in use
                self.fetch(key)
            self.flush()
            self.stored.clock = clock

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
        if key in self.touched:
            return b""
        if not self.stored.keys and (self._is_timed or (self._owns_all and key.__class__ in (str, int))):
            return b""  # it is sure to be a good key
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
            fields = 1 if self._is_timed else len(self._common.fields)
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
