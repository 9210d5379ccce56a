"""Feeds a sink, and takes it through stage and publish."""

from typing import Any

from broker_runtime.api.plugin import Outage, Sink
from broker_runtime.data.codec.packets import decode, encode
from broker_runtime.engine.member.role import Assignment, Consumer, Outlets
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.wire.control import Start
from broker_runtime.engine.wire.pace import Pace


class HostedSink(Consumer):
    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        self.pace = Pace(seconds=0.1, most=1 << 16)
        self.sink: Sink[Any] = assignment.plugin()
        self._receipt: Any = None

    def restore(self, saved: bytes, start: Start) -> None:
        self.sink = self.assignment.plugin(start.run_id, self.sink.context.endless and not start.publish)
        self._receipt = decode(saved) if saved else None
        self.sink.recover(self._receipt)
        self.commit(start.publish and bool(saved))

    def consume(self, parcel: Parcel) -> None:
        rejected = self.sink.write_columns(parcel.columns()) if parcel.columnar else None
        self.letters.rejected(self.sink.write(parcel.plain()) if rejected is None else rejected, parcel.port)

    def snapshot(self, finished: bool) -> bytes:
        self._receipt = self.sink.stage()
        return encode(self._receipt)

    def commit(self, publish: bool) -> None:
        if publish:
            self.sink.publish(self._receipt)

    def close(self) -> None:
        self.sink.close()

    def outage(self) -> Outage | None:
        return self.sink.context.health.outage

    def staged_at(self) -> str:
        return self.sink.staged_at()
