"""The container health check. gRPC accepts connections outside Python, so this stays green while a brick is busy.

The kernel accepts them for a frozen member too. Docker does not restart what is unhealthy, so the check ends that one.
"""

import os
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

from broker_runtime.system.frozen import FROZEN_AFTER, is_stopped, state_and_parent


def frozen_members() -> list[int]:
    stopped = [pid for pid in (int(path.name) for path in Path("/proc").glob("[0-9]*")) if is_stopped(pid)]
    frozen, deadline = list(filter(_is_member, stopped)), time.monotonic() + FROZEN_AFTER
    while frozen and time.monotonic() < deadline:
        time.sleep(0.25)
        frozen = list(filter(is_stopped, frozen))
    return frozen


def _is_member(pid: int) -> bool:
    """It is the container's first process, or that one's child; or else a connector that its attendant has started."""
    try:
        command = Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False
    return b"engine.connector" in command or (b"wrapper.py" in command and state_and_parent(pid)[1] <= 1)


def check() -> None:
    if frozen := frozen_members():
        for pid in frozen:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        sys.exit("The member is frozen.")
    port = int(os.environ.get("COMPOSER_LISTEN", ":8061").rpartition(":")[2])
    socket.create_connection(("localhost", port), timeout=5).close()


if __name__ == "__main__":
    check()
