"""The timers of a TimedState in a run. They are records too, and so are saved and moved with their keys."""

import math
import pickle

from broker_runtime.data.blueprint import PLACES
from broker_runtime.data.codec.keys import place_of
from broker_runtime.engine.keyed.manifest import Manifest
from broker_runtime.engine.keyed.records import TIMER, table_prefix
from broker_runtime.engine.keyed.stored import BATCH_ENTRIES, Common, Stored
from broker_runtime.engine.keyed.timed import Key, Timer, Timers

TIMER_SIZE = 600  # bytes in memory, and as many again that are left to the keys
_ZERO = 1 << 127
_EARLIEST, _LATEST = (-math.inf, 0), (math.inf, 0)


class StoredTimers(Timers, Stored):
    """A stored key is TIMER, the table, the time (16 bytes), the number (12) and the place (4)."""

    has_timers = True

    def __init__(self, name: str, common: Common) -> None:
        Timers.__init__(self)
        Stored.__init__(self, name, TIMER + table_prefix(name)[1:], common)
        self._number, self._step = common.share.low, PLACES  # so that no two replicas give the same number
        self._most = common.room // TIMER_SIZE + 2 * BATCH_ENTRIES
        self._floor: tuple[float, int] = _LATEST  # no stored timer is earlier

    def __len__(self) -> int:
        return len(self._keys) + self.stored.keys

    def add(self, time: int, key: Key, number: int = 0) -> Timer:
        if len(self._heap) > self._most:
            self.flush()
        return Timers.add(self, time, key, number)

    def cancel(self, timer: Timer, key: Key) -> None:
        if timer[1] in self._keys or not self.stored.keys:
            return super().cancel(timer, key)
        stored_key = self._stored_key(timer, key)
        return self._write([stored_key], [self._common.store.get(stored_key)], [b""])

    def flush(self) -> None:
        while self._heap:
            self.write_ahead()
        self.stored.note = pickle.dumps(self._number // PLACES, 5)

    @property
    def unwritten(self) -> int:
        return len(self._keys)

    def write_ahead(self) -> None:
        """The end of the heap, which leaves a heap."""
        heap, keys = self._heap, self._keys
        some = [(timer, key) for timer in heap[-BATCH_ENTRIES:] if (key := keys.pop(timer[1], None))]
        self._floor = min([self._floor, *heap[-BATCH_ENTRIES:]])
        del heap[-BATCH_ENTRIES:]
        self._write([self._stored_key(*it) for it in some], [b""] * len(some), [pickle.dumps(it, 5) for it in some])

    def drop_touched(self) -> None:
        self._heap.clear()
        self._keys.clear()
        self._floor = _EARLIEST

    def take_over(self, manifests: list[Manifest], moved: bool) -> None:
        super().take_over(manifests, moved)
        count = max(pickle.loads(it.tables[self.name].note) for it in manifests)
        self._number = count * PLACES + self._common.share.low

    def _bring_first(self, until: float) -> None:
        if self._floor[0] > until or not self.stored.keys or (self._heap and self._heap[0] < self._floor):
            return
        store, end = self._common.store, until + 1
        keys = store.timers_before(self.prefix + _sortable(end))
        self._write(keys, records := list(map(store.get, keys)), [b""] * len(keys))
        self._floor = end, 0
        for record in records:
            (time, number), key = pickle.loads(record)
            Timers.add(self, time, key, number)
            self._floor = time, number + 1

    def _stored_key(self, timer: Timer, key: Key) -> bytes:
        return self.prefix + _sortable(timer[0]) + (timer[1] << 32 | place_of(key[0])).to_bytes(16)


def _sortable(time: float) -> bytes:
    return (int(max(-_ZERO, min(time, _ZERO - 1))) + _ZERO).to_bytes(16)
