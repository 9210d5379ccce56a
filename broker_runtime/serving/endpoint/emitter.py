"""The emitter of a traced member: what a call gives inherits the share of the packet that it was given."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from broker_runtime.engine.member.emitter import Emitter
from broker_runtime.engine.member.role import Assignment
from broker_runtime.engine.step.results import batch_results
from broker_runtime.engine.wire.control import Start
from broker_runtime.engine.wire.lane import NO_REQUEST, Load, Tag, Tagged
from broker_runtime.engine.wire.outbox import Port
from broker_runtime.serving.endpoint.returns import Returns
from broker_runtime.serving.endpoint.shares import Fanout, tagged

Results = list[tuple[Port, Any]]


class TracingEmitter(Emitter):
    tag = NO_REQUEST  # what the current call has to hand on

    def join(self, assignment: Assignment, start: Start) -> None:
        self._component = assignment.node.name
        self._fanout = Fanout(assignment.blueprint, self._component)
        self._returns = Returns(assignment, start)
        self._keyed: dict[str, list[bytes]] = defaultdict(list)
        self.outbox.screen = _all_tagged

    def deliver_batch(self, result: Any) -> None:
        # A table has no place for tags.
        for value, port in batch_results(result):
            self.emit(value, port)

    def release(self) -> None:
        """The call is not over, and so keeps a share for itself."""
        self.tag = self.share_out(self.tag, self._take_held(), kept=1)

    def conclude(self) -> None:
        self.share_out(self.tag, self._take_held())

    def packed(self, value: Any, name: str) -> Results:
        port = self._port(name, value)
        return [(port, self.pack(value))] if port else []

    def share_out(self, tag: Tag, results: Results, kept: int = 0) -> Tag:
        """Send the results, and return the tag that each has got. A share that none carries on goes back."""
        shares = kept
        for port, _ in results:
            shares += self._fanout.copies[port.name]
        if not shares:
            self._returns.give(tag, None)
        elif tag[0]:
            tag = tag[0], tag[1] * shares
        for port, packet in results:
            row = tagged(packet, tag)
            if port.name in self._fanout.keyed:
                self._keyed[port.name].append(row)
            self.send(port, row)
        return tag

    def account(self, set_aside: Iterable[Tag]) -> None:
        """A frame is done: tell the endpoints what has ended here."""
        failed, name = {request for request, _ in set_aside}, self._component
        while self._keyed:
            failed.update(request for request, _ in self._fanout.keyless(*self._keyed.popitem()))
        for request in failed:
            # An exception's own text may hold anything, even another caller's data.
            self._returns.give(
                (request, 1), f"{name} failed on the request. The cause is in dead-letters/{name}.jsonl."
            )
        self._returns.send(self.outbox.generation)

    def _take_held(self) -> Results:
        held = self.held.copy()
        self.discard()
        return held


def _all_tagged(port: str, load: Load) -> tuple[list[tuple[str, Load]], None]:
    """What hooks and threads send is no request's. But a frame has tags for all of its packets, or for none."""
    if not load.columnar and set(map(type, load.parts)) != {Tagged}:
        load = Load.of_rows([row if type(row) is Tagged else Tagged(row) for row in load.rows()])
    return [(port, load)], None
