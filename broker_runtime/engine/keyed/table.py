"""One KeyedState in a run. Its keys in use are objects, which a flush turns into records."""

from collections.abc import Callable, Iterator
from itertools import compress, islice
from operator import add, attrgetter, itemgetter, ne
from typing import Any

from msgspec import Struct

from broker_runtime.api.keyed import ABSENT, Entries
from broker_runtime.data.codec.keys import place_of
from broker_runtime.data.dead_letters import summary
from broker_runtime.engine.keyed import records
from broker_runtime.engine.keyed.holding import can_change, still_held, wholly_held
from broker_runtime.engine.keyed.manifest import ALL_KEYS, Manifest
from broker_runtime.engine.keyed.records import dump_entries, dump_entry, load_entry, spelling, stamp_of, timer_of
from broker_runtime.engine.keyed.stored import BATCH_BYTES, BATCH_ENTRIES, Common, Stored

KEY_OVERHEAD = 200  # bytes for a key in use, beside its value
FOUND_OVERHEAD = 250  # and for one whose record is at hand, beside that
SWELLING = 4  # objects take about so many times the room of their pickle
_key, _stored_key, _record = itemgetter(0), attrgetter("stored_key"), attrgetter("record")


class Found(Struct, gc=False):
    """As tuples, these would hold up the flow for 0.2 s whenever the garbage collector went through them."""

    stored_key: bytes
    record: bytes  # empty where there is none


