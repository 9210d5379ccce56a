"""Trying again, with growing waits, for as long as the user's patience lasts."""

import time
from collections.abc import Callable
from typing import Annotated, TypeVar

from msgspec import Meta

from broker_runtime.api.plugin import Context
from broker_runtime.errors import RunError
from broker_runtime.system.retry import backoff
from broker_runtime.units import Duration

T = TypeVar("T")

RetryFor = Annotated[Duration, Meta(description="For how long to try again before the run fails.")]
FIRST_WAIT = 0.1
LONGEST_WAIT = 5.0


class Unavailable(Exception):
    """A failure that may pass. The message holds no secret."""

    def __init__(self, message: str, wait: float = 0.0) -> None:
        super().__init__(message)
        self.wait = wait  # as the server asked


class Backoff:
    def __init__(self, retry_for: float, context: Context) -> None:
        self.retry_for = retry_for
        self.context = context
        self.reset()

    def reset(self) -> None:
        self.failures = 0
        self.since = 0.0

    def after(self, error: Unavailable) -> float:
        """How long to wait before the next try. Raises RunError when there is to be none."""
        if not self.failures:
            self.since = time.monotonic()
        left = self.since + self.retry_for - time.monotonic()
        if left <= 0 or error.wait > left:
            asked = f" The server asks for a wait of {error.wait:.0f} s." if error.wait else ""
            raise RunError(
                f'{error}. Gave up after {self.failures + 1} tries.{asked} Check the server, or raise "retry_for".'
            ) from None
        if not self.failures:
            self.context.log.warning("%s. Trying again for %g s.", error, self.retry_for)
        self.failures += 1
        return max(error.wait, min(backoff(self.failures - 1, FIRST_WAIT, LONGEST_WAIT), left))


def retrying(attempt: Callable[[], T], retry_for: float, context: Context) -> T:
    waits = Backoff(retry_for, context)
    while True:
        try:
            return attempt()
        except Unavailable as error:
            if context.stopping.wait(waits.after(error)):
                raise RunError(f"{error}. Stopped while waiting to try again.") from None
