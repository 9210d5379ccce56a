"""The links into a member, and the frames that wait on them."""

from collections import deque
from collections.abc import Callable

from broker_runtime.data.graph import carries_time
from broker_runtime.engine.member.role import Assignment
from broker_runtime.engine.wire.frames import Mark, links_of
from broker_runtime.engine.wire.receiving import Arrival, Subscription


class Inputs:
    def __init__(self, assignment: Assignment) -> None:
        blueprint = assignment.blueprint
        links = links_of(blueprint, assignment.node.name)
        self.all = [Subscription(link) for link in links if link.receiver == assignment.member]
        self.forward = [one for one in self.all if not one.ends.connection.back_edge]
        self.first = [one for one in self.all if one.ends.connection.first]
        self.timed = [one for one in self.forward if carries_time(blueprint, one.ends.connection.source)]
        self.heads_loop = len(self.forward) < len(self.all)
        self._placement = assignment.placement
        self._urgent: deque[Arrival] = deque()  # back edges and `first` inputs
        self._ordinary: deque[Arrival] = deque()

    def connect(
        self,
        addresses: dict[str, str],
        generation: str,
        deliver: Callable[[Arrival], None],
        broken: Callable[[str], None],
    ) -> None:
        for one in self.all:
            one.start(self._placement, addresses[one.ends.sender], generation, deliver, broken)

    def add(self, arrival: Arrival) -> None:
        connection = arrival.source.ends.connection
        (self._urgent if connection.first or connection.back_edge else self._ordinary).append(arrival)

    def waiting(self, first_only: bool) -> deque[Arrival] | None:
        return self._urgent or (None if first_only else self._ordinary)

    def frames_done(self) -> dict[str, int]:
        return {one.ends.name: one.done for one in self.all}

    def time_marks(self) -> list[Mark]:
        return [one.mark for one in self.timed]


def ended(links: list[Subscription]) -> bool:
    return all(one.mark.end for one in links)
