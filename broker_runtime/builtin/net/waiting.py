"""How a live broker waits: in short steps, with an empty chunk after each, so that checkpoints go on."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from broker_runtime.api.plugin import Chunk, Context

T = TypeVar("T")

STEP = 0.4


def idle_until(deadline: float, position: Any, context: Context) -> Iterator[Chunk]:
    while (left := deadline - time.monotonic()) > 0:
        context.stopping.wait(min(left, STEP))
        yield Chunk([], position)


def meanwhile(work: Callable[[], T], position: Any = None) -> Generator[Chunk, None, T]:
    """Do slow work on another thread. Use it as `result = yield from meanwhile(work)`."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not wait([result], STEP).done:
        yield Chunk([], position)
    return result.result()
