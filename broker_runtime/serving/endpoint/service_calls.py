"""A `service` on a request's way."""

from collections import deque
from typing import Any

from broker_runtime.data.dead_letters import Undeliverable
from broker_runtime.engine.member.parcel import Parcel
from broker_runtime.engine.wire.control import Start
from broker_runtime.engine.wire.lane import Tag
from broker_runtime.serving.endpoint.emitter import TracingEmitter
from broker_runtime.serving.endpoint.shares import tags_of
from broker_runtime.serving.models.caller import Caller, Outcome


class TracedCaller(Caller):
    EMITTER = TracingEmitter
    emitter: TracingEmitter

    def restore(self, saved: bytes, start: Start) -> None:
        super().restore(saved, start)
        self.emitter.join(self.assignment, start)
        self.emitter.holding = True

    def consume(self, parcel: Parcel) -> None:
        self._calling: deque[Tag] = deque()
        self._failed: list[Tag] = []
        super().consume(parcel)
        self.emitter.account(self._failed)

    def requests_in(self, parcel: Parcel) -> list[tuple[Any, bytes]]:
        requests = []
        for index, tag in enumerate(tags_of(parcel)):
            fitting = super().requests_in(parcel.part(index, index + 1))
            (self._calling if fitting else self._failed).append(tag)
            requests += fitting
        return requests

    def _pass_on(self, packet: Any, replies: Outcome, port: str) -> None:
        tag = self.emitter.tag = self._calling.popleft()
        try:
            super()._pass_on(packet, replies, port)
        except Undeliverable as error:
            self.emitter.discard()
            super()._pass_on(packet, replies := error, port)
        if isinstance(replies, Exception):
            self._failed.append(tag)
        else:
            self.emitter.conclude()
