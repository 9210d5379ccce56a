"""One local run of a solution at a time, and a way to ask it to stop."""

import fcntl
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from composer.errors import UsageError

LOCK = "run.lock"


@contextmanager
def only_run(home: Path) -> Iterator[None]:
    with (home / LOCK).open("a+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError("This solution is already running. Wait for it, or end it with `compose stop`.") from None
        lock.truncate(0)
        print(os.getpid(), file=lock, flush=True)
        try:
            yield
        finally:
            lock.truncate(0)


def stop_local_run(home: Path) -> bool:
    """Returns, once it has stopped, whether there was one."""
    with suppress(FileNotFoundError), (home / LOCK).open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            with suppress(ValueError, ProcessLookupError):
                os.kill(int(lock.read()), signal.SIGTERM)
            fcntl.flock(lock, fcntl.LOCK_SH)
            return True
    return False
