"""One run of one application."""

import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from broker_runtime.books.clock import StoppableClock
from broker_runtime.books.printer import Printer
from broker_runtime.books.programme import Application, Programme
from broker_runtime.books.verdicts import Outcome, Watch
from broker_runtime.errors import RunError
from broker_runtime.system.child import GLANCE, Child, process_group
from broker_runtime.system.variables import fill

SOLUTION_GRACE = 120.0  # a connector gives up on its last checkpoint before this
MOST_REVIVALS = 10


@dataclass(frozen=True)
class Command:
    arguments: list[str]
    env: dict[str, str]
    folder: str | None = None
    clean_up: tuple[str, ...] = ()  # a command for what killing the processes would leave


@dataclass(frozen=True)
class Attempt:
    programme: Programme
    application: Application
    start: Callable[[bool], Command]  # given whether to discard a solution's state
    clock: StoppableClock
    printer: Printer
    state: Path | None = None  # a solution's folder
    revives: bool = False  # the process is a bare connector, which goes on with its run if it is started again

    def __call__(self, fresh: bool) -> Outcome:
        try:
            start = self.start(fresh)
            return self._run(start, Watch(self.application, self.state, fresh) if self.state else None)
        except (RunError, OSError) as error:
            return Outcome("failed", f"cannot start: {error}")

    def _run(self, start: Command, watch: Watch | None) -> Outcome:
        began = time.monotonic()
        for _ in range(MOST_REVIVALS):
            with process_group(*start.clean_up) as group:
                child = self._spawn(start, group)
                if reason := self._attend(child, watch, began):
                    child.signal_group(signal.SIGTERM)
                    grace = SOLUTION_GRACE if watch else self.programme.command_grace
                    child.kill_after(grace, lambda: self.clock.insisting)
                status = child.wait()
            if reason or status >= 0 or not self.revives:
                break
        if watch:
            return watch.outcome(reason) or Outcome("failed", f"{_ending(status)}, and left no verdict")
        # A command may well exit with 0 when it is told to stop, and has not done its work for all that.
        return reason or (Outcome("failed", _ending(status)) if status else Outcome("succeeded"))

    def _spawn(self, start: Command, group: int) -> Child:
        stdout, stderr = partial(self.printer.relay, sys.stdout), partial(self.printer.relay, sys.stderr)
        return Child(start.arguments, env=start.env, folder=start.folder, group=group, stdout=stdout, stderr=stderr)

    def _attend(self, child: Child, watch: Watch | None, began: float) -> Outcome | None:
        """Until it ends by itself, or there is a reason to end it."""
        application, check_at = self.application, 0.0
        while not child.ends_within(GLANCE):
            now = time.monotonic()
            if self.clock.stopping.is_set():
                return Outcome("stopped")
            if application.timeout and now > began + application.timeout:
                return Outcome("failed", f"timed out after {application.timeout:g} s")
            if watch and (application.success or application.failure) and now >= check_at:
                check_at = now + self.programme.check_every
                if reason := watch.reason_to_end():
                    return reason
        return None


def command_start(application: Application, folder: Path) -> Command:
    """A program beside the book goes before one on the PATH."""
    program, *arguments = fill(application.command, os.environ)
    program = str(folder / program) if (folder / program).is_file() else program
    return Command([program, *arguments], os.environ | fill(application.env, os.environ), str(folder))


def _ending(status: int) -> str:
    return f"exited with {status}" if status >= 0 else f"was killed ({signal.strsignal(-status)})"
