"""What pulling from a model and streaming to one share."""

from broker_runtime.engine.member.role import Assignment, Outlets, Role
from broker_runtime.engine.wire.control import Start
from broker_runtime.serving.models.model import Model


class ServiceRole(Role):
    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        self.model = Model(assignment)
        self.settings = self.model.settings

    def restore(self, saved: bytes, start: Start) -> None:
        pass

    def snapshot(self, finished: bool) -> bytes:
        return b""

    def close(self) -> None:
        self.model.close()
