"""Adds up the time that one thread spends in some state, for another thread to read."""

import time
from collections.abc import Callable


class Stopwatch:
    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._state = 0.0, 0.0, 0.0  # the sum so far, since when it runs, and at which pace; replaced whole

    @property
    def seconds(self) -> float:
        so_far, since, pace = self._state
        return so_far + pace * (self._now() - since)

    @property
    def is_running(self) -> bool:
        return bool(self._state[2])

    def run(self, pace: float = 1.0) -> None:
        (so_far, since, before), now = self._state, self._now()
        self._state = so_far + before * (now - since), now, pace

    def stop(self) -> None:
        if self._state[2]:
            self.run(0.0)
