"""The receiver's end of a link: a thread that hands frames to the member, and acknowledges them when they are done."""

from __future__ import annotations

import gc
import threading
import time
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import NamedTuple

import grpc

from broker_runtime.api.types import Type
from broker_runtime.data.codec.referred import Referred
from broker_runtime.engine.placement import Placement
from broker_runtime.engine.wire.channels import LINK, converse, open_channel
from broker_runtime.engine.wire.envelope import seal, unseal
from broker_runtime.engine.wire.frames import FRAMES, Ack, Frame, LinkEnds, Mark, Subscribe
from broker_runtime.engine.wire.pace import Pace
from broker_runtime.engine.wire.sharing import Borrower, Line

CONNECT_PATIENCE = 30.0
COLLECT_AFTER = 64 << 20  # bytes; the collector counts objects, and a traceback's few may hold large packets
BULKY_WINDOW = 2  # more frames of large packets would only push each other out of the processor's cache
AHEAD_BYTES = 4 << 20  # that a receiver which counts packets asks for, unless its calls need more
WIDEST_WINDOW = 64  # a line holds that many acknowledgements unread

Body = bytes | memoryview | list[bytes | memoryview] | Referred  # or its packets, where they lie apart


class Arrival(NamedTuple):
    source: Subscription
    frame: Frame
    body: Body


class Subscription:
    def __init__(self, ends: LinkEnds) -> None:
        self.ends = ends
        self.done = 0
        self.mark = Mark()
        self.declared: Type | None = None
        self._packets = self._uncollected = 0
        self._is_bulky, self._size_each = False, 1
        self._ack = Ack()
        self._borrower = Borrower()
        self._requests: SimpleQueue[bytes | None] | Line = SimpleQueue()
        self.tell_sender: Callable[[Ack], None] = lambda ack: self._requests.put(seal(ack))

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

    def close(self) -> None:
        """Or its sender might wait for an acknowledgement for ever."""
        self._requests.hang_up() if isinstance(self._requests, Line) else self._requests.put(None)

    def take(self, frame: Frame) -> None:
        self.done, self._packets, self.mark = self.done + 1, self._packets + frame.count, frame.mark or self.mark
        self._is_bulky = bool(frame.shared_rows)
        if frame.is_shared and (line := self._borrower.line) and line is not self._requests:
            # The sender no longer reads the stream, and so may have missed the last acknowledgement.
            self._requests, self._ack = line, Ack()

    def acknowledge(self, pace: Pace) -> None:
        """There is room for more."""
        if self._uncollected > COLLECT_AFTER and gc.isenabled():
            self._uncollected = 0
            gc.collect(1)
        due = pace.prefetches or self.done - self._ack.frames >= min(pace.window, self._ack.window) // 2
        if due and not self.mark.end:
            limit, window, credit = pace.limit, min(pace.window, WIDEST_WINDOW), None
            if pace.prefetches:
                limit = max(pace.least, min(limit, AHEAD_BYTES // self._size_each))
                credit = self._packets + limit
            elif self._is_bulky:
                window = min(window, BULKY_WINDOW)
            if self.ends.connection.back_edge:
                window, credit = WIDEST_WINDOW, None  # what waits in a loop must be in sight, to go before new input
            shares = self._borrower.line is not None
            self._ack = Ack(self.done, limit, window, credit, shares, self._borrower.released(), pace.is_quick)
            self.tell_sender(self._ack)

    def _read(self, placement: Placement, address: str, generation: str, deliver: Callable[[Arrival], None]) -> str:
        requests = self._requests = SimpleQueue()
        subscribe = Subscribe(generation, self.ends.name)
        subscribe.invites = self._borrower.invite(placement.sockets, subscribe)
        requests.put(seal(subscribe))
        outcome = "unreached"
        with open_channel(placement, address) as channel:
            try:
                for frame, body in self._frames(converse(channel, LINK, requests)):
                    outcome = "broken"
                    deliver(self.arrival(frame, self._borrower.body_of(frame, body)))
                    if frame.mark and frame.mark.end:
                        return "ended"
                return "broken"
            except grpc.RpcError:
                return outcome
            finally:
                requests.put(None)
                self._borrower.close_mailbox()

    def arrival(self, frame: Frame, body: Body) -> Arrival:
        size = sum(map(len, body)) if isinstance(body, list) else len(body)
        self._uncollected += size
        self._size_each = max(1, size // frame.count) if frame.count else self._size_each
        return Arrival(self, frame, body)

    def _frames(self, stream: Iterator[bytes]) -> Iterator[tuple[Frame, memoryview]]:
        for message in stream:
            frame, body = unseal(message, FRAMES)
            yield frame, body
            if frame.is_shared and (line := self._borrower.line):
                yield from (unseal(message, FRAMES) for message in line.messages())
                return
