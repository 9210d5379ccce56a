"""A child process: its group, the relay of its output, and how it is stopped. When to start or stop it is policy."""

import os
import select
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

GLANCE = 0.1  # seconds
_LONGEST_LINE = 1 << 16
_FULL_PIPE = 1 << 20
# However its maker ends, the reaper's input closes, and it takes its whole process group with it.
_REAPER = 'trap "" TERM; read -r _; "$@" >/dev/null 2>&1; kill -9 0'

Show = Callable[[list[bytes]], object]  # is given lines without their ends, on a thread of the relay's


@contextmanager
def process_group(*last_command: str) -> Iterator[int]:
    """The id of a group that never outlives us. At the end, `last_command` runs and all in the group are killed."""
    command = ["/bin/sh", "-c", _REAPER, "compose", *last_command]
    with subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0) as reaper:
        yield reaper.pid


class Child:
    def __init__(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        folder: Path | str | None = None,
        group: int | None = None,
        stdin: int | None = subprocess.DEVNULL,
        stdout: Show | None = None,
        stderr: Show | None = None,
        on_end: Callable[[], object] = lambda: None,
        longest_line: float = _LONGEST_LINE,
        launch: Callable[..., Any] = subprocess.Popen,
    ) -> None:
        """Raises OSError if it cannot start.

        With no `group` it leads its own, which Ctrl-C does not reach. A stream that nothing shows is our own.
        """
        merged = stderr is stdout  # in one pipe, the lines keep their order
        self._process: subprocess.Popen[bytes] = launch(
            command,
            cwd=folder,
            env=env,
            stdin=stdin,
            stdout=subprocess.PIPE if stdout else None,
            stderr=(subprocess.STDOUT if merged else subprocess.PIPE) if stderr else None,
            process_group=group,
            start_new_session=group is None,
        )
        self._longest_line = longest_line
        self.stdin = self._process.stdin
        self._group = group or self._process.pid
        self._ended = threading.Event()
        pipes = ((self._process.stdout, stdout), (self._process.stderr, stderr))
        relays = [_in_background(self._relay, pipe, show) for pipe, show in pipes if pipe]
        _in_background(self._await_end, relays, on_end)

    @property
    def status(self) -> int | None:
        """None until it has exited and all its output is shown. Negative if a signal ended it."""
        return self._process.returncode if self._ended.is_set() else None

    @property
    def pid(self) -> int:
        return self._process.pid

    def ends_within(self, seconds: float) -> bool:
        return self._ended.wait(seconds)

    def wait(self) -> int:
        self._ended.wait()
        return self._process.returncode

    def terminate(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        self._process.kill()

    def signal_group(self, number: int) -> None:
        """For a command that would not pass a signal on, as a shell does not."""
        with suppress(ProcessLookupError):
            os.killpg(self._group, number)
            if os.getpgid(self._process.pid) != self._group:  # as `timeout` and `setsid` arrange
                self._process.send_signal(number)

    def kill_after(self, grace: float, impatient: Callable[[], bool] = lambda: False) -> int:
        """The status of one that has been asked to stop. Ctrl-C cuts the grace short too."""
        deadline = time.monotonic() + grace
        with suppress(KeyboardInterrupt):
            while time.monotonic() < deadline and not impatient() and not self.ends_within(GLANCE):
                pass
        self.kill()
        return self.wait()

    def _await_end(self, relays: list[threading.Thread], on_end: Callable[[], object]) -> None:
        self._process.wait()
        for relay in relays:
            relay.join()
        self._ended.set()
        on_end()

    def _relay(self, pipe: IO[bytes], show: Show) -> None:
        rest = b""
        with pipe:
            for data in self._read(pipe):
                *lines, rest = (rest + data).split(b"\n")
                if len(rest) > self._longest_line:
                    lines, rest = [*lines, rest], b""
                show(lines)
        if rest:
            show([rest])

    def _read(self, pipe: IO[bytes]) -> Iterator[bytes]:
        """Ends with the process, as a daemon that it has started may hold the pipe for ever."""
        poller, exited = select.poll(), False
        poller.register(pipe, select.POLLIN)
        while not exited:
            exited = self._process.returncode is not None
            if poller.poll(0 if exited else GLANCE * 1000):
                if not (data := os.read(pipe.fileno(), _FULL_PIPE)):
                    return
                yield data


def _in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
