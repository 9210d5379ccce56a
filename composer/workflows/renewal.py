"""Under `run --watch`, gives a solution that is serving its new version while it goes on."""

import os
import pickle
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from broker_runtime.data.blueprint import CONNECTOR, dump_blueprint
from broker_runtime.engine.connector.records import Status
from broker_runtime.engine.placement import Placement
from broker_runtime.errors import RunError
from broker_runtime.serving.endpoint.paths import WATCHED
from composer.build.codegen.stage import stage
from composer.check.plan import Plan
from composer.deploy.local.programs import Program, programs
from composer.deploy.local.supervisor import Supervisor
from composer.deploy.versions import version_of
from composer.errors import ComposerError
from composer.workflows.variables import require_variables

LET_FINISH = 30.0  # seconds for which a later save waits for the version that is setting up

Programs = Callable[[Mapping[str, int]], list[Program]]  # for so many replicas


class Renewal:
    """The watching process leaves each new plan in the file that WATCHED names."""

    def __init__(self, plan: Plan, placement: Placement, sockets: Path, first: Programs) -> None:
        self._inbox = Path(os.environ[WATCHED])
        self._placement, self._sockets = placement, sockets
        self._version = self._tried = version_of(plan.blueprint, plan.root)
        self._makers = dict.fromkeys([CONNECTOR, *self._version.components], first)  # by component
        self._successors: list[Program] = []
        self._next_makers: dict[str, Programs] = {}
        self._count, self._tried_at = 0, 0.0

    def programs(self, replicas: Mapping[str, int]) -> list[Program]:
        """Each of the version that its component has now."""
        made = {maker: maker(replicas) for maker in set(self._makers.values())}
        return [it for name, maker in self._makers.items() for it in made[maker] if _component(it) == name]

    def attend(self, supervisor: Supervisor, read: Callable[[], Status | None], as_usual: Callable[[], None]) -> None:
        as_usual()
        if not (status := read()) or status.phase != "running":
            return
        if self._successors and all(status.members[it.name].address == it.address for it in self._successors):
            self._version, self._makers = self._tried, self._makers | self._next_makers
            self._end_trial(supervisor, True, f"The new version of {', '.join(self._next_makers)} is serving.")
        elif self._successors and supervisor.has_lost_a_successor():
            self._end_trial(supervisor, False, "The new version did not start, so the old one goes on serving.")
        elif self._inbox.exists() and not (self._successors and time.monotonic() < self._tried_at + LET_FINISH):
            self._end_trial(supervisor, False)
            taken = self._inbox.replace(self._inbox.with_suffix(".taken"))
            try:
                self._try(pickle.loads(taken.read_bytes()), supervisor, status)
            except (ComposerError, RunError, OSError) as error:
                _say(f"{error}\nThe old version goes on serving.")

    def _try(self, plan: Plan, supervisor: Supervisor, status: Status) -> None:
        require_variables(plan)
        if plan.names_models:
            from composer.build.models import fetch_models

            fetch_models(plan)
        self._tried, self._count = version_of(plan.blueprint, plan.root), self._count + 1
        if not (changed := self._tried.changed_from(self._version)):
            return _say("Nothing that runs has changed.")
        # Old members that crash must find their own code and blueprint again.
        folder = self._sockets / f"v{self._count}"
        staged = stage(plan, folder / "staged")
        (blueprint := folder / "blueprint.json").write_bytes(dump_blueprint(plan.blueprint))
        cohort = sum(count for name, count in status.replicas.items() if name in changed)
        placement = msgspec.structs.replace(self._placement, blueprint=str(blueprint), cohort=cohort)

        def maker(replicas: Mapping[str, int]) -> list[Program]:
            return [_moved(it, folder.name) for it in programs(plan, staged, placement, self._sockets, replicas)]

        self._next_makers = dict.fromkeys(sorted(changed), maker)
        self._successors = [it for it in maker(status.replicas) if _component(it) in changed]
        _say(f"Starting the new version of {', '.join(self._next_makers)} beside the old one.")
        self._tried_at = time.monotonic()
        supervisor.try_successors(self._successors)

    def _end_trial(self, supervisor: Supervisor, took_over: bool, words: str = "") -> None:
        supervisor.settle_successors(took_over)
        self._successors = []
        if words:
            _say(words)


def _moved(program: Program, version: str) -> Program:
    """To an address of its own."""
    address = f"{program.address}.{version}"
    return replace(program, environment=program.environment | Placement(listen=address, address=address).environment())


def _component(program: Program) -> str:
    return program.name.partition(".")[0]


def _say(words: str) -> None:
    print(words, file=sys.stderr, flush=True)
