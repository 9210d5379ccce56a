"""The connector's container under Docker Compose: a crash is recovered from, and a failure stays as its exit status.

Docker restarts after any status but 0, so the container has only RESTARTS of them. A connector that crashes is started
again here, which spends none. After a failure, each that Docker has left repeats the status at once.
"""

import os
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from broker_runtime.engine.placement import ATTENDED, VERDICT, Placement
from broker_runtime.system.child import GLANCE, Child
from broker_runtime.system.files import write_atomically
from broker_runtime.system.process import leave
from broker_runtime.system.signals import heed

RESTARTS = 3
_RESTART_WITHIN = 10.0  # seconds; a later start is the user's
_STOP_WITHIN = 3.0  # seconds for the stop that --exit-code-from sends, after which Docker restarts nothing
_CONNECTOR = [sys.executable, "-m", "broker_runtime.engine.connector"]


class Failure(msgspec.Struct):
    container: str
    status: int
    at: float
    restarts_left: int
    format_version: int = 1


class Attendant:
    def __init__(self, state: Path) -> None:
        self._note = state / "failure.json"
        self._connector: Child | None = None
        self._stopped = False

    def attend(self) -> int:
        heed(self._stop, signal.SIGTERM, signal.SIGINT)
        if failure := self._standing_failure():
            return self._repeatable(failure.status, failure.restarts_left - 1)
        status = self._run_connector()
        if status <= VERDICT:
            return 128 - status if status < 0 else status
        deadline = time.monotonic() + _STOP_WITHIN
        while not self._stopped and time.monotonic() < deadline:
            time.sleep(GLANCE)
        return self._repeatable(status - VERDICT, RESTARTS)

    def _standing_failure(self) -> Failure | None:
        with suppress(OSError, msgspec.DecodeError):
            failure = msgspec.json.decode(self._note.read_bytes(), type=Failure)
            self._note.unlink()
            if failure.container == socket.gethostname() and time.time() < failure.at + _RESTART_WITHIN:
                return failure
        return None

    def _run_connector(self) -> int:
        while True:
            self._connector = Child([*_CONNECTOR, ATTENDED])
            if self._stopped:
                self._connector.terminate()
            status = self._connector.wait()
            if status >= 0:
                return status
            if self._stopped:
                return 0 if status == -signal.SIGTERM else status  # stopped before it had begun
            time.sleep(GLANCE)

    def _repeatable(self, status: int, restarts_left: int) -> int:
        if restarts_left and not self._stopped:
            failure = Failure(socket.gethostname(), status, time.time(), restarts_left)
            with suppress(OSError):
                write_atomically(self._note, msgspec.json.encode(failure))
        return status

    def _stop(self, *_: object) -> None:
        self._stopped = True
        if self._connector:
            self._connector.terminate()


if __name__ == "__main__":
    placement = Placement.from_environment()
    if placement.launch:  # `compose up` tells the verdict itself, and gives the container every restart
        os.execv(sys.executable, _CONNECTOR)
    # Python's own exit drops the handlers first, just as Compose is likely to send its stop.
    leave(Attendant(Path(placement.state)).attend())
