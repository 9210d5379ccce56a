"""The time, and the wish to stop that cuts every wait short."""

import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from broker_runtime.system.signals import heeding_stops

T = TypeVar("T")


class StoppableClock:
    def __init__(self) -> None:
        self.stopping = threading.Event()
        self.insisting = False  # a second Ctrl-C

    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> bool:
        """False if it is time to stop."""
        return not self.stopping.wait(seconds)

    def sleep_until(self, moment: float) -> bool:
        # In short steps, as the machine may be suspended or its clock set.
        while (left := moment - self.now()) > 0:
            if not self.sleep(min(left, 10)):
                return False
        return not self.stopping.is_set()

    def heeding_signals(self, work: Callable[[], T]) -> T:
        """`work` gets a thread of its own: a handler must not interrupt one that holds the event's lock."""

        def heed(number: int, _: object) -> None:
            self.insisting |= self.stopping.is_set() and number == signal.SIGINT
            self.stopping.set()

        with heeding_stops(heed), ThreadPoolExecutor(1) as pool:
            return pool.submit(work).result()
