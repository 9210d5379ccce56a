"""The event loop of a brick with `async def`s. It runs only while some thread waits for one of them."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Iterator
from concurrent.futures import wait
from typing import Any

TAKE_OVER_AFTER = 0.01
_END = object()


class Loop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._running = threading.Lock()

    def run(self, awaitable: Awaitable[Any]) -> Any:
        if not self._running.acquire(blocking=False):
            return self._run_beside(awaitable)
        try:
            return self._loop.run_until_complete(awaitable)
        finally:
            self._running.release()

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
