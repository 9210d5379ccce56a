"""What the three ways of calling a model share."""

from typing import Any

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.api.plugin import Rejected
from broker_runtime.data.codec.packets import Reader
from broker_runtime.engine.member.emitter import Emitter
from broker_runtime.engine.member.parcel import Parcel
from broker_runtime.engine.member.role import Assignment, Outlets, Role
from broker_runtime.engine.wire.control import Start
from broker_runtime.serving.models.model import Model


class ServiceRole(Role):
    EMITTER = Emitter

    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        self.model = Model(assignment)
        self.settings = self.model.settings
        self.emitter = self.EMITTER(outlets, ())
        self.emitter.calling = True
        self._reader = Reader(Any, self.node.takes)

    def restore(self, saved: bytes, start: Start) -> None:
        pass

    def snapshot(self, finished: bool) -> bytes:
        return b""

    def close(self) -> None:
        self.model.close()

    def requests_in(self, parcel: Parcel) -> list[tuple[Any, bytes]]:
        """Each packet that fits the model's message, with that message. The others are set aside."""
        packets, rejected = parcel.read(self._reader)
        requests = []
        for packet in packets:
            try:
                requests.append((packet, self.model.request(packet)))
            except (TypeError, ValueError) as error:
                rejected.append(Rejected(packet, f"It does not fit {self.settings.request}: {error}"))
        self.letters.rejected(rejected, parcel.port)
        return requests

    def send(self, reply: bytes, asked: Any = None) -> None:
        if not self.settings.gives_nothing:
            result = self.model.packet(reply)
            if self.settings.keep:
                result = {name: asked[name] for name in self.settings.keep} | result
            self.emitter.emit(result, DEFAULT_PORT)
