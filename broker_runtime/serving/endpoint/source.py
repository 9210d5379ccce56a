"""An endpoint as a run's source. It outlives generations, so its callers wait through another member's crash."""

import time
from abc import abstractmethod

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.engine.member.role import Assignment, Outlets, Source
from broker_runtime.engine.wire.control import Start
from broker_runtime.engine.wire.frames import Mark
from broker_runtime.engine.wire.lane import Load, Tagged
from broker_runtime.engine.wire.outbox import Screen
from broker_runtime.serving.endpoint.desk import Desk, Refusal
from broker_runtime.serving.endpoint.front import Front
from broker_runtime.serving.endpoint.paths import endpoints
from broker_runtime.serving.endpoint.returns import Share
from broker_runtime.serving.endpoint.shares import Fanout, tagged


class Endpoint(Source):
    outlives_generations = True

    def __init__(self, descriptors: bytes, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        everyone = endpoints(assignment.blueprint)
        self.desk = Desk(assignment.plugin().settings, everyone.index(self.node), len(everyone))
        self._front = Front(assignment, self.desk, descriptors)
        self.on_loop = self._front.loop.call_soon_threadsafe
        self.wake = outlets.wake
        self._terminated = False

    @property
    def can_checkpoint(self) -> bool:
        return True

    def restore(self, saved: bytes, start: Start) -> None:
        pass

    def snapshot(self, finished: bool) -> bytes:
        return b""

    def produce(self) -> bool:
        self._front.open()
        while not self._terminated:
            self.desk.called.wait(self.tend())
            # Packets stay at the desk until there is room, so that one that times out there was surely not taken.
            with self.outbox.turn():
                if taken := self.desk.take():
                    self.outbox.put(self.outbox.ports[DEFAULT_PORT], self.load_of(taken))
        return False

    @abstractmethod
    def load_of(self, taken: dict[int, bytes]) -> Load: ...

    def tend(self) -> float | None:
        """Runs between frames. Returns how soon to run again."""
        return None

    def pause(self, stopping: bool) -> None:
        super().pause(stopping)
        if stopping:
            self.on_loop(self.desk.close)

    def terminate(self) -> None:
        self._terminated = True
        self.desk.called.set()

    def close(self) -> None:
        self._front.close()


class ReplyingEndpoint(Endpoint):
    def produce(self) -> bool:
        self._fanout = Fanout(self.assignment.blueprint, self.node.name)
        self._by_time: Screen | None = self.outbox.screen
        self.outbox.screen = self._share_out
        return super().produce()

    def load_of(self, taken: dict[int, bytes]) -> Load:
        return Load.of_rows([tagged(packet, (number, 1)) for number, packet in taken.items()])

    def receive(self, generation: str, shares: list[Share]) -> None:
        self.on_loop(self._settle, generation, shares)

    def _settle(self, generation: str, shares: list[Share]) -> None:
        if generation == self.outbox.generation:
            self.desk.settle(generation, shares)

    def _share_out(self, port: str, load: Load) -> tuple[list[tuple[str, Load]], Mark | None]:
        """A packet's share follows from its port, which event time may change."""
        loads, mark = self._by_time(port, load) if self._by_time else ([(port, load)], None)
        unsent = set(_requests(load))
        for name, sent in loads:
            copies, requests = self._fanout.copies[name], _requests(sent)
            for request, row in requests.items():
                row.tag = request, copies
            unsent -= requests.keys()
            if not copies:
                self.on_loop(self.desk.answer, list(requests))
            for request, cause in self._fanout.keyless(name, sent.parts):
                self.on_loop(self.desk.refuse, request, Refusal(422, cause))
        for request in unsent:
            field = self.node.event_time.field if self.node.event_time else ""
            self.on_loop(self.desk.refuse, request, Refusal(422, f'The field "{field}" is late, or no time.', field))
        return loads, mark


class AcknowledgingEndpoint(Endpoint):
    """With no reply to wait for, a caller waits for a checkpoint. All who come meanwhile share the next one."""

    def __init__(self, descriptors: bytes, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(descriptors, assignment, outlets)
        self._unsaved: list[int] = []
        self._saving: list[int] = []  # in a snapshot; if that is lost, the journal brings them into the next
        self._snapshot_at = self._rest_until = 0.0

    @property
    def urgent(self) -> bool:
        return bool(self._unsaved or self._saving) and time.monotonic() >= self._rest_until

    def load_of(self, taken: dict[int, bytes]) -> Load:
        self._unsaved += taken
        return Load.of_rows(list(taken.values()))

    def tend(self) -> float | None:
        if (rest := self._rest_until - time.monotonic()) > 0:
            return rest
        if self.urgent:
            self.wake()
        return None

    def snapshot(self, finished: bool) -> bytes:
        self._saving, self._unsaved, self._snapshot_at = self._saving + self._unsaved, [], time.monotonic()
        return b""

    def commit(self, publish: bool) -> None:
        # Resting as long as the checkpoint took leaves other sources their turn, however large the state.
        now = time.monotonic()
        saved, self._saving, self._rest_until = self._saving, [], now + (now - self._snapshot_at)
        self.on_loop(self.desk.answer, saved)
        self.desk.called.set()  # so that `tend` learns of the rest


def _requests(load: Load) -> dict[int, Tagged]:
    return {row.tag[0]: row for row in load.parts if isinstance(row, Tagged)}
