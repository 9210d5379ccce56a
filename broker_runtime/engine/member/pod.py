"""A member among a cluster's pods: it asks the connector for its number, and tells the kubelet when it is ready."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

import grpc
import msgspec
from msgspec.structs import replace

from broker_runtime.data.blueprint import GRPC_PORT
from broker_runtime.engine.placement import Placement
from broker_runtime.engine.wire.channels import converse, open_channel
from broker_runtime.engine.wire.numbers import NUMBER, Claim
from broker_runtime.errors import RunError
from broker_runtime.system.process import RUNNERS_POOL, start_over

_GLANCE = 0.1  # seconds


class _Lease:
    def __init__(self, placement: Placement, component: str) -> None:
        self.claim = Claim(component, socket.gethostname(), placement.version)
        self.granted = threading.Event()
        self._placement = placement

    def hold(self) -> None:
        while True:
            requests: SimpleQueue[bytes | None] = SimpleQueue()
            requests.put(msgspec.msgpack.encode(self.claim))
            with open_channel(self._placement, self._placement.connector) as channel, suppress(grpc.RpcError):
                for answer in converse(channel, NUMBER, requests):
                    self._take(msgspec.msgpack.decode(answer, type=int))
            requests.put(None)
            time.sleep(2 * _GLANCE)

    def _take(self, number: int) -> None:
        if self.claim.held not in (None, number):
            start_over()
        self.claim = replace(self.claim, held=number)
        self.granted.set()


def numbered(placement: Placement, component: str) -> Placement:
    """Given another number later, the process starts over."""
    open_channel(placement, placement.connector).close()  # keys that cannot be read are told from this thread
    lease = _Lease(placement, component)
    threading.Thread(target=lease.hold, name=f"{RUNNERS_POOL} number", daemon=True).start()
    with _listening(GRPC_PORT):  # or the liveness probe would end a member for waiting
        if not lease.granted.wait(placement.patience):
            raise RunError(f"The connector at {placement.connector} stays away, so this member gives up.")
    return replace(placement, replica=lease.claim.held)


def listen_once(is_ready: Callable[[], bool], port: int) -> None:
    """For a TCP probe, which needs no keys and starts no process."""

    def listen() -> None:
        while not is_ready():
            time.sleep(_GLANCE)
        server = _listening(port)
        while True:
            with suppress(OSError):
                server.accept()[0].close()

    threading.Thread(target=listen, name=f"{RUNNERS_POOL} readiness", daemon=True).start()


def _listening(port: int) -> socket.socket:
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", port), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=both)
