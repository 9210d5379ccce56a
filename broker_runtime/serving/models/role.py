"""What the three ways of calling a model share."""

from typing import Any, NamedTuple

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.api.plugin import Rejected
from broker_runtime.data.codec.loads import Tag
from broker_runtime.data.codec.packets import Reader
from broker_runtime.engine.member.role import Assignment, Outlets, Role
from broker_runtime.engine.step.emitter import Emitter
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.wire.control import Start
from broker_runtime.serving.models.model import Model


class Request(NamedTuple):
    packet: Any
    message: bytes
    tag: Tag


class ServiceRole(Role):
    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        self.model = Model(assignment)
        self.settings = self.model.settings
        self.emitter = Emitter(self.node.name, outlets.output)
        self.emitter.stream()
        self._reader = Reader(Any, self.node.takes)

    def restore(self, saved: bytes, start: Start) -> None:
        pass

    def snapshot(self, finished: bool) -> bytes:
        return b""

    def close(self) -> None:
        self.model.close()

    def requests_in(self, parcel: Parcel) -> list[Request]:
        """Each packet that fits the model's message. The others are set aside."""
        parcel, packets = self.emitter.fitting(parcel, self._reader)
        requests = []
        for index, packet in enumerate(packets):
            try:
                requests.append(Request(packet, self.model.request(packet), parcel.tag(index)))
            except (TypeError, ValueError) as error:
                cause = f"It does not fit {self.settings.request}: {error}"
                self.emitter.reject([Rejected(packet, cause)], parcel.port, [parcel.tag(index)])
        return requests

    def send(self, reply: bytes, asked: Any = None) -> None:
        if not self.settings.gives_nothing:
            result = self.model.packet(reply)
            if self.settings.keep:
                result = {name: asked[name] for name in self.settings.keep} | result
            self.emitter.emit(result, DEFAULT_PORT)
