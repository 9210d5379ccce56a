"""Runs Docker Compose, relays what it prints, and ends it."""

import os
import shutil
import signal
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from broker_runtime.system.signals import heeding_stops
from composer.deploy import compose
from composer.deploy.compose_log import ComposeLog
from composer.deploy.deployment import STOP_GRACE
from composer.errors import ComposerError

_LAST_WORDS = 2  # seconds for Compose to print what the stopped containers said


def compose_program() -> list[str]:
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]) and not subprocess.run([*command, "version"], capture_output=True).returncode:
            return command
    raise ComposerError("Docker Compose is not installed. Install it, or use `compose run`, which needs no Docker.")


def follow(command: list[str], env: dict[str, str], file: Path, log: ComposeLog) -> tuple[int, bool]:
    """Compose's exit status, and whether a signal stopped the containers. A second signal kills them."""
    signals: list[int] = []
    command, pipe = [*command, "--no-color"], subprocess.PIPE  # colours would hide the prefixes from `log`
    with subprocess.Popen(
        command, env=env, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, start_new_session=True
    ) as process:

        def on_signal(number: int, _frame: object) -> None:
            threading.Thread(target=_stop, args=(process, file, 0 if signals else STOP_GRACE), daemon=True).start()
            signals.append(number)

        with heeding_stops(on_signal):
            assert process.stdout
            errors = threading.Thread(target=log.relay, args=(process.stderr, False), daemon=True)
            errors.start()
            log.relay(process.stdout, True)
            errors.join()
            process.wait()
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
