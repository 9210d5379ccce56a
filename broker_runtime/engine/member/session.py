"""A member's stream to the connector, kept up for as long as the process lives."""

import logging
import math
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue

import grpc

from broker_runtime.engine.placement import Placement
from broker_runtime.engine.wire.channels import JOIN, converse, open_channel
from broker_runtime.engine.wire.control import ORDERS, Failed, Hello, Order, Ready, Report, Restart, Welcome
from broker_runtime.engine.wire.envelope import seal, unseal
from broker_runtime.system.process import leave
from broker_runtime.system.retry import backoff

MOST_QUEUED = 16
GONE_AFTER = 5.0  # seconds


class Session:
    def __init__(self, placement: Placement, hello: Hello, obey: Callable[[Order, memoryview], None]) -> None:
        """`obey` runs on the session's thread. A lost connector comes to it as Restart."""
        self.welcomed = threading.Event()
        self.joined = False
        self._placement = placement
        self._hello = hello
        self._obey = obey
        self._standing: Ready | Failed | None = None  # said again to each new connector
        self._hung_up = threading.Event()
        self._leaving = False
        self._nameless_since = math.inf  # the connector
        self._lock = threading.Lock()
        self._reports: SimpleQueue[bytes | None] = SimpleQueue()

    def start(self) -> None:
        threading.Thread(target=self._keep_joining, name="session", daemon=True).start()

    def report(self, report: Report, body: Sequence[bytes] = ()) -> None:
        with self._lock:
            if isinstance(report, Ready | Failed):
                self._standing = report
            self._reports.put(seal(report, body))

    def hang_up(self) -> None:
        """Wait until the connector has read all that was reported."""
        self._leaving = True
        self._reports.put(None)
        self._hung_up.wait(2)

    def catch_up(self) -> None:
        while self.joined and self._reports.qsize() > MOST_QUEUED:
            time.sleep(0.002)

    def _keep_joining(self) -> None:
        deadline = time.monotonic() + 5 * self._placement.patience
        tries = 0
        while time.monotonic() < deadline:
            if self._attend():
                deadline, tries = time.monotonic() + self._placement.patience, 0
            elif self._run_is_over():
                logging.info("The connector's container has ended, and so has the run.")
                leave(0)
            time.sleep(backoff(tries // 5, 0.004, 0.5))  # slowly, as a connector that is starting is soon there
            tries += 1
        logging.error("The connector at %s stays away, so this member gives up.", self._placement.connector)
        leave(int(self._placement.evictable))

    def _run_is_over(self) -> bool:
        """A bare `docker compose up` restarts a member that is killed as it leaves, and nobody else would end it.

        There a member starts after the connector, whose container has a name in the network for as long as it runs.
        """
        placement = self._placement
        if self.welcomed.is_set() or placement.launch or placement.evictable or placement.connector.startswith("unix:"):
            return False
        asked_at = time.monotonic()
        with suppress(OSError):
            socket.getaddrinfo(placement.connector.rpartition(":")[0].strip("[]"), None)
            self._nameless_since = math.inf
            return False
        self._nameless_since = min(self._nameless_since, asked_at)
        return asked_at > self._nameless_since + GONE_AFTER

    def _attend(self) -> bool:
        """Follow orders until the stream breaks or the generation ends. Returns whether the connector answered."""
        with self._lock:
            reports = self._reports = SimpleQueue()
            for report in filter(None, (self._hello, self._standing)):
                reports.put(seal(report))
        with open_channel(self._placement, self._placement.connector) as channel, suppress(grpc.RpcError):
            for message in converse(channel, JOIN, reports):
                order, body = unseal(message, ORDERS)
                if isinstance(order, Welcome):
                    self.joined = True
                    self.welcomed.set()
                elif isinstance(order, Restart) and not order.anew:
                    break
                self._obey(order, body)
                del message, body  # Start may carry a large state
        reports.put(None)
        if self._leaving:
            self._hung_up.set()
        answered, self.joined = self.joined, False
        if answered:
            self._obey(Restart(), memoryview(b""))
        return answered
