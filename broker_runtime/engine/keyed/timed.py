"""Keyed state with timers, on which the ready-made bricks stand."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from typing import Any, Protocol

from broker_runtime.api.keyed import KeyedState
from broker_runtime.engine.keyed.manifest import Share

Key = tuple[Any, ...]  # its first part is the key by which the packets are grouped, whole
Timer = tuple[int, int]  # its time and its number, by which it takes its turn


class Timers:
    """A run puts its own in the place of this one, which has them all in memory."""

    def __init__(self) -> None:
        self._heap: list[Timer] = []  # also of cancelled ones
        self._keys: dict[int, Key] = {}  # by number
        self._number, self._step = 0, 1

    def __len__(self) -> int:
        return len(self._keys)

    def add(self, time: int, key: Key, number: int = 0) -> Timer:
        """One that is set again may keep its `number`."""
        if not number:
            number = self._number = self._number + self._step
        heappush(self._heap, timer := (time, number))
        self._keys[number] = key
        return timer

    def cancel(self, timer: Timer, key: Key) -> None:
        """It may have been taken already."""
        self._keys.pop(timer[1], None)
        if len(self._heap) > 2 * len(self._keys) + 64:
            self._heap[:] = [it for it in self._heap if it[1] in self._keys]
            heapify(self._heap)

    def take(self, until: float) -> Iterator[tuple[Timer, Key]]:
        """Those that are due, in their order, with any that are added meanwhile."""
        heap, keys = self._heap, self._keys
        while True:
            self._bring_first(until)
            if not heap or heap[0][0] > until:
                return
            timer = heappop(heap)
            if key := keys.pop(timer[1], None):
                yield timer, key

    def _bring_first(self, until: float) -> None:
        """See that the first timer is in memory, if it is due."""


class Keeper(Protocol):
    """Has a little state that belongs to no key."""

    def note(self) -> Any:
        """For a checkpoint."""

    def resume(self, notes: list[tuple[Share, Any]]) -> None:
        """From its own note; or from those of all replicas, if the keys have moved; or from none."""


class TimedState(KeyedState[Key, Any]):
    """To change a part of a value after asking for another key, its brick must still hold the whole value."""

    TRANSIENT = ("timers", "keeper", "is_used")

    def __init__(self, keeper: Keeper) -> None:
        super().__init__()
        self.timers, self.keeper = Timers(), keeper
        self.is_used = True  # else it does not count as state
