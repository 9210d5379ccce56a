"""Runs Docker Compose, relays what it prints, and ends it."""

import math
import shutil
import signal
import subprocess
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

from broker_runtime.system.child import Child
from broker_runtime.system.frozen import FrozenWatch
from broker_runtime.system.signals import heeding_stops
from composer.deploy.description.service import STOP_GRACE
from composer.deploy.docker import containers
from composer.deploy.docker.log import ComposeLog
from composer.errors import ComposerError

COULD_NOT_RUN = "Docker Compose could not run the containers, for the reason above."
_LOOK_EVERY = 3  # seconds
_LAST_WORDS = 2  # seconds for Compose to print what the stopped containers said


def compose_program() -> list[str]:
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]) and not subprocess.run([*command, "version"], capture_output=True).returncode:
            return command
    raise ComposerError("Docker Compose is not installed. Install it, or use `compose run`, which needs no Docker.")


def follow(command: list[str], env: dict[str, str], file: Path, log: ComposeLog) -> tuple[int, bool]:
    """Compose's exit status, and whether a signal stopped the containers. A second signal kills them."""
    signals: list[int] = []
    stdout, stderr = partial(log.relay, is_stdout=True), partial(log.relay, is_stdout=False)

    def on_signal(number: int, _frame: object) -> None:
        threading.Thread(target=_stop, args=(child, file, 0 if signals else STOP_GRACE), daemon=True).start()
        signals.append(number)

    # Colours would hide the prefixes, and a line may be a packet of the result.
    child = Child([*command, "--no-color"], env=env, stdout=stdout, stderr=stderr, longest_line=math.inf)
    with heeding_stops(on_signal):
        watch = FrozenWatch()
        while not child.ends_within(_LOOK_EVERY):
            with suppress(ComposerError):  # Compose reports an engine that is away
                containers.restart_paused(file, watch)
        status = child.wait()
    if signals:
        containers.stop(file)  # those that Compose has started meanwhile
    return status, bool(signals)


def _stop(child: Child, file: Path, grace: int) -> None:
    """Compose gets no signal, as it would hear it again from the Docker CLI, and then kill the containers."""
    with suppress(ComposerError):  # `follow` tries again, and reports it
        containers.stop(file, grace)
    if not child.ends_within(_LAST_WORDS):
        child.signal_group(signal.SIGKILL)
