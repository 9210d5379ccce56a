"""Cuts the next batch from the packets that wait, and decides how long it waits to fill."""

from collections import deque

from broker_runtime.data.blueprint import Node
from broker_runtime.data.codec.loads import NO_REQUEST
from broker_runtime.engine.step.work import Work

# With `batch_size` and no `batch_wait`, a batch waits while packets keep coming: so many seconds for the next, and in
# all. A finite run publishes only at its end, and so can wait longer. A caller's request never waits.
LINGER = {False: (0.5, 10.0), True: (0.02, 0.25)}  # by whether the run is endless


class Batcher:
    def __init__(self, node: Node, endless: bool, aligned: bool, tables: bool, cached: bool) -> None:
        self.size = node.batch_size or (1 << 16 if tables else 8192)
        self._merges = bool(node.batch_size or node.batch_wait)
        self._skips = cached  # only results that are matched by position may be of packets that are not neighbours
        self._wait = node.batch_wait
        self._linger = LINGER[endless]
        self._aligned = aligned
        self._first_at = self._last_at = 0.0

    def arrived(self, now: float, first: bool) -> None:
        self._first_at, self._last_at = now if first else self._first_at, now

    def due_at(self, waiting: deque[Work]) -> float:
        """When the next batch goes as it is, if nothing more comes."""
        if (self._wait is None and waiting[0].parcel.tags) or self._shares(waiting)[1]:
            return 0.0
        if self._wait is not None:
            return self._first_at + self._wait
        return min(self._last_at + self._linger[0], self._first_at + self._linger[1])

    def cut(self, waiting: deque[Work]) -> Work:
        parts = [work.cut(count) for work, count in self._shares(waiting)[0]]
        while waiting and not waiting[0].count:
            waiting.popleft()
        self._first_at = self._last_at
        return Work.joining(parts)

    def _shares(self, waiting: deque[Work]) -> tuple[list[tuple[Work, int]], bool]:
        """How many packets of which stretches make the next batch, and whether no more can join it."""
        shares: list[tuple[Work, int]] = []
        owner, room, place = self._owner(waiting[0], waiting[0].start), self.size, waiting[0].place
        for work in waiting:
            count = self._share(work, owner, room) if self._skips or work.place == place else 0
            shares += [(work, count)] if count else []
            room, place = room - count, place + count
            if count < work.count or not room or not self._merges:
                return shares, True
        return shares, False

    def _share(self, work: Work, owner: tuple[str, int], room: int) -> int:
        """How many of its first packets may go into a batch of `owner`'s."""
        most = min(room, work.count)
        if self._aligned and owner == (work.parcel.port, True) and min(work.tags, default=NO_REQUEST)[0]:
            return most
        looked_at = range(most if work.parcel.tags else 1)
        return next((index for index in looked_at if self._owner(work, work.start + index) != owner), most)

    def _owner(self, work: Work, index: int) -> tuple[str, int]:
        """Nothing shows that a brick has not sorted its batch. So requests share one only where it is ALIGNED."""
        request = work.parcel.tag(index)[0]
        return work.parcel.port, bool(request) if self._aligned else request
