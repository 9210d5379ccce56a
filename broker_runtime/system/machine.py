"""What this machine has left for more processes."""

import math
import os
import resource
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_GROUP = Path("/sys/fs/cgroup")


class Room(NamedTuple):
    cores: float = math.inf  # in all
    memory: float = math.inf  # bytes that are free


def room() -> Room:
    cores: float = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = math.inf
    with suppress(OSError, ValueError):  # no limit is written as "max"
        quota, period = (_GROUP / "cpu.max").read_text().split()
        cores = min(cores, int(quota) / int(period))
    with suppress(OSError, KeyError):
        memory = _numbers(Path("/proc/meminfo"))["MemAvailable:"] << 10
    with suppress(OSError, ValueError, KeyError):
        memory = min(memory, int((_GROUP / "memory.max").read_text()) - _numbers(_GROUP / "memory.stat")["anon"])
    return Room(cores, memory)


def peak_memory() -> int:
    """Of this process, in bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << (0 if sys.platform == "darwin" else 10)


def _numbers(file: Path) -> dict[str, int]:
    return {name: int(number) for name, number, *_ in map(str.split, file.read_text().splitlines())}
