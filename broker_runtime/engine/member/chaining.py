"""Lets a sender in the same process work for an idle member, so that a packet changes neither thread nor core.

It is for members whose code neither waits nor minds which thread calls it. Only the thread that has the turn works.
No checkpoint counts such packets as a frame: their receiver cannot say that it is quiet until it has the turn back.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from queue import Empty, SimpleQueue
from typing import Any

from broker_runtime.data.codec.loads import Load
from broker_runtime.engine.wire.near import NearLink
from broker_runtime.engine.wire.pace import Pace
from broker_runtime.engine.wire.receiving import Subscription
from broker_runtime.system.owners import work_for

DEEPEST = 12  # members for which one thread works at once, as each takes some of Python's stack
FIRST_LOOK, LATEST_LOOK = 0.001, 0.03  # seconds until it looks whether a source has fallen silent


class _Depth(threading.local):
    members = 0


_depth = _Depth()


class Chaining:
    def __init__(
        self, member: str, pace: Pace, events: SimpleQueue[Any], work: Callable[[Subscription, Load], bool]
    ) -> None:
        """On the member's own thread. `work` returns whether the member is idle again."""
        self.pace = pace
        self.is_lent = False  # another thread is at work for it
        self._member, self._events, self._work = member, events, work
        self._turn = threading.Lock()
        self._turn.acquire()
        self._is_idle = False
        self._context = Context()  # its own thread's, in which others work for it
        self._turns = 0  # that others have had since its own thread last looked

    def await_event(self) -> Any:
        """On its own thread, when it has nothing to do and no timer."""
        self._context, self._is_idle = copy_context(), True
        self._turn.release()
        try:
            return self._next_event()
        finally:
            self._is_idle = False
            self._turn.acquire()
            for variable, value in self._context.items():
                variable.set(value)

    def work_on(self, source: Subscription, take: Callable[[], Load | None]) -> bool:
        """Not while the sender handles an exception, which would show in the tracebacks of this member's."""
        if _depth.members >= DEEPEST or sys.exception() or not self._turn.acquire(blocking=False):
            return False
        try:
            if load := self._is_idle and take():
                self._work_as_member(source, load)
            return bool(load)
        finally:
            self._turn.release()

    def _work_as_member(self, source: Subscription, load: Load) -> None:
        """What goes wrong is the member's failure, and so becomes an event for its own thread."""
        sender, is_idle, event = work_for(self._member), False, None
        _depth.members += 1
        self.is_lent = True
        try:
            is_idle = self._context.run(self._work, source, load)
        except Exception as error:
            event = error
        finally:
            self.is_lent = False
            _depth.members -= 1
            work_for(sender)
            self._turns += 1
            if not is_idle:
                self._is_idle = False
                self._events.put(event)

    def _next_event(self) -> Any:
        """A source in full flow brings its packets by itself, and each look would take the GIL from it."""
        event, wait = self._events.get(), FIRST_LOOK
        while isinstance(event, NearLink) and not event.has_frames and self._turns > 1:
            self._turns = 0
            with suppress(Empty):
                other = self._events.get(timeout=wait)
                self._events.put(event)
                return other
            wait = min(2 * wait, LATEST_LOOK)
        self._turns = 0
        return event
