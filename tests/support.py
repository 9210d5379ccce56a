"""What tests of every layer need."""

import random
import socket
import time
from collections import deque
from contextlib import suppress

# Below those that the system hands out by itself, so that no connection takes one before its server has started.
PORTS = range(20_000, 30_000)
_claims = deque()


def wait_until(condition, what="", seconds=120):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what or condition}"
        time.sleep(0.05)
    return found


def free_port(kind=socket.SOCK_STREAM):
    """Its twin in the other protocol stays bound, so that no test in any process is given the same one."""
    other_kind = socket.SOCK_DGRAM if kind == socket.SOCK_STREAM else socket.SOCK_STREAM
    while len(_claims) > 50:
        _claims.popleft().close()
    while True:
        port = random.SystemRandom().choice(PORTS)  # tests seed the usual one
        with suppress(OSError), socket.socket(type=kind) as probe, socket.socket(type=other_kind) as claim:
            claim.bind(("127.0.0.1", port))
            probe.bind(("127.0.0.1", port))
            _claims.append(claim.dup())
            return port


def free_ports(count):
    return [free_port() for _ in range(count)]
