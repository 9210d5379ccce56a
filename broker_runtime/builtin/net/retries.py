"""Trying again, with growing waits, for as long as the user's patience lasts."""

import time
from collections.abc import Callable
from typing import Annotated, TypeVar

from msgspec import Meta

from broker_runtime.api.plugin import Context, Outage
from broker_runtime.errors import RunError
from broker_runtime.system.retry import backoff
from broker_runtime.units import Duration

T = TypeVar("T")

RetryFor = Annotated[
    Duration, Meta(description="For how long to try again before the run fails. Unset, an endless run tries for a day.")
]
ENDLESS_PATIENCE = 86400.0
FIRST_WAIT = 0.1
LONGEST_WAIT = 5.0


class Unavailable(Exception):
    """A failure that may pass. The message holds no secret."""

    def __init__(self, message: str, wait: float = 0.0) -> None:
        super().__init__(message)
        self.wait = wait  # as the server asked


def patience(retry_for: float, context: Context) -> float:
    return ENDLESS_PATIENCE if context.endless and not Duration.was_given(retry_for) else retry_for


class Backoff:
    """One server's outages. It tells the log and the run's status of each."""

    def __init__(self, retry_for: float, context: Context, now: Callable[[], float] = time.monotonic) -> None:
        self._retry_for, self._context, self._now = retry_for, context, now
        self._failures, self._since = 0, 0.0

    def reset(self) -> None:
        """The server has answered."""
        if self._failures:
            self._context.log.info("The server answers again, after %.0f s.", self._now() - self._since)
            self._failures, self._context.health.outage = 0, None

    def after(self, error: Unavailable) -> float:
        """How long to wait before the next try. Raises RunError when there is to be none."""
        if not self._failures:
            self._since = self._now()
        cause = str(error).rstrip(".?")
        lasted, limit = self._now() - self._since, patience(self._retry_for, self._context)
        if lasted >= limit or lasted + error.wait > limit:
            asked = f" The server asks for a wait of {error.wait:.0f} s." if error.wait else ""
            raise RunError(
                f'{cause}. Gave up after {self._failures + 1} tries.{asked} Check the server, or raise "retry_for".'
            ) from None
        if not self._failures:
            span = "a day" if limit == ENDLESS_PATIENCE else f"{limit:g} s"
            self._context.log.warning("%s. Trying again for %s.", cause, span)
        self._context.health.outage = Outage(cause, overdue=lasted + error.wait > self._retry_for)
        self._failures += 1
        return max(error.wait, min(backoff(self._failures - 1, FIRST_WAIT, LONGEST_WAIT), limit - lasted))


def retrying(attempt: Callable[[], T], retry_for: float, context: Context) -> T:
    waits = Backoff(retry_for, context)
    while True:
        try:
            result = attempt()
        except Unavailable as error:
            if context.stopping.wait(waits.after(error)):
                raise RunError(f"{error}. Stopped while waiting to try again.") from None
        else:
            waits.reset()
            return result