class Table(Entries, Stored):
    def __init__(self, name: str, common: Common, stamp: Callable[[], bytes], is_timed: bool = False) -> None:
        Entries.__init__(self)
        Stored.__init__(self, name, records.table_prefix(name), common)
        self._stamp, self._still_held = stamp, wholly_held if is_timed else still_held
        self._fields = 1 if is_timed else len(common.fields)
        self._sure = {tuple} if is_timed else {str, int} if common.share == ALL_KEYS else set()  # to be good keys
        self._visited: dict[Any, Any] = {}  # by iterating, which is no use of a key, but may change its value
        self._found: dict[Any, Found] = {}  # as far as there is room
        self._found_size = 0  # of those records
        self._has_all = True  # every stored key is among them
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
            if (value := self.touched.get(key, ABSENT)) is ABSENT and (value := self.fetch(key)) is ABSENT:
                return ABSENT
            del self.touched[key]
            found = self._forget(key) or (None if self._has_all else self._look_up(key))
            if found and found.record:
                self._write([found.stored_key], [found.record], [b""])
            else:
                self._new -= 1
            return value

    @property
    def unwritten(self) -> int:
        return len(self.touched)

    def count(self) -> int:
        return self.stored.keys + self._new

    def items(self) -> Iterator[tuple[Any, Any]]:
        return self._items_at_hand() if self._has_all else self._stored_items()

    def owns(self, key: Any) -> bool:
        return self._common.share.low <= self._place(key) < self._common.share.high

    def flush(self) -> None:
        """Write the keys in use. Those stay in use whose values the brick could change without asking again."""
        with self._lock:
            touched, visited, self.touched, self._visited = self.touched, self._visited, {}, {}
            self._visited = self._still_held(visited)
            self._write_used(touched)
            self._write_values(visited, None)
            self._new, self._has_all = 0, self._has_all or not self.stored.keys

    def write_ahead(self) -> None:
        """Those that have been in use the longest."""
        with self._lock:
            self._write_used({key: self.touched.pop(key) for key in list(islice(self.touched, BATCH_ENTRIES))})

    def weigh(self) -> None:
        """Flush if the keys in use take more than their room, to judge by the last few."""
        with self._lock:
            count, room = len(self.touched) + len(self._visited), self._common.room
            last = [it for each in (self.touched, self._visited) for it in islice(reversed(each.items()), 3)]
            size = KEY_OVERHEAD + SWELLING * sum(len(self._dumped(*entry)) for entry in last) // max(1, len(last))
            del last
            if count * size > room:
                self.flush()
            self._make_room()
            self._until_weighing = min(max(count, len(self._found) // 64), room // size // 16, 1024)

    def seed(self, entries: dict[Any, Any]) -> None:
        self.touched, self._new = entries, len(entries)

    def drop_touched(self) -> None:
        self.touched, self._visited, self._found = {}, {}, {}
        self._new, self._found_size, self._has_all = 0, 0, False

    def take_over(self, manifests: list[Manifest], moved: bool) -> None:
        super().take_over(manifests, moved)
        clock, before = self.stored.clock, manifests[0].tables[self.name].clock
        if before != clock:
            self.stored.clock = clock or before  # so that the old timers go
            for key in map(_key, self.items()):  # a value that is held here would stay in use
                self.fetch(key)
            self.flush()
            self.stored.clock = clock

    def take_expired(self, before: bytes) -> list[tuple[Any, Any]] | None:
        """Remove some of the keys whose stamp is earlier. None once there are no more."""
        with self._lock:
            store, expired, after = self._common.store, [], []
            keys = list(map(records.timed_key, store.timers_before(timer_of(self.prefix, before))))
            stored = list(map(store.get, keys))
            for stored_key, record in zip(keys, stored, strict=True):
                key, value = self._loaded(record)
                self._forget(key)
                if key in self.touched or stamp_of(record) == records.UNDATED:
                    after.append(self._stamp() + record[records.STAMP_SIZE :])
                    self._found[key] = Found(stored_key, after[-1])
                    self._found_size += len(record)
                else:
                    after.append(b"")
                    expired.append((key, self._visited.pop(key, value)))
            journal, self._journal = self._journal, lambda: None  # no call has done this, so none undoes it
            self._write(keys, stored, after)
            self._journal = journal
            return expired if keys else None

    def _admit(self, key: Any) -> bytes:
        """Make room for a key. Returns its record, unless it has none or is in `touched` now."""
        self._until_weighing -= 1
        if self._until_weighing < 0:
            self.weigh()
        if self._visited and key in self._visited:
            self.touched[key] = self._visited.pop(key)
        found = self._found.get(key)
        if found is None:
            if self._has_all and key.__class__ in self._sure:
                return b""
            found = self._found[key] = self._look_up(key)
            self._found_size += len(found.record)
        return b"" if key in self.touched else found.record

    def _look_up(self, key: Any) -> Found:
        """Of a key that is not in `_found`."""
        try:
            spelled = spelling(key)
        except TypeError as error:
            raise TypeError(f"In {self.name}, {error}.") from None
        common, place = self._common, place_of(key) if key.__class__ is str else self._place(key)
        if not common.share.low <= place < common.share.high:
            fields = ", ".join(common.fields)
            self._fail(
                f"The key {summary(key)} of {self.name} belongs to another replica. Packets are grouped by {fields}, "
                f"so a key must be the packet's {fields}, or a tuple that begins so."
            )
        stored_key = self.prefix + spelled + place.to_bytes(4)
        return Found(stored_key, b"" if self._has_all else common.store.get(stored_key))

    def _place(self, key: Any) -> int:
        if isinstance(key, tuple) and key:
            return place_of(key[: self._fields] if self._fields > 1 else key[0])
        return place_of(key)

    def _forget(self, key: Any) -> Found | None:
        if found := self._found.pop(key, None):
            self._found_size -= len(found.record)
        return found

    def _make_room(self) -> None:
        """Forget the records that were found first."""
        found, room = self._found, self._common.room * 3 // 4
        while (size := self._found_size + FOUND_OVERHEAD * len(found)) > room:
            keys = list(islice(found, min(BATCH_ENTRIES, len(found) * (size - room) // size + len(found) // 64 + 1)))
            gone = sum(map(len, map(_record, map(found.pop, keys))))
            self._found_size, self._has_all = self._found_size - gone, self._has_all and not gone

    def _items_at_hand(self) -> Iterator[tuple[Any, Any]]:
        for key in list(self._found | self.touched if self._found else self.touched):
            if (value := self.touched.get(key, ABSENT)) is not ABSENT:
                yield key, value
                continue
            with self._lock:
                found = self._found.get(key) or self._look_up(key)
                visited = self._visit(found.stored_key, found.record)
            yield from visited
            del visited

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
            if not (record := self._common.store.get(stored_key) if record is None else record):
                return []
            key, value = self._loaded(record)
            if key in self.touched or key in self._visited:
                return [(key, self.touched.get(key, self._visited.get(key)))]
            if can_change(value.__class__):
                self._found_size += 0 if key in self._found else len(record)
                self._visited[key], self._found[key] = value, Found(stored_key, record)
                self._until_weighing -= 1
                if self._until_weighing < 0:
                    self.weigh()
            return [(key, value)]

    def _write_used(self, values: dict[Any, Any]) -> None:
        held = self._still_held(values)
        self._write_values(values, self._stamp())
        for key, value in held.items():
            self.touched.setdefault(key, value)

    def _write_values(self, values: dict[Any, Any], stamp: bytes | None) -> None:
        """With no stamp, each keeps its own."""
        found, entries, count = self._found, iter(values.items()), 16
        while batch := list(islice(entries, count)):
            keys = list(map(_key, batch))
            known = list(map(found.get, keys))
            self._found_size -= sum(map(len, map(_record, filter(None, known))))
            looked_up = [it or self._look_up(key) for key, it in zip(keys, known, strict=True)]
            stored_keys, before = list(map(_stored_key, looked_up)), list(map(_record, looked_up))
            after = self._all_dumped(batch)
            if stamp != b"":
                after = list(map(add, map(stamp_of, before) if stamp is None else [stamp] * len(after), after))
            found.update(zip(keys, map(Found, stored_keys, after), strict=True))
            self._found_size += (size := sum(map(len, after)))
            self._new -= before.count(b"")
            differ = list(map(ne, before, after))
            self._write(*(list(compress(each, differ)) for each in (stored_keys, before, after)))
            self._make_room()
            count = max(1, min(BATCH_ENTRIES, BATCH_BYTES * len(batch) // size))

    def _all_dumped(self, entries: list[tuple[Any, Any]]) -> list[bytes]:
        try:
            return dump_entries(entries)
        except Exception:
            return [self._dumped(*entry) for entry in entries]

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
