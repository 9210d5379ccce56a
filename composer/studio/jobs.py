"""A command of ours as a child process, and its log."""

import os
import sys
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from broker_runtime.engine.wire.control import SAMPLES_SWITCH
from broker_runtime.system.child import Child

KEPT_LINES = 2000
LONGEST_LINE = 4000


class JobRequest(Struct, forbid_unknown_fields=True):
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
    def __init__(self, order: JobRequest, file: Path) -> None:
        self.order, self.started = order, time.time()
        self._arguments = order.arguments(file)
        self._lines: deque[str] = deque(maxlen=KEPT_LINES)
        self._written = 0
        self._stopping = False
        self._lock = threading.Lock()
        command = [sys.executable, "-P", "-m", "composer", *self._arguments]
        env, keep = os.environ | {SAMPLES_SWITCH: "1", "PYTHONUNBUFFERED": "1"}, self._keep
        self._process = Child(command, env=env, folder=file.parent, stdout=keep, stderr=keep)

    @property
    def running(self) -> bool:
        return self._process.status is None

    def stop(self) -> None:
        self._stopping = True
        self._process.terminate()

    def wait(self) -> None:
        self._process.wait()

    def report(self, started: float, seen: int) -> dict[str, Any]:
        """With the lines after the first `seen`, if those were of this job."""
        status = self._process.status
        with self._lock:
            unseen = self._written - (seen if started == self.started else 0)
            return {
                "command": self.order.command,
                "title": " ".join(["compose", *self._arguments]),
                "started": self.started,
                "running": status is None,
                "stopping": self._stopping,
                "exit_status": status,
                "lines": list(self._lines)[-unseen:] if unseen > 0 else [],
                "seen": self._written,
            }

    def _keep(self, lines: list[bytes]) -> None:
        with self._lock:
            self._lines += (line.decode(errors="replace").rstrip("\r")[:LONGEST_LINE] for line in lines)
            self._written += len(lines)
