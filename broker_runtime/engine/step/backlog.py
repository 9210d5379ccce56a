"""All that a step has accepted and not yet passed on: which call may start next, and which results may leave."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

from broker_runtime.data.codec.loads import Load
from broker_runtime.engine.step.requests import Turns
from broker_runtime.engine.step.work import Outcome, Work

# Results that wait for an earlier packet's, and calls that wait for their key. Past these, no new packet is begun.
HELD_PACKETS = 20_000
HELD_BYTES = 256 << 20


class Backlog:
    """A packet is waiting, then open (ready, held back by its key, or in a call), then finished, and then gone."""

    def __init__(
        self, ordered: bool, keys_of: Callable[[Work], frozenset[object]] | None, by_request: bool = False
    ) -> None:
        self.turns = Turns() if ordered and by_request else None
        self.accepted = 0
        self.unfinished = 0
        self.waiting: deque[Work] = deque()
        self._ordered = ordered and not by_request
        self._keys_of = keys_of
        self._open: dict[int, Work] = {}  # by place
        self._ready: list[int] = []  # a heap of places
        self._by_key: dict[object, deque[Work]] = {}
        self._finished: dict[int, Outcome] = {}
        self._held_bytes = 0
        self._next = 0  # the place whose turn it is, where order is kept

    def accept(self, count: int) -> range:
        self.accepted += count
        self.unfinished += count
        return range(self.accepted - count, self.accepted)

    @property
    def passed(self) -> int:
        """All packets before this place are gone."""
        if self._ordered:
            return self._next
        return min([self.accepted, *self._open, *self._finished, *(work.place for work in islice(self.waiting, 1))])

    @property
    def has_ready(self) -> bool:
        return bool(self._ready)

    @property
    def has_turn(self) -> bool:
        """Whether `take_next` has something."""
        return self._next_to_leave() in self._finished

    @property
    def head_is_next(self) -> bool:
        """Whether all before the first waiting packet is gone."""
        return not self._open and self.waiting[0].place == self._next

    def is_full(self, in_flight: int) -> bool:
        """A cached result may wait for a packet that has not begun, so it is never full while none has."""
        held = len(self._open) + len(self._finished) - in_flight
        return bool(self._open) and (held > HELD_PACKETS or self._held_bytes > HELD_BYTES)

    def open(self, work: Work) -> None:
        """It has been cut from those that wait."""
        self._open[work.place] = work
        if self._keys_of:
            work.keys = self._keys_of(work)
            self._held_bytes += work.parcel.size_each * work.count
            for key in work.keys:
                self._by_key.setdefault(key, deque()).append(work)
        self._ready_if_first(work)

    def next_call(self) -> Work:
        return self._open[heapq.heappop(self._ready)]

    def close(self, work: Work, outcomes: list[Outcome], again: list[Work]) -> None:
        """Its call is over. The packets that are tried `again` keep their turn."""
        del self._open[work.place]
        self._open.update((part.place, part) for part in again)
        for outcome in outcomes:
            self.finish(outcome)
        for part in self._pass_keys_on(work, again) if self._keys_of else again:
            self._ready_if_first(part)

    def finish(self, outcome: Outcome) -> None:
        self._finished[outcome.place] = outcome
        outcome.size = sum([item.size if isinstance(item, Load) else len(item) for _, item in outcome.results])
        self._held_bytes += outcome.size
        if self.turns:
            self.turns.finish(range(outcome.place, outcome.place + outcome.packets))

    def skip(self, count: int) -> None:
        """The first packets that waited are gone, by a way of their own."""
        self._next += count
        self.unfinished -= count

    def take_next(self) -> Outcome | None:
        """An outcome whose turn has come."""
        if outcome := self._finished.pop(self._next_to_leave(), None):
            if self.turns:
                self.turns.due.popleft()
            self._held_bytes -= outcome.size
            self.skip(outcome.packets)
        return outcome

    def in_order(self) -> Iterator[Work | Outcome]:
        """All that is unfinished. A stretch from which cached packets are missing comes in pieces."""
        pieces = [piece for work in (*self._open.values(), *self.waiting) for piece in _unbroken(work)]
        everything: list[Work | Outcome] = [*pieces, *self._finished.values()]
        return iter(sorted(everything, key=lambda each: each.place))

    def is_first(self, work: Work) -> bool:
        """Whether its results could leave now."""
        if self.turns:
            return self.turns.is_first(work.place, work.place) and not self.turns.due
        return not self._ordered or work.place == self._next

    def _next_to_leave(self) -> int:
        return self._next if self._ordered else next(iter(self.turns.due if self.turns else self._finished), -1)

    def _pass_keys_on(self, work: Work, again: list[Work]) -> list[Work]:
        """Returns those that may be first now."""
        assert self._keys_of
        self._held_bytes -= work.parcel.size_each * (work.count - sum(part.count for part in again))
        for key in work.keys:
            self._by_key[key].popleft()
        for part in reversed(again):
            part.keys = self._keys_of(part)
            for key in part.keys:
                self._by_key[key].appendleft(part)
        for key in [key for key in work.keys if not self._by_key[key]]:
            del self._by_key[key]
        return list({*again, *(self._by_key[key][0] for key in work.keys if key in self._by_key)})

    def _ready_if_first(self, work: Work) -> None:
        if all(self._by_key[key][0] is work for key in work.keys):
            heapq.heappush(self._ready, work.place)


def _unbroken(work: Work) -> Iterator[Work]:
    if work.count and work.places[work.stop - 1] - work.place == work.count - 1:
        yield work
    else:
        yield from (work.again(index, index + 1) for index in range(work.count))
