"""Feeds a sink, and takes it through stage and publish."""

from typing import Any

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.api.plugin import Outage, Rejected, Sink
from broker_runtime.api.types import Type
from broker_runtime.data.codec.packets import decode, encode
from broker_runtime.data.graph import upstream
from broker_runtime.encoding.json_values import with_documents_decoded
from broker_runtime.engine.member.role import Assignment, Consumer, Declined, Outlets
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.wire.control import Start
from broker_runtime.engine.wire.pace import Pace
from broker_runtime.errors import RunError


class HostedSink(Consumer):
    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        self.pace = Pace(seconds=0.1, most=1 << 16)
        self.sink: Sink[Any] = assignment.plugin()
        self.any_thread = self.sink.ANY_THREAD
        self._receipt: Any = None
        self._declared = self.node.takes
        self._port = DEFAULT_PORT

    def restore(self, saved: bytes, start: Start) -> None:
        self.sink = self.assignment.plugin(start.run_id, self.sink.context.endless and not start.publish)
        self._receipt = decode(saved) if saved else None
        self.sink.recover(self._receipt)
        self.commit(start.publish and bool(saved))

    def expect(self, declared: Type | None) -> None:
        declared = declared or self.node.takes
        if declared is not self._declared and declared != self._declared:
            self.sink.declare(declared)
        self._declared = declared

    def consume(self, parcel: Parcel) -> None:
        self._port = parcel.port
        rejected = self.sink.write_columns(parcel.columns()) if parcel.columnar else None
        self._set_aside(self.sink.write(parcel.plain()) if rejected is None else rejected, parcel.port)

    def may_finish(self) -> bool:
        return self.sink.may_finish()

    def finish(self) -> None:
        self._set_aside(self.sink.finish(), DEFAULT_PORT)

    def note_set_aside(self, components: list[str]) -> None:
        if components:
            way = {self.node.name, *upstream(self.assignment.blueprint, self.node.name)}
            self.sink.note_set_aside(on_the_way=not way.isdisjoint(components))

    def snapshot(self, finished: bool) -> bytes:
        self._set_aside(self.sink.settle(), self._port)
        try:
            if finished and not self.sink.context.endless:
                self.sink.check_result()
        except RunError as error:
            self.letters.give_up(str(error))
            raise Declined from None
        self._receipt = self.sink.stage()
        return encode(self._receipt)

    def commit(self, publish: bool) -> None:
        if publish:
            self.sink.publish(self._receipt)

    def close(self) -> None:
        self.sink.close()

    def outage(self) -> Outage | None:
        return self.sink.context.health.outage

    def is_due(self) -> bool:
        return self.sink.is_due()

    def staged_at(self) -> str:
        return self.sink.staged_at()

    def _set_aside(self, rejected: list[Rejected], port: str) -> None:
        """A dead letter is replayed with no type, so JSON's text would then be taken for a string."""
        for each in rejected:
            each.payload = with_documents_decoded(each.payload, self._declared)
        self.letters.rejected(rejected, port)
