"""A link within one process. It has no stream and no thread: the receiver takes frames from the sender's lane."""

from collections.abc import Callable, Iterator

from broker_runtime.data.codec.loads import Load
from broker_runtime.data.codec.referred import Referred
from broker_runtime.engine.wire.frames import Ack
from broker_runtime.engine.wire.outbox import Outbox
from broker_runtime.engine.wire.receiving import Arrival, Body, Subscription

LOOK_AGAIN = 0.2  # seconds


class NearLink:
    def __init__(
        self, subscription: Subscription, outbox: Outbox, generation: str, announce: Callable[["NearLink"], None]
    ) -> None:
        """Waits until the sender has begun. `announce` tells the receiver, from any thread, to ask for `arrivals`."""
        while not (link := outbox.claim(generation, subscription.ends.name, LOOK_AGAIN)):
            pass
        self._subscription, self._outbox, self._generation, self._link = subscription, outbox, generation, link
        self._announce, self._announced, self._refers = announce, False, False
        subscription.tell_sender = self._acknowledge
        link.lane.filled.bells.append(self._ring)
        self._ring()

    def arrivals(self) -> Iterator[Arrival]:
        self._announced = False
        while not self._link.shut and (taken := self._outbox.next_frame(self._generation, self._link, wait=False)):
            frame, load = taken
            self._refers = isinstance(load.parts, Referred)
            yield self._subscription.arrival(frame, _body_of(load))

    def _acknowledge(self, ack: Ack) -> None:
        if self._refers and ack.credit is None and not self._subscription.ends.connection.back_edge:
            ack.window = 1  # objects take far more memory than their encoding, and nothing is gained by fetching ahead
        was_shut, self._link.ack = self._link.shut, ack
        if was_shut:
            self._ring()

    def _ring(self) -> None:
        if not self._announced:
            self._announced = True
            self._announce(self)


def _body_of(load: Load) -> Body:
    """Only small packets are copied, as one call then decodes them all."""
    if isinstance(load.parts, Referred):
        return load.parts
    if load.columnar:
        return load.parts[0]
    return [*load.parts] if load.is_bulky and 0 < load.packets == len(load.parts) else b"".join(load.body())
