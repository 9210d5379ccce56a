"""Starts a run's first processes as forks of one that has imported the runtime. They then share that time and memory.

A process that a fork would not give exactly, and any on a system that cannot do this, is started in the usual way.
The server cannot start until this module is imported, so that imports little.
"""

# ruff: noqa: PTH109, PTH118, PTH120, PTH123

from __future__ import annotations

import marshal
import os
import signal
import socket
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress

from composer.tuning import ENVIRONMENT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any

# These begin the variables that count as Python, the C library or gRPC is loaded.
READ_AT_START = (
    "_PYTHON",
    "PYTHON",
    "LD_",
    "MALLOC_",
    "GLIBC_",
    "LANG",
    "LC_",
    "TZ",
    "GRPC_",
    "OPENSSL_",
    "HOME",
    "COVERAGE_",
)
_SET_CHILD_SUBREAPER = 36

_waiting: dict[str, ForkServer] = {}  # by interpreter


def warm_up() -> None:
    """As early as can be, so that the server's imports and our own run side by side."""
    if sys.executable not in _waiting:
        _waiting[sys.executable] = ForkServer(sys.executable)


class Forks:
    """A server for each interpreter that several processes have. Once it is closed, they are our own children."""

    def __init__(self, interpreters: Iterable[str]) -> None:
        self._servers = dict(_waiting)
        _waiting.clear()
        for python, count in Counter(interpreters).items():
            if count > 1 and python not in self._servers:
                self._servers[python] = ForkServer(python)

    def launch(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes] | Forked:
        """As `subprocess.Popen`."""
        if (server := self._servers.get(command[0])) and server.gives(command, options):
            with suppress(OSError):
                return server.fork(command, options)
        return subprocess.Popen(command, **options)

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()
        _adopt_orphans(False)


class ForkServer:
    def __init__(self, python: str) -> None:
        self._environment, self._folder = _read_at_start(ENVIRONMENT | os.environ), os.getcwd()
        self._closed = threading.Event()
        self._process: subprocess.Popen[bytes] | None = None
        if sys.platform == "linux":
            self._requests, other = socket.socketpair(type=socket.SOCK_SEQPACKET)
            self._requests.setblocking(True)
            command = [python, "-P", os.path.join(os.path.dirname(__file__), "fork_server.py")]
            with other:
                other.setblocking(True)
                self._process = subprocess.Popen(
                    command,
                    env=self._environment,
                    stdin=other.fileno(),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                )
            # A pipe, as its children's will be. What goes wrong in it shows again when they start in the usual way.
            threading.Thread(target=_drain, args=(self._process.stdout,), daemon=True).start()

    def close(self) -> None:
        if self._process:
            self._requests.close()
            self._process.kill()
            self._process.wait()
        self._closed.set()

    def gives(self, command: Sequence[str], options: Mapping[str, Any]) -> bool:
        paths = self._environment.get("PYTHONPATH", os.sep).split(os.pathsep)
        return (
            self._process is not None
            and command[1] == "-P"
            and options["stdin"] == subprocess.DEVNULL
            and options["process_group"] is not None
            and _read_at_start(options["env"]) == self._environment
            and (os.path.normpath(options["cwd"]) == self._folder or all(map(os.path.isabs, paths)))
        )

    def fork(self, command: Sequence[str], options: Mapping[str, Any]) -> Forked:
        _adopt_orphans(True)
        request = list(map(str, command)), dict(options["env"]), str(options["cwd"]), options["process_group"]
        with ExitStack() as theirs:
            streams = [theirs.enter_context(open(os.devnull, "rb")).fileno()]
            pipes: list[IO[bytes] | None] = []
            for number, wanted in enumerate((options["stdout"], options["stderr"]), start=1):
                reading, writing = os.pipe() if wanted == subprocess.PIPE else (None, None)
                pipes.append(None if reading is None else os.fdopen(reading, "rb"))
                streams.append(streams[1] if wanted == subprocess.STDOUT else writing or number)
                if writing:
                    theirs.callback(os.close, writing)
            socket.send_fds(self._requests, [marshal.dumps(request)], streams)
        if not (answer := self._requests.recv(4)):
            raise ConnectionError
        return Forked(int.from_bytes(answer), pipes[0], pipes[1], self._closed)


class Forked:
    """What `Child` needs of a `subprocess.Popen`."""

    stdin: IO[bytes] | None = None
    returncode: int | None = None

    def __init__(self, pid: int, stdout: IO[bytes] | None, stderr: IO[bytes] | None, is_ours: threading.Event) -> None:
        self.pid, self.stdout, self.stderr, self._is_ours = pid, stdout, stderr, is_ours

    def wait(self) -> int:
        self._is_ours.wait()
        try:
            self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        except ChildProcessError:  # whoever started us ignores SIGCHLD
            self.returncode = 0
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


def _read_at_start(environment: Mapping[str, str]) -> dict[str, str]:
    """A server has no others, so that one component's secret is not in the memory of all."""
    return {name: value for name, value in environment.items() if name.startswith(READ_AT_START)}


def _drain(pipe: IO[bytes]) -> None:
    with pipe:
        pipe.read()


def _adopt_orphans(adopt: bool) -> None:
    """Raises OSError where this process cannot begin to."""
    with suppress(ImportError, AttributeError):
        import ctypes

        if not ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (_SET_CHILD_SUBREAPER, adopt, 0, 0, 0))):
            return
    if adopt:
        raise OSError
