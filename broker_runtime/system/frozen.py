"""Tells a process that a signal has stopped from one that is busy, or that a debugger holds."""

import time
from collections.abc import Callable
from pathlib import Path

FROZEN_AFTER = 10.0  # seconds


def state_and_parent(pid: int) -> tuple[str, int]:
    """Empty for a process that is gone, and on a system with no /proc."""
    try:
        state, parent, *_ = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return "", 0
    return state.decode(), int(parent)


def is_stopped(pid: int) -> bool:
    return state_and_parent(pid)[0] == "T"  # a debugger's is "t"


class FrozenWatch:
    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._since: dict[str, float] = {}

    def overdue(self, stopped: list[str]) -> list[str]:
        """Given the names of those that are stopped now, the ones that have been at each look for too long."""
        now = self._now()
        since = {name: self._since.get(name, now) for name in stopped}
        self._since = {name: moment for name, moment in since.items() if now < moment + FROZEN_AFTER}
        return [name for name in since if name not in self._since]
