"""What an operator with inputs needs of the runner beyond what a brick does: a `run` of its own, and endless loops."""

from broker_runtime.engine.member.hosted_brick import Processor
from broker_runtime.engine.member.role import Assignment, Outlets
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.foreign.erdos.host import OperatorHost


class OperatorRole(Processor):
    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        assert isinstance(self.host, OperatorHost)
        self._host, self._wake = self.host, outlets.output.wake
        self._loops = any(connection.back_edge for connection in assignment.blueprint.inputs(self.node.name))
        self._circling = False

    def start(self) -> None:
        self.step.release()
        self._host.start(self._wake)
        self._wake()

    def advance(self, closing: bool) -> None:
        self.step.release()  # what `run` sent comes before what callbacks send
        super().advance(closing)

    def release(self) -> bool:
        sent = self.step.release()
        with self.step.outside_packets():
            caught_up = self._host.catch_up()
        return sent or caught_up

    def park(self, parcel: Parcel) -> bool:
        for packet in parcel.plain():
            self._host.inbox.keep(*self._host.received(packet, parcel.port))
        return True

    def snapshot(self, finished: bool) -> bytes:
        inbox = self._host.inbox
        busy = inbox.waiting if inbox.progress.ran else not inbox.at_rest()
        self._circling = self._loops and bool(busy or self.step.unsent())
        return super().snapshot(finished)

    def may_finish(self) -> bool:
        if self._circling:
            return False  # the checkpoint found the loop empty only because a message was kept out of it
        self._host.end_inputs()
        return self._host.inbox.progress.ran

    def finish(self) -> None:
        self.release()
        super().finish()
