"""A link within one process. It has no stream and no thread: the receiver takes frames from the sender's lane.

A chained link spares even that while its receiver is idle: the sender's thread brings the packets, and does the work.
"""

from collections.abc import Callable, Iterator
from typing import Protocol

from broker_runtime.data.codec.loads import Load
from broker_runtime.data.codec.referred import Referred
from broker_runtime.engine.wire.frames import Ack
from broker_runtime.engine.wire.outbox import Outbox
from broker_runtime.engine.wire.pace import Pace
from broker_runtime.engine.wire.receiving import Arrival, Body, Subscription

LOOK_AGAIN = 0.2  # seconds
CHAINED_PACKETS = 2048  # more would not stay in the processor's cache


class Chainable(Protocol):
    """A receiver for which the sender's thread may work."""

    pace: Pace

    def work_on(self, source: Subscription, take: Callable[[], Load | None]) -> bool:
        """If it is idle, and `take` then has packets. Returns whether both were so."""


class NearLink:
    def __init__(
        self,
        subscription: Subscription,
        outbox: Outbox,
        wiring: str,
        announce: Callable[["NearLink"], None],
        receiver: Chainable | None,
    ) -> None:
        """Waits until the sender has begun. `announce` tells the receiver, from any thread, to ask for `arrivals`."""
        while not (link := outbox.claim(wiring, subscription.ends.name, LOOK_AGAIN)):
            pass
        self._subscription, self._outbox, self._wiring, self._link = subscription, outbox, wiring, link
        self.has_frames = False  # and has announced that
        self._announce, self._will_look, self._refers = announce, False, False
        self._port = outbox.ports[subscription.ends.connection.source_port]
        is_alone = [len(route.links) for route in self._port.routes] == [1]
        self._receiver = receiver if is_alone and not subscription.ends.connection.back_edge else None
        subscription.tell_sender = self._acknowledge
        link.lane.filled.bells.append(self._ring)
        if self._receiver:
            outbox.chain(wiring, self._carry)
        self._ring()

    def arrivals(self) -> Iterator[Arrival]:
        self.has_frames = self._will_look = False
        while not self._link.shut and (taken := self._outbox.next_frame(self._wiring, self._link, wait=False)):
            frame, load = taken
            self._refers = isinstance(load.parts, Referred)
            yield self._subscription.arrival(frame, body_of(load))

    def _carry(self) -> None:
        """On the producer's thread."""
        if self._port.buffer and self._receiver and self._receiver.work_on(self._subscription, self._take):
            self._outbox.blocked_time.stop()
            self._link.ack.limit = min(self._receiver.pace.limit, CHAINED_PACKETS)
            if self._outbox.is_eager and not self._will_look:  # the producer may leave packets in its buffer for long
                self._will_look = True
                self._announce(self)

    def _take(self) -> Load | None:
        if load := self._outbox.take_past_lane(self._wiring, self._port, self._link.lane):
            self._outbox.blocked_time.run()
        return load

    def _acknowledge(self, ack: Ack) -> None:
        if self._refers and ack.credit is None and not self._subscription.ends.connection.back_edge:
            ack.window = 1  # objects take far more memory than their encoding, and nothing is gained by fetching ahead
            ack.limit = min(ack.limit, CHAINED_PACKETS) if self._receiver else ack.limit
        ack.shares = True
        self._outbox.keep_lane(self._link, ack.is_quick and self._subscription.ends.is_preferred)
        was_shut, self._link.ack = self._link.shut, ack
        if was_shut:
            self._ring()

    def _ring(self) -> None:
        if not self.has_frames:
            self.has_frames = True
            self._announce(self)


def body_of(load: Load) -> Body:
    """Only small packets are copied, as one call then decodes them all."""
    if isinstance(load.parts, Referred):
        return load.parts
    if load.columnar:
        return load.parts[0]
    return [*load.parts] if load.is_bulky and 0 < load.packets == len(load.parts) else b"".join(load.body())
