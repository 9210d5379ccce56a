"""The ready-made collator on a request's way. By order or key alone, it could put two callers' packets together."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from broker_runtime.builtin.bricks.collator import Waiting
from broker_runtime.engine.member.role import Assignment, Outlets
from broker_runtime.serving.endpoint.processors import TracedProcessor


class TracedCollator(TracedProcessor):
    """Gives each request a state of its own."""

    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        self._by_request: dict[int, Waiting] = {}

    def snapshot(self, finished: bool) -> bytes:
        # All has drained, so what still waits will get no partner.
        while self._by_request:
            with self._holding(self._by_request.popitem()[1]):
                self.instance.object.finish()
        return super().snapshot(finished)

    def _call_for(self, place: int, call: Callable[[Any], Any], given: Any, deliver: Callable[[Any], None]) -> None:
        request = self._open[place][0]
        if not request:
            return super()._call_for(place, call, given, deliver)
        with self._holding(state := self._by_request.setdefault(request, Waiting())):
            super()._call_for(place, call, given, deliver)
        if not state.count:
            del self._by_request[request]

    @contextmanager
    def _holding(self, state: Waiting) -> Iterator[None]:
        attributes = vars(self.instance.object)
        shared, attributes["state"] = attributes["state"], state
        try:
            yield
        finally:
            attributes["state"] = shared
