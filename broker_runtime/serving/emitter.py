"""The emitter of a traced brick: what a call gives inherits the share of the packet that it was given."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from broker_runtime.bricks.results import batch_results
from broker_runtime.serving.shares import Fanout, tagged
from broker_runtime.wire.lane import NO_REQUEST, Load, Tag, Tagged
from broker_runtime.wire.outbox import Port
from broker_runtime.worker.emitter import Emitter
from broker_runtime.worker.role import Outlets

Results = list[tuple[Port, Any]]


class TracingEmitter(Emitter):
    fanout: Fanout

    def __init__(self, outlets: Outlets, declared_ports: tuple[str, ...]) -> None:
        super().__init__(outlets, declared_ports)
        self.tag = NO_REQUEST  # what the current call has to hand on
        self._keyed: dict[str, list[bytes]] = defaultdict(list)

    def deliver_batch(self, result: Any) -> None:
        # A table has no place for tags.
        for value, port in batch_results(result):
            self.emit(value, port)

    def release(self) -> None:
        """The call has given more than can be held, and goes on. So it keeps a share for itself."""
        self.tag = self.share_out(self.tag, self._take_held(), kept=1) or self.tag

    def conclude(self) -> bool:
        """The call has returned. Returns whether its results carry the share on."""
        return self.share_out(self.tag, self._take_held()) is not None

    def packed(self, value: Any, name: str) -> Results:
        port = self._port(name, value)
        return [(port, self.pack(value))] if port else []

    def share_out(self, tag: Tag, results: Results, kept: int = 0) -> Tag | None:
        """Send the results, and return the tag that each has got; None if none is on its way to a reply."""
        copies = self.fanout.copies
        heirs = sum([copies[port.name] for port, _ in results])
        if tag[0]:
            tag = tag[0], tag[1] * (heirs + kept)
        for port, packet in results:
            row = tagged(packet, tag)
            if port.name in self.fanout.keyed:
                self._keyed[port.name].append(row)
            super().send(port, row)
        return tag if heirs else None

    def send(self, port: Port, item: bytes | Load) -> None:
        """From a hook or a thread. A frame has tags for all of its packets, or for none."""
        super().send(port, Tagged(item) if isinstance(item, bytes) else item)

    def keyless(self) -> Iterator[int]:
        """The requests that have lost a packet to a grouping since the last look."""
        while self._keyed:
            yield from (request for request, _ in self.fanout.keyless(*self._keyed.popitem()))

    def _take_held(self) -> Results:
        held = self.held.copy()
        self.discard()
        return held
