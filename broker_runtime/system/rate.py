"""Keeps one replica to its part of a component's `rate`, with no word between replicas."""

import math
import threading
import time
from collections import deque

MARGIN = 1.03  # a call reaches its server a little after it is allowed, and not always equally late
CATCH_UP = 0.1  # seconds by which calls may come closer together after a hold-up
LATE = 0.03


class RateLimit:
    """Where it can, each replica gets a whole number of calls in any second. Otherwise they take turns by the clock."""

    def __init__(self, rate: float, replica: int, replicas: int) -> None:
        whole = math.floor(rate + 1e-9)
        quota = len(range(replica, whole, replicas)) if whole >= max(replicas, 0.98 * rate) else 0
        self._starts: deque[float] = deque(maxlen=quota)
        self._gap = MARGIN / quota if quota else MARGIN * replicas / rate
        self._turn = None if quota or replicas == 1 else self._gap * replica / replicas
        self._next = -math.inf
        self._lock = threading.Lock()

    def wait(self) -> None:
        """Until this thread may make a call."""
        with self._lock:
            while (delay := self.next_at(now := time.monotonic()) - now) > 0:
                time.sleep(delay)
            self.note_call(now)

    def next_at(self, now: float) -> float:
        if self._starts and len(self._starts) == self._starts.maxlen:
            return max(self._next, self._starts[0] + MARGIN)
        if self._turn is None:
            return self._next
        earliest = max(self._next, now - LATE)
        return earliest + (self._turn - (time.time() - now + earliest)) % self._gap

    def note_call(self, now: float) -> None:
        if self._starts.maxlen:
            self._next = max(self._next if self._starts else now, now - CATCH_UP) + self._gap
            self._starts.append(now)
        else:
            self._next = now + (self._gap if self._turn is None else self._gap / 2)
