"""One process and all that it starts, with its output labelled."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import IO, TextIO

from broker_runtime.books.clock import Clock
from broker_runtime.system.logs import fit_to_show, labelled
from broker_runtime.system.reaper import process_group

GLANCE = 0.1  # seconds
_LONGEST_LINE = 1 << 16
_printing = threading.Lock()


@dataclass(frozen=True)
class Voice:
    """How an application's lines are shown. With no label, the container engine adds one."""

    name: str
    label: str = ""
    json_logs: bool = False

    def say(self, line: str, out: TextIO | None = None) -> None:
        line = labelled(fit_to_show(line), self.name, self.label, self.json_logs)
        with _printing, suppress(BrokenPipeError):
            print(line, file=out or sys.stderr, flush=True)


@dataclass(frozen=True)
class Start:
    command: list[str]
    env: dict[str, str]
    folder: str | None = None
    clean_up: tuple[str, ...] = ()  # a command for what killing the processes would leave


class Child:
    def __init__(self, process: subprocess.Popen[bytes], group: int) -> None:
        self._process, self._group = process, group
        self._waiter = threading.Thread(target=process.wait, daemon=True)
        self._waiter.start()

    @property
    def status(self) -> int:
        return self._process.returncode

    def ends_within(self, seconds: float) -> bool:
        self._waiter.join(seconds)
        return not self._waiter.is_alive()

    def terminate(self) -> None:
        """The whole group is told, as a shell would not pass the signal on."""
        with suppress(ProcessLookupError):
            os.killpg(self._group, signal.SIGTERM)
            if os.getpgid(self._process.pid) != self._group:  # as `timeout` and `setsid` arrange
                self._process.terminate()

    def stop(self, grace: float, clock: Clock) -> None:
        self.terminate()
        deadline = time.monotonic() + grace
        while not self.ends_within(GLANCE):
            if clock.insisting or time.monotonic() > deadline:
                self._process.kill()


@contextmanager
def running(start: Start, voice: Voice | None = None) -> Iterator[Child]:
    """Raises OSError if it cannot be started. With no voice, it prints for itself."""
    relays, pipe = [], subprocess.PIPE if voice else None
    with process_group(*start.clean_up) as group:
        process = subprocess.Popen(
            start.command,
            cwd=start.folder,
            env=start.env,
            stdin=subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            process_group=group,
        )
        for stream, out in ((process.stdout, sys.stdout), (process.stderr, sys.stderr)) if voice else ():
            relays.append(threading.Thread(target=_relay, args=(stream, voice, out), daemon=True))
            relays[-1].start()
        yield Child(process, group)
    for relay in relays:
        relay.join(1)  # a daemon that has left the group may hold the pipe for ever


def _relay(stream: IO[bytes], voice: Voice, out: TextIO) -> None:
    with stream:
        for line in iter(partial(stream.readline, _LONGEST_LINE), b""):
            voice.say(line.decode(errors="replace").rstrip("\r\n"), out)
