"""Where a call runs: on the step's own thread, on one of a pool, or as a task. Each knows how to interrupt it."""

import math
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from queue import SimpleQueue
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

from broker_runtime.engine.step.call import Call
from broker_runtime.engine.step.deadlines import Deadlines, TimedOut
from broker_runtime.system.signals import raise_in

if TYPE_CHECKING:
    from broker_runtime.engine.step.loop import Loop

T = TypeVar("T")
INTERRUPT = signal.SIGUSR2


class Alarm:
    """For calls on the main thread. A signal also breaks a wait for a socket or a sleep."""

    def __init__(self, deadlines: Deadlines, present: Callable[[], Call]) -> None:
        self._deadlines, self._present = deadlines, present
        self._began = math.inf  # the present call
        signal.signal(INTERRUPT, self._raise)

    def run(self, function: Callable[[], T]) -> T:
        """It makes one call, or several through `timing`."""
        self._began = time.monotonic()
        self._deadlines.begin(self, self._interrupt, self._since)
        try:
            return function()
        finally:
            self._began = math.inf
            self._deadlines.end(self)

    def timing(self, process: Callable[[Any], T]) -> Callable[[Any], T]:
        def timed(packet: Any, now: Callable[[], float] = time.monotonic) -> T:
            self._began = now()
            return process(packet)

        return timed

    def _since(self) -> float:
        return min(self._began if self._present().inside else math.inf, time.monotonic())

    def _interrupt(self) -> None:
        signal.pthread_kill(threading.main_thread().ident or 0, INTERRUPT)

    def _raise(self, _: int, frame: FrameType | None) -> None:
        is_between_calls = frame and frame.f_code.co_filename == __file__
        if not is_between_calls and self._since() + self._deadlines.timeout <= time.monotonic():
            raise TimedOut


class Threads:
    """A thread cannot be stopped. One that is overdue is left behind, and raises as soon as it is back in Python."""

    def __init__(self, deadlines: Deadlines | None, most_left_behind: int) -> None:
        self._deadlines = deadlines
        self._most_left_behind = most_left_behind
        self._jobs: SimpleQueue[tuple[Call, Callable[[], Any], Callable[[Any], None]]] = SimpleQueue()
        self._idle: deque[None] = deque()  # one for each thread that is free; a Semaphore costs ten times as much
        self._left_behind: list[threading.Thread] = []

    def submit(self, call: Call, function: Callable[[], Any], done: Callable[[Any], None]) -> None:
        """`done` gets what the function returns or raises."""
        self._jobs.put((call, function, done))
        if self._idle:
            self._idle.pop()
        else:
            threading.Thread(target=self._serve, name="call", daemon=True).start()

    def _serve(self) -> None:
        with suppress(TimedOut):
            while self._run(*self._jobs.get()):
                pass

    def _run(self, call: Call, function: Callable[[], Any], done: Callable[[Any], None]) -> bool:
        first, thread = threading.Lock(), threading.current_thread()  # of the call's return and its deadline
        if self._deadlines:
            self._deadlines.begin(call, lambda: self._leave_behind(call, thread, first, done))
        try:
            result = function()
        except BaseException as error:
            result = error
        if not first.acquire(blocking=False):
            return False
        if self._deadlines:
            self._deadlines.end(call)
        self._idle.append(None)
        done(result)
        return True

    def _leave_behind(self, call: Call, thread: threading.Thread, first: Any, done: Callable[[Any], None]) -> None:
        assert self._deadlines
        self._left_behind = [each for each in self._left_behind if each.is_alive()]
        # Past the limit the deadline stays, and so ends the process with all of them.
        if len(self._left_behind) < self._most_left_behind and first.acquire(blocking=False):
            self._left_behind.append(thread)
            raise_in(thread, TimedOut)
            self._deadlines.end(call)
            done(TimedOut())


class Tasks:
    def __init__(self, loop: "Loop", deadlines: Deadlines | None) -> None:
        self._loop, self._deadlines = loop, deadlines
        loop.run_in_background()

    def submit(self, call: Call, function: Callable[[], Coroutine[Any, Any, Any]], done: Callable[[Any], None]) -> None:
        self._loop.spawn(self._run(call, function, done))

    async def _run(self, call: Call, function: Callable[[], Any], done: Callable[[Any], None]) -> None:
        expired: list[object] = []
        if self._deadlines:
            cancel = self._loop.canceller()
            self._deadlines.begin(call, lambda: expired.append(True) or cancel())  # type: ignore[func-returns-value]
        try:
            result = await function()
        except BaseException as error:
            result = TimedOut().with_traceback(error.__traceback__) if expired else error
        if self._deadlines:
            self._deadlines.end(call)
        done(result)
