"""Packets that belong to no call, such as those of a brick's own threads. They wait for the step's own thread."""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Literal

MOST_WAITING = 10_000

# What becomes of one:
#   idle       it queues until it is taken, and its thread waits while the queue is long
#   calling    it queues, but its thread never waits, as the call may be waiting for that very thread
#   streaming  it is sent at once
Phase = Literal["idle", "calling", "streaming"]


class LoosePackets:
    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._phase: Phase = "idle"
        self._awaited = False
        self._waiting: deque[tuple[str, bytes]] = deque()

    @property
    def are_streamed(self) -> bool:
        return self._phase == "streaming"

    def stream(self) -> None:
        self._phase = "streaming"

    @contextmanager
    def calling(self) -> Iterator[None]:
        before = self._phase
        self._phase = "calling" if before == "idle" else before
        try:
            yield
        finally:
            self._phase = before

    @contextmanager
    def unhindered(self) -> Iterator[None]:
        """While something waits for the brick's own threads, they never wait here."""
        self._awaited = True
        try:
            yield
        finally:
            self._awaited = False

    def add(self, port: str, packet: bytes) -> None:
        while len(self._waiting) > MOST_WAITING and self._phase == "idle" and not self._awaited:
            time.sleep(0.005)
        self._waiting.append((port, packet))
        if len(self._waiting) == 1:
            self._wake()

    def take(self) -> list[tuple[str, bytes]]:
        return [self._waiting.popleft() for _ in range(len(self._waiting))]

    def unsent(self) -> list[tuple[str, bytes]]:
        return list(self._waiting)

    def restore(self, unsent: list[tuple[str, bytes]], ports: Collection[str] | None) -> None:
        # What `setup` emitted went out the first time.
        self._waiting = deque(packet for packet in unsent if ports is None or packet[0] in ports)
