"""The links into a member, and the frames that wait on them."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from broker_runtime.data.graph import carries_time
from broker_runtime.engine.member.event_time import joint_mark
from broker_runtime.engine.member.role import Assignment
from broker_runtime.engine.wire.frames import Frame, Mark, links_of
from broker_runtime.engine.wire.near import Chainable, NearLink
from broker_runtime.engine.wire.pace import Pace
from broker_runtime.engine.wire.receiving import Arrival, Subscription


class Progress(NamedTuple):
    """How far all inputs together had come at some moment."""

    first_ended: bool = False
    forward_ended: bool = False
    all_ended: bool = False
    time: Mark = Mark()
    last_time: Mark = Mark()  # if all had ended


class Inputs:
    def __init__(self, assignment: Assignment) -> None:
        blueprint = assignment.blueprint
        links = links_of(blueprint, assignment.node.name)
        self.all = [Subscription(link) for link in links if link.receiver == assignment.member]
        self.forward = [one for one in self.all if not one.ends.connection.back_edge]
        self.first = [one for one in self.all if one.ends.connection.first]
        self.timed = [one for one in self.forward if carries_time(blueprint, one.ends.connection.source)]
        self.heads_loop = len(self.forward) < len(self.all)
        self._placement, self._near = assignment.placement, assignment.group.outboxes if assignment.group else {}
        self._urgent: deque[Arrival] = deque()  # back edges and `first` inputs
        self._ordinary: deque[Arrival] = deque()
        self._unacknowledged: set[Subscription] = set()
        self._taken_since, self._done = 0.0, 0

    def connect(
        self,
        addresses: dict[str, str],
        generation: str,
        deliver: Callable[[Arrival | NearLink], None],
        broken: Callable[[str], None],
        receiver: Chainable | None,
    ) -> None:
        for one in self.all:
            if outbox := self._near.get(one.ends.sender):
                NearLink(one, outbox, generation, deliver, receiver)
            else:
                one.start(self._placement, addresses[one.ends.sender], generation, deliver, broken)

    def add(self, arrival: Arrival) -> None:
        connection = arrival.source.ends.connection
        (self._urgent if connection.first or connection.back_edge else self._ordinary).append(arrival)

    def waiting(self, first_only: bool) -> deque[Arrival] | None:
        return self._urgent or (None if first_only else self._ordinary)

    def frames_done(self) -> dict[str, int]:
        return {one.ends.name: one.done for one in self.all}

    def progress(self) -> Progress:
        marks = [one.mark for one in self.timed]
        last = joint_mark(Mark(mark.watermark, mark.kind, end=True) for mark in marks)
        return Progress(_ended(self.first), _ended(self.forward), _ended(self.all), joint_mark(marks), last)

    def take(self, source: Subscription, frame: Frame, now: float) -> None:
        source.take(frame)
        self._taken_since = self._taken_since if self._unacknowledged else now
        self._unacknowledged.add(source)

    def acknowledge(self, pace: Pace, done: int, now: float) -> None:
        """There is room for more. `done` counts the packets that the member has finished in all."""
        if self._unacknowledged and done > self._done:
            pace.measure(done - self._done, now - self._taken_since)
            self._done = done
        while self._unacknowledged:
            self._unacknowledged.pop().acknowledge(pace)

    def count_from(self, done: int) -> None:
        self._done = done


def _ended(links: list[Subscription]) -> bool:
    return all(one.mark.end for one in links)
