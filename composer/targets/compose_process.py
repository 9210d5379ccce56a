"""Runs Docker Compose, relays what it prints, and ends it."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

from composer.errors import ComposerError
from composer.targets import compose
from composer.targets.deployment import STOP_GRACE

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_LAST_WORDS = 2  # seconds for Compose to print what the stopped containers said
_CLEAR_LINE = re.compile(rb"^(?:\r?\x1b\[2?K)+")  # Compose writes this even into a pipe, whatever it is told
_COMPOSES_OWN = re.compile(rb"Attaching to |\S+ exited with code \d")


def compose_program() -> list[str]:
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]) and not subprocess.run([*command, "version"], capture_output=True).returncode:
            return command
    raise ComposerError("Docker Compose is not installed. Install it, or use `compose run`, which needs no Docker.")


def follow(command: list[str], env: dict[str, str], file: Path) -> tuple[int, bool]:
    """Compose's exit status, and whether a signal stopped the containers. A second signal kills them."""
    signals: list[int] = []
    out = None if sys.stdout.isatty() else subprocess.PIPE
    with subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=out, start_new_session=True) as process:

        def on_signal(number: int, _frame: object) -> None:
            threading.Thread(target=_stop, args=(process, file, 0 if signals else STOP_GRACE), daemon=True).start()
            signals.append(number)

        before = {number: signal.signal(number, on_signal) for number in _STOP_SIGNALS}
        if process.stdout:
            _relay(process.stdout)
        process.wait()
    for number, handler in before.items():
        signal.signal(number, handler)
    if signals:
        compose.stop(file)  # those that Compose has started meanwhile
    return process.returncode, bool(signals)


def _stop(process: subprocess.Popen[bytes], file: Path, grace: int) -> None:
    """Compose gets no signal, as it would hear it again from the Docker CLI, and then kill the containers."""
    with suppress(ComposerError):  # `follow` tries again, and reports it
        compose.stop(file, grace)
    try:
        process.wait(_LAST_WORDS)
    except subprocess.TimeoutExpired:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _relay(lines: IO[bytes]) -> None:
    """A file or a pipe gets what the components print, and nothing else."""
    for written in lines:
        line = _CLEAR_LINE.sub(b"", written)
        out = sys.stderr if _COMPOSES_OWN.match(line) else sys.stdout
        try:
            out.buffer.write(line)
            out.flush()
        except BrokenPipeError:  # as behind `head`, which has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), out.fileno())
            signal.raise_signal(signal.SIGTERM)
