"""A process group that never outlives the process that made it."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

# However its maker ends, the reaper's input closes, and it takes its whole process group with it.
REAPER = 'trap "" TERM; read -r _; "$@" >/dev/null 2>&1; kill -9 0'


@contextmanager
def process_group(*last_command: str) -> Iterator[int]:
    """The group's id. At the end, `last_command` runs and then all in the group are killed."""
    command = ["/bin/sh", "-c", REAPER, "compose", *last_command]
    with subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0) as reaper:
        yield reaper.pid
