"""A command of ours as a child process, and its log."""

import os
import subprocess
import sys
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from broker_runtime.engine.wire.control import SAMPLES_SWITCH

KEPT_LINES = 2000
LONGEST_LINE = 4000


class Order(Struct, forbid_unknown_fields=True):
    command: Literal["run", "build", "up", "export", "stop"]
    target: str = ""  # of an export
    base_image: str = ""
    registry: str = ""
    fresh: bool = False

    def arguments(self, file: Path) -> list[str]:
        builds, exports = self.command in ("build", "up", "export"), self.command == "export"
        return [
            self.command,
            *["--fresh"] * (self.fresh and self.command in ("run", "up")),
            *[f"--base-image={self.base_image}"] * bool(builds and self.base_image),
            *[f"--registry={self.registry}"] * bool(exports and self.registry),
            *["--"] * (file.name.startswith("-") or self.target.startswith("-")),
            *[self.target] * exports,
            file.name,
        ]


class Job:
    def __init__(self, order: Order, file: Path) -> None:
        self.order, self.started = order, time.time()
        self._arguments = order.arguments(file)
        self._lines: deque[str] = deque(maxlen=KEPT_LINES)
        self._written = 0
        self._stopping = False
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "composer", *self._arguments],
            cwd=file.parent,
            env=os.environ | {SAMPLES_SWITCH: "1", "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,  # so that Ctrl-C in the studio's terminal reaches it once, through `stop`
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def running(self) -> bool:
        return self._reader.is_alive()

    def stop(self) -> None:
        self._stopping = True
        self._process.terminate()

    def wait(self) -> None:
        self._process.wait()

    def report(self, started: float, seen: int) -> dict[str, Any]:
        """With the lines after the first `seen`, if those were of this job."""
        running = self.running
        with self._lock:
            unseen = self._written - (seen if started == self.started else 0)
            return {
                "command": self.order.command,
                "title": " ".join(["compose", *self._arguments]),
                "started": self.started,
                "running": running,
                "stopping": self._stopping,
                "exit_status": self._process.returncode,
                "lines": list(self._lines)[-unseen:] if unseen > 0 else [],
                "seen": self._written,
            }

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            while line := output.readline(LONGEST_LINE):
                with self._lock:
                    self._lines.append(line.rstrip("\n"))
                    self._written += 1
        self._process.wait()
