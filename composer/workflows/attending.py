"""What `compose run` does while its run goes on: it starts the replicas that are wanted, and shows the progress."""

import sys
import time
from collections.abc import Callable, Mapping

from broker_runtime.engine.connector.records import Status
from composer.deploy.local.programs import Program
from composer.deploy.local.supervisor import Supervisor
from composer.workflows.insight import bottleneck_notes, progress_bar
from composer.workflows.status import progress_line

FIRST_PROGRESS = 3.0
PROGRESS_EVERY = 10.0


class Attending:
    def __init__(
        self,
        status: Callable[[], Status | None],
        supervisor: Supervisor,
        programs: Callable[[Mapping[str, int]], list[Program]],
        quiet: bool,
    ) -> None:
        self._status, self._supervisor, self._programs, self._quiet = status, supervisor, programs, quiet
        self._due = time.monotonic() + FIRST_PROGRESS
        self._replicas: dict[str, int] = {}
        self._last = ""

    def __call__(self) -> None:
        if (status := self._status()) is None:
            return
        replicas = {name: max(count, status.wanted.get(name, 0)) for name, count in status.replicas.items()}
        if replicas != self._replicas:
            self._replicas = replicas
            self._supervisor.provide(self._programs(replicas))
        if not self._quiet and time.monotonic() >= self._due:
            self._show(status)

    def _show(self, status: Status) -> None:
        bar = progress_bar(status)
        if self._supervisor.console.show_footer("  ".join([bar, *bottleneck_notes(status)]) if bar else ""):
            return
        self._due = time.monotonic() + PROGRESS_EVERY
        if not status.verdict and (line := progress_line(status)) != self._last:
            self._last = line
            print(line, file=sys.stderr, flush=True)
