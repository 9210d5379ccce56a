"""Starts a local run's processes, restarts those that die, labels their output, and leaves none behind."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from broker_runtime.engine.placement import PREFIX
from broker_runtime.system.child import Child, process_group
from broker_runtime.system.debugging import SWITCH
from broker_runtime.system.frozen import FrozenWatch, is_stopped
from broker_runtime.system.signals import heeding_stops
from broker_runtime.system.strays import end_heirs
from composer.deploy.console import Console
from composer.deploy.local.forking import Forks
from composer.deploy.local.log import RunLog
from composer.deploy.local.programs import Program
from composer.errors import ComposerError

FALSE_STARTS = 10
LISTEN = f"{PREFIX}LISTEN"  # differs for each member


@dataclass
class Supervised:
    program: Program
    process: Child | None = None
    started: float = 0.0
    start_at: float = 0.0
    false_starts: int = 0
    is_needed: bool = True  # one that is not is left to end by itself
    was_dismissed: bool = False

    def schedule_restart(self, status: int) -> None:
        now, self.was_dismissed = time.monotonic(), status == 0
        self.false_starts = self.false_starts + 1 if status > 0 and now < self.started + 2 else 0
        if self.false_starts >= FALSE_STARTS:
            raise ComposerError(f"{self.program.name} cannot start; see its log above.")
        # A member that exits with 0 has been dismissed, unless its brick made it exit.
        self.start_at = now + (1.0 if status == 0 else 0.0)


class Supervisor:
    def __init__(self, programs: list[Program], root: Path, sockets: Path, log: RunLog, json_logs: bool) -> None:
        self._children = [Supervised(program) for program in programs]
        self._connector = self._children[0]
        self._successors: list[Supervised] = []  # new versions, each of which is started once
        self._replaced: list[Child] = []
        self._root, self._sockets, self._json_logs = root, sockets, json_logs
        self.console = Console(json_logs, (it.name for it in programs), [it.name for it in programs if it.owns_stdout])
        self._one_has_ended = threading.Event()
        self._log = log
        self._frozen = FrozenWatch()
        self._forks = Forks(program.command[0] for program in programs)
        self.interruptions = 0

    def run(self, now_and_then: Callable[[], None]) -> None:
        """Until the connector has its verdict, or the user insists."""
        self._log.begin()
        with process_group("rm", "-rf", str(self._sockets)) as group, heeding_stops(self._interrupt):
            try:
                with closing(self._forks):
                    self._tend(group)
                if self.interruptions and self._connector.process:  # the signal came before it was there
                    self._connector.process.terminate()
                while self._tend(group):
                    self._one_has_ended.wait(0.25)
                    self._one_has_ended.clear()
                    self._end_frozen()
                    now_and_then()
            finally:
                self._end_all()
                self.console.show_footer("")

    def provide(self, programs: list[Program]) -> None:
        """These are to run from now on."""
        needed = {program.name: program for program in programs}
        self._children = [child for child in self._children if child.process or child.program.name in needed]
        for child in self._children:
            child.is_needed = needed.pop(child.program.name, None) is not None
        self._children += map(Supervised, needed.values())

    def try_successors(self, programs: list[Program]) -> None:
        self._successors = list(map(Supervised, programs))

    def has_lost_a_successor(self) -> bool:
        return any(it.process and it.process.status is not None for it in self._successors)

    def settle_successors(self, took_over: bool) -> None:
        """Those whom they have replaced are left to end by themselves."""
        heirs, self._successors = {it.program.name: it for it in self._successors}, []
        gone = [it for it in self._children if it.program.name in heirs] if took_over else heirs.values()
        self._replaced = [it for it in self._replaced if it.status is None] + [it.process for it in gone if it.process]
        if took_over:
            self._children = [heirs.get(child.program.name, child) for child in self._children]
        for process in () if took_over else filter(None, (it.process for it in gone)):
            process.kill()

    def _tend(self, group: int) -> bool:
        for successor in self._successors:
            successor.process = successor.process or self._spawn(successor.program, group)
        for child in self._children:
            if child.process and (status := child.process.status) is not None:
                child.process = None
                if child is self._connector and (status >= 0 or self.interruptions):
                    return False
                if status and (address := child.program.environment.get(LISTEN)):
                    end_heirs(group, LISTEN, address)
                child.schedule_restart(status)
            may_be_replaced = child.was_dismissed and self._successors
            if child.process is None and child.is_needed and not may_be_replaced and time.monotonic() >= child.start_at:
                child.started = time.monotonic()
                child.process = self._spawn(child.program, group)
        return self.interruptions < 2

    def _end_frozen(self) -> None:
        running = {child.program.name: child.process for child in self._children if child.process}
        for name in self._frozen.overdue([name for name, process in running.items() if is_stopped(process.pid)]):
            self._show(name, False, [b"The process is frozen, so it is ended and started again."])
            running[name].kill()

    def _spawn(self, program: Program, group: int) -> Child:
        if SWITCH in program.environment:  # only our own process group may read the terminal
            options: dict[str, Any] = {"env": program.environment, "folder": self._root, "group": os.getpgrp()}
            return Child(program.command, stdin=None, on_end=self._one_has_ended.set, **options)
        return Child(
            program.command,
            env=program.environment,
            folder=self._root,
            group=group,
            stdout=None if program.owns_stdout else partial(self._show, program.name, True),
            stderr=partial(self._show, program.name, False),
            on_end=self._one_has_ended.set,
            launch=self._forks.launch,
        )

    def _show(self, name: str, from_stdout: bool, lines: list[bytes]) -> None:
        self._log.add(name, lines)
        with suppress(BrokenPipeError):
            self.console.show(name, lines, from_stdout)

    def _end_all(self) -> None:
        running = [child.process for child in self._children + self._successors if child.process] + self._replaced
        for process in running:
            process.kill()
        for process in running:
            process.wait()

    def _interrupt(self, number: int, _: object) -> None:
        # Only Ctrl-C insists; a service manager may well send its signal twice.
        self.interruptions = self.interruptions + 1 if number == signal.SIGINT else max(1, self.interruptions)
        if self.interruptions == 1 and self._connector.process:
            self._connector.process.terminate()
            if number == signal.SIGINT and not self._json_logs:
                os.write(2, b"Stopping at a checkpoint. Press Ctrl-C again to stop at once.\n")
