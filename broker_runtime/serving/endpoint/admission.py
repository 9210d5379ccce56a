"""Whether an endpoint has room for one more request. A quick refusal is better than an answer that comes too late."""

import time
from collections import deque

from broker_runtime.builtin.brokers.endpoint import EndpointSettings
from broker_runtime.serving.endpoint.refusal import Refusal

MOST_BYTES = 256 << 20
SMALL_BYTES = 64 << 10  # such requests have room even beside uploads that have taken it all
SAMPLES, LEAST_SAMPLES, STALLS = 32, 6, 2


class Admission:
    def __init__(self, settings: EndpointSettings) -> None:
        self.bytes = 0  # of the bodies that are arriving, and of the requests that wait
        self._most_callers = settings.max_pending
        self._longest_wait = settings.max_wait or settings.timeout
        self._takes: deque[tuple[float, int]] = deque(maxlen=SAMPLES)  # seconds that so many requests took to leave
        self._taken_at, self._taken = 0.0, 0
        self._pace = 0.0  # seconds a request, while the flow is busy

    def check(self, callers: int, queued: int, size: int) -> None:
        if callers >= self._most_callers:
            raise Refusal(503, f"{callers} callers are waiting already, so the request was not taken. Try again.")
        if queued * self._pace > self._longest_wait:
            raise Refusal(503, f"The request would wait over {self._longest_wait:g} s, and was not taken. Try again.")
        if size > SMALL_BYTES:
            self.check_room(size)

    def check_room(self, size: int) -> None:
        if self.bytes + size > MOST_BYTES:
            raise Refusal(503, f"Other requests fill the {MOST_BYTES >> 20} MiB that may wait here. Try again.")

    def note_take(self, count: int, left_some: bool) -> None:
        """Only while requests queue does the time between takes show how fast the flow is."""
        now = time.monotonic()
        if self._taken:
            self._takes.append((now - self._taken_at, self._taken))
            if len(self._takes) >= LEAST_SAMPLES:
                usual = sorted(self._takes)[:-STALLS]  # a recovery or a checkpoint says nothing of the next request
                self._pace = sum(seconds for seconds, _ in usual) / sum(taken for _, taken in usual)
        self._taken_at, self._taken = now, count if left_some else 0
