"""What a step knows of the requests that its packets belong to: which are given up, and whose turn it is in each."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from broker_runtime.data.codec.loads import NO_REQUEST, Tag

REMEMBERED = 1 << 16  # cancelled requests; the packets of older ones have long passed

Notice = Literal["cancel", "wait", "go on"]


class Cancelled(BaseException):
    """Raised within a call whose caller has left. It is no Exception, so that the brick does not swallow it."""


def wants_stream(tag: Tag) -> bool:
    return bool(tag[0] & 1)


class Notices:
    """What endpoints have said. Any thread may add to it."""

    def __init__(self) -> None:
        self.cancelled: dict[int, None] = {}
        self.behind: set[int] = set()  # streams whose callers have yet to read what they were sent
        self.cancellers: dict[object, tuple[int, Callable[[], object]]] = {}  # by task, its request and what ends it

    def hear(self, notices: Iterable[tuple[int, Notice]]) -> None:
        for request, notice in notices:
            self.behind.add(request) if notice == "wait" else self.behind.discard(request)
            if notice == "cancel":
                self.cancelled[request] = None
        for request in list(self.cancelled)[: REMEMBERED // 2] if len(self.cancelled) > REMEMBERED else ():
            self.cancelled.pop(request, None)
        for task, (request, cancel) in self.cancellers.copy().items():
            if request in self.cancelled and self.cancellers.pop(task, None) is not None:
                cancel()

    def are_cancelled(self, tags: Sequence[Tag]) -> bool:
        return bool(tags) and all(request in self.cancelled for request, _ in tags)


class Turns:
    """Keeps the order within each request, and among the packets of none. No request waits for another."""

    def __init__(self) -> None:
        self._places: dict[int, deque[int]] = {}  # by request, those that are not gone
        self._requests: dict[int, int] = {}  # by place; a packet that is all of its request needs no turn
        self._waiting: dict[int, range] = {}  # finished stretches, by the place that must come first in its request
        self.due: deque[int] = deque()  # the first places of those that may leave

    def note(self, places: Sequence[int], tags: Sequence[Tag]) -> None:
        for place, (request, divisor) in zip(places, tags or [NO_REQUEST] * len(places), strict=True):
            if divisor > 1 or not request:
                self._requests[place] = request
                self._places.setdefault(request, deque()).append(place)

    def is_first(self, place: int, among: int) -> bool:
        """Whether no packet of its request is left before the place `among`."""
        return place not in self._requests or self._places[self._requests[place]][0] >= among

    def finish(self, places: range) -> None:
        if not self._requests:
            return self.due.append(places.start)
        finished = [places]
        while finished:
            places = finished.pop()
            if (blocked := next((it for it in places if not self.is_first(it, places.start)), None)) is not None:
                self._waiting[blocked] = places
                continue
            self.due.append(places.start)
            for request in [self._requests.pop(place) for place in places if place in self._requests]:
                (left := self._places[request]).popleft()
                if not left:
                    del self._places[request]
                elif left[0] in self._waiting:
                    finished.append(self._waiting.pop(left[0]))
