"""The receiver's end of a link: a thread that hands frames to the member, and acknowledges them when they are done."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import NamedTuple

import grpc

from broker_runtime.api.types import Type
from broker_runtime.engine.placement import Placement
from broker_runtime.engine.wire.channels import LINK, converse, open_channel
from broker_runtime.engine.wire.envelope import seal, unseal
from broker_runtime.engine.wire.frames import FRAMES, Ack, Frame, LinkEnds, Mark, Subscribe
from broker_runtime.engine.wire.pace import Pace
from broker_runtime.engine.wire.sharing import Borrower

CONNECT_PATIENCE = 30.0
LOOP_WINDOW = 64  # what waits in a loop must be in sight, to be taken before new input


class Arrival(NamedTuple):
    source: Subscription
    frame: Frame
    body: memoryview | list[bytes | memoryview]  # or its packets, where they lie apart


class Subscription:
    def __init__(self, ends: LinkEnds) -> None:
        self.ends = ends
        self.done = 0
        self.mark = Mark()
        self.declared: Type | None = None
        self._packets = 0
        self._ack = Ack()
        self._borrower = Borrower()
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()

    def start(
        self,
        placement: Placement,
        address: str,
        generation: str,
        deliver: Callable[[Arrival], None],
        broken: Callable[[str], None],
    ) -> None:
        def receive() -> None:
            deadline = time.monotonic() + CONNECT_PATIENCE
            while (outcome := self._read(placement, address, generation, deliver)) == "unreached":
                if time.monotonic() > deadline:
                    break
                time.sleep(0.2)
            if outcome != "ended":
                broken(self.ends.sender)

        threading.Thread(target=receive, name=f"link {self.ends.name}", daemon=True).start()

    def take(self, frame: Frame) -> None:
        self.done, self._packets, self.mark = self.done + 1, self._packets + frame.count, frame.mark or self.mark

    def acknowledge(self, pace: Pace) -> None:
        """There is room for more."""
        due = pace.prefetches or self.done - self._ack.frames >= min(pace.window, self._ack.window) // 2
        if due and not self.mark.end:
            credit = self._packets + pace.limit if pace.prefetches else None
            self._ack = Ack(self.done, pace.limit, pace.window, credit, self._borrower.shares, self._borrower.held())
            if self.ends.connection.back_edge:
                self._ack.window, self._ack.credit = LOOP_WINDOW, None
            self._requests.put(seal(self._ack))

    def _read(self, placement: Placement, address: str, generation: str, deliver: Callable[[Arrival], None]) -> str:
        requests = self._requests = SimpleQueue()
        subscribe = Subscribe(generation, self.ends.name)
        subscribe.invites = self._borrower.invite(placement.sockets, subscribe)
        requests.put(seal(subscribe))
        outcome = "unreached"
        with open_channel(placement, address) as channel:
            try:
                for message in converse(channel, LINK, requests):
                    outcome = "broken"
                    frame, body = unseal(message, FRAMES)
                    deliver(Arrival(self, frame, self._borrower.body_of(frame, body)))
                    if frame.mark and frame.mark.end:
                        return "ended"
                return "broken"
            except grpc.RpcError:
                return outcome
            finally:
                requests.put(None)
                self._borrower.close()
