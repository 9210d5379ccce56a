"""How a live broker waits: in short steps, with an empty chunk after each, so that checkpoints go on."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from broker_runtime.api.plugin import NO_ANSWER_YET, Chunk, Context

T = TypeVar("T")

STEP = 0.4


def idle_until(deadline: float, position: Any, context: Context) -> Iterator[Chunk]:
    while (left := deadline - time.monotonic()) > 0:
        context.stopping.wait(min(left, STEP))
        yield Chunk([], position)


def meanwhile(work: Callable[[], T], context: Context, position: Any = None) -> Generator[Chunk, None, T]:
    """Wait for a server on another thread. Use it as `result = yield from meanwhile(work, context)`."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not wait([result], STEP).done:
        context.health.outage = context.health.outage or NO_ANSWER_YET
        yield Chunk([], position)
    if context.health.outage is NO_ANSWER_YET:
        context.health.outage = None
    return result.result()
