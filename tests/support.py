"""What tests of every layer need."""

import socket
import time
from contextlib import ExitStack


def wait_until(condition, what="", seconds=120):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what or condition}"
        time.sleep(0.05)
    return found


def free_ports(count, kind=socket.SOCK_STREAM):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.socket(type=kind)) for _ in range(count)]
        for probe in probes:
            probe.bind(("127.0.0.1", 0))
        return [probe.getsockname()[1] for probe in probes]


def free_port(kind=socket.SOCK_STREAM):
    return free_ports(1, kind)[0]
