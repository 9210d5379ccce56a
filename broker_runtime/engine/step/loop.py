"""The event loop of a brick with `async def`s. It runs while some thread waits for one, or on a thread of its own."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import wait
from functools import partial
from types import FrameType
from typing import Any

from broker_runtime.system.process import RUNNERS_POOL

TAKE_OVER_AFTER = 0.01
_END = object()


class Loop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._running = threading.Lock()
        self._tasks: set[asyncio.Task[None]] = set()  # the loop itself holds them only weakly
        self._left_running: set[asyncio.Task[Any]] = set()

    def run(self, awaitable: Awaitable[Any]) -> Any:
        if not self._running.acquire(blocking=False):
            return self._run_beside(awaitable)
        try:
            return self._loop.run_until_complete(awaitable)
        finally:
            self._running.release()

    def run_in_background(self) -> None:
        self._running.acquire()
        threading.Thread(target=self._loop.run_forever, name=f"{RUNNERS_POOL} loop", daemon=True).start()

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._loop.call_soon_threadsafe(self._start_task, coroutine)

    def leave_tasks_running(self) -> None:
        """Those that are there now, which `await_tasks` then never waits for."""
        self._left_running = asyncio.all_tasks(self._loop)

    def await_tasks(self, is_wanted: Callable[[FrameType], bool], patience: float) -> bool:
        """Returns whether the tasks with such a frame have ended in time."""

        def wanted() -> list[asyncio.Task[Any]]:
            tasks = asyncio.all_tasks(self._loop) - self._left_running
            return [task for task in tasks if any(map(is_wanted, task.get_stack(limit=1)))]

        while tasks := wanted():
            if self.run(asyncio.wait(tasks, timeout=patience))[1]:
                return False
        return True

    def canceller(self) -> Callable[[], object]:
        """Within a task: how any thread cancels it."""
        task = asyncio.current_task()
        assert task
        return partial(self._loop.call_soon_threadsafe, task.cancel)

    def _start_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := self._loop.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)

    def iterate(self, generator: AsyncIterator[Any]) -> Iterator[Any]:
        while (value := self.run(anext(generator, _END))) is not _END:
            yield value

    def _run_beside(self, coroutine: Any) -> Any:
        """Another thread runs the loop, as `process` does when `stop_processing` comes; but it may stop first."""
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        while not wait([future], TAKE_OVER_AFTER).done:
            if self._running.acquire(blocking=False):
                try:
                    self._loop.run_until_complete(asyncio.wrap_future(future, loop=self._loop))
                finally:
                    self._running.release()
        return future.result()
