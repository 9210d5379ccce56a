"""Starts a local run's processes, restarts those that die, labels their output, and leaves none behind."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from broker_runtime.system.reaper import process_group
from broker_runtime.system.signals import heeding_stops
from composer.deploy.console import Console
from composer.deploy.local import Program
from composer.errors import ComposerError

FALSE_STARTS = 10
LONGEST_LINE = 1 << 16


@dataclass
class Child:
    program: Program
    process: subprocess.Popen[bytes] | None = None
    started: float = 0.0
    start_at: float = 0.0
    false_starts: int = 0


@dataclass
class Pipe:
    label: str
    is_stdout: bool
    rest: bytes = b""


class Supervisor:
    def __init__(self, programs: list[Program], root: Path, sockets: Path, json_logs: bool) -> None:
        self._children = [Child(program) for program in programs]
        self._connector = self._children[0]
        self._root, self._sockets, self._json_logs = root, sockets, json_logs
        self._console = Console(json_logs, (it.name for it in programs), [it.name for it in programs if it.owns_stdout])
        self._selector = selectors.DefaultSelector()
        self.interruptions = 0

    def run(self, now_and_then: Callable[[], None]) -> None:
        """Until the connector has its verdict, or the user insists."""
        with process_group("rm", "-rf", str(self._sockets)) as group, heeding_stops(self._interrupt):
            try:
                while self._tend(group):
                    # A process closes its pipes a moment before it can be waited for.
                    closing = len(self._selector.get_map()) < self._pipes_expected()
                    self._relay(0.002 if closing else 0.25)
                    now_and_then()
            finally:
                self._end_all()

    def _tend(self, group: int) -> bool:
        now = time.monotonic()
        for child in self._children:
            if child.process and (status := child.process.poll()) is not None:
                child.process = None
                if child is self._connector and (status >= 0 or self.interruptions):
                    return False
                child.false_starts = child.false_starts + 1 if status > 0 and now < child.started + 2 else 0
                if child.false_starts >= FALSE_STARTS:
                    raise ComposerError(f"{child.program.name} cannot start; see its log above.")
                # A member that exits with 0 has been dismissed, unless its brick made it exit.
                child.start_at = now + (1.0 if status == 0 else 0.0)
            if child.process is None and now >= child.start_at:
                self._spawn(child, group)
        return self.interruptions < 2

    def _pipes_expected(self) -> int:
        return sum(2 - child.program.owns_stdout for child in self._children if child.process)

    def _spawn(self, child: Child, group: int) -> None:
        program = child.program
        child.started = time.monotonic()
        child.process = subprocess.Popen(
            program.command,
            cwd=self._root,
            env=program.environment,
            stdin=subprocess.DEVNULL,
            stdout=None if program.owns_stdout else subprocess.PIPE,
            stderr=subprocess.PIPE,
            process_group=group,
        )
        for stream in (child.process.stdout, child.process.stderr):
            if stream:
                self._selector.register(
                    stream, selectors.EVENT_READ, Pipe(program.name, stream is child.process.stdout)
                )

    def _relay(self, timeout: float) -> bool:
        events = self._selector.select(timeout)
        for key, _ in events:
            pipe, data = key.data, os.read(key.fd, LONGEST_LINE)
            *lines, pipe.rest = (pipe.rest + data).split(b"\n")
            if pipe.rest and (not data or len(pipe.rest) > LONGEST_LINE):
                lines, pipe.rest = [*lines, pipe.rest], b""
            if not data:
                self._selector.unregister(key.fileobj)
                key.fileobj.close()  # type: ignore[union-attr]
            with suppress(BrokenPipeError):
                self._console.show(pipe.label, lines, pipe.is_stdout)
        return bool(events)

    def _end_all(self) -> None:
        for child in self._children:
            if child.process:
                child.process.kill()
                child.process.wait()
        deadline = time.monotonic() + 1
        while self._relay(0) and time.monotonic() < deadline:
            pass
        for key in list(self._selector.get_map().values()):
            key.fileobj.close()  # type: ignore[union-attr]
        self._selector.close()

    def _interrupt(self, number: int, _: object) -> None:
        # Only Ctrl-C insists; a service manager may well send its signal twice.
        self.interruptions = self.interruptions + 1 if number == signal.SIGINT else max(1, self.interruptions)
        if self.interruptions == 1 and self._connector.process:
            self._connector.process.terminate()
            if number == signal.SIGINT and not self._json_logs:
                os.write(2, b"Stopping at a checkpoint. Press Ctrl-C again to stop at once.\n")
