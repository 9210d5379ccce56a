"""Interrupts the calls that outlast their `timeout`, and ends the process where that does not help."""

import faulthandler
import math
import threading
import time
from collections.abc import Callable
from typing import IO

GRACE = 1.5  # seconds for an interrupted call to return
SLACK = GRACE / 3  # of those, so many may be gone by the time that it begins

_fatal: dict["Deadlines", tuple[float, IO[str]]] = {}  # a process has one such timer, for all of its bricks
_arming = threading.Lock()


class TimedOut(BaseException):
    """Raised within a call. It is no Exception, so that the brick's own retries do not swallow it."""


class Deadlines:
    def __init__(self, timeout: float, trace: IO[str] | None) -> None:
        """The process ends only where there is a `trace` file, in which its successor finds why."""
        self.timeout, self._trace = timeout, trace
        self._running: dict[object, tuple[float, Callable[[], object] | None]] = {}  # oldest first
        self._series: tuple[object, Callable[[], object], Callable[[], float]] | None = None
        self._changed = threading.Condition()
        self._fatal_at = math.inf
        threading.Thread(target=self._watch, name="deadlines", daemon=True).start()

    def begin(self, call: object, interrupt: Callable[[], object], began: Callable[[], float] | None = None) -> None:
        """With `began`, it is a series of calls with no other beside it, and that says when the present one began."""
        with self._changed:
            self._running[call] = time.monotonic() + self.timeout, interrupt
            self._series = (call, interrupt, began) if began else None
            if len(self._running) == 1:
                self._arm()

    def end(self, call: object) -> None:
        with self._changed:
            self._running.pop(call, None)
            self._series = None
            self._arm()

    def _arm(self) -> None:
        """By a thread of C's, which needs no GIL."""
        fatal_at = next((deadline + GRACE for deadline, _ in self._running.values()), math.inf)
        if self._trace is None or 0 <= fatal_at - self._fatal_at < SLACK / 2:
            return
        self._fatal_at = fatal_at
        with _arming:
            _fatal[self] = fatal_at, self._trace
            first, trace = min(_fatal.values(), key=lambda each: each[0])
            if first < math.inf:
                faulthandler.dump_traceback_later(max(first - time.monotonic(), 0.1), file=trace, exit=True)
            else:
                faulthandler.cancel_dump_traceback_later()

    def _watch(self) -> None:
        """It never sleeps for longer than the timeout, so no call that begins meanwhile need wake it."""
        with self._changed:
            while True:
                self._follow_series()
                call = next((call for call, (_, interrupt) in self._running.items() if interrupt), None)
                deadline, interrupt = self._running.get(call, (time.monotonic() + self.timeout, None))
                if interrupt and deadline <= time.monotonic():
                    self._running[call] = deadline, None
                    interrupt()
                else:
                    self._changed.wait(min(deadline - time.monotonic(), SLACK / 2))

    def _follow_series(self) -> None:
        if self._series:
            call, interrupt, began = self._series
            if (deadline := began() + self.timeout) > self._running[call][0]:
                self._running[call] = deadline, interrupt
                self._arm()
