"""An endpoint as a run's source. It outlives generations, so its callers wait through another member's crash."""

import time
from abc import abstractmethod

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.data.codec.loads import Load
from broker_runtime.engine.member.role import Assignment, Outlets, Source
from broker_runtime.engine.wire.control import Start
from broker_runtime.serving.endpoint.fanout import Fanout
from broker_runtime.serving.endpoint.paths import endpoints
from broker_runtime.serving.endpoint.pending import PendingRequests, Refusal
from broker_runtime.serving.endpoint.returns import Share
from broker_runtime.serving.endpoint.servers import Servers


class Endpoint(Source):
    outlives_generations = True

    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        everyone = endpoints(assignment.blueprint)
        self.pending = PendingRequests(assignment.plugin().settings, everyone.index(self.node), len(everyone))
        self._servers = Servers(assignment, self.pending)
        self.on_loop = self._servers.loop.call_soon_threadsafe
        self._terminated = False

    @property
    def can_checkpoint(self) -> bool:
        return True

    def restore(self, saved: bytes, start: Start) -> None:
        pass

    def snapshot(self, finished: bool) -> bytes:
        return b""

    def produce(self) -> bool:
        self._servers.open()
        while not self._terminated:
            self.pending.called.wait(self.tend())
            # Packets stay pending until there is room, so that one that times out there was surely not taken.
            with self.outbox.turn():
                if taken := self.pending.take():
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
            self.on_loop(self.pending.close)

    def terminate(self) -> None:
        self._terminated = True
        self.pending.called.set()

    def close(self) -> None:
        self._servers.close()


class ReplyingEndpoint(Endpoint):
    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        self._fanout = Fanout(assignment.blueprint, self.node.name)

    def load_of(self, taken: dict[int, bytes]) -> Load:
        return Load.of_rows(list(taken.values()), [(number, 1) for number in taken])

    def receive(self, generation: str, shares: list[Share]) -> None:
        self.on_loop(self._settle, generation, shares)

    def _settle(self, generation: str, shares: list[Share]) -> None:
        if generation == self.outbox.generation:
            self.pending.settle(generation, shares)

    def departing(self, load: Load, timely: list[tuple[str, Load]]) -> list[tuple[str, Load]]:
        """A packet's share follows from its port, which event time may have changed."""
        unsent = {request for request, _ in load.tags} - {request for _, sent in timely for request, _ in sent.tags}
        for request in unsent:
            field = self.node.event_time.field if self.node.event_time else ""
            self.on_loop(self.pending.refuse, request, Refusal(422, f'The field "{field}" is late, or no time.', field))
        return [(port, self._shared_out(port, sent)) for port, sent in timely]

    def _shared_out(self, port: str, load: Load) -> Load:
        copies, requests = self._fanout.copies[port], [request for request, _ in load.tags]
        if not copies:
            self.on_loop(self.pending.answer, requests)
        for request, cause in self._fanout.keyless(port, load):
            self.on_loop(self.pending.refuse, request, Refusal(422, cause))
        return load._replace(tags=[(request, copies) for request in requests])


class AcknowledgingEndpoint(Endpoint):
    """With no reply to wait for, a caller waits for a checkpoint. All who come meanwhile share the next one."""

    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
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
            self.output.wake()
        return None

    def snapshot(self, finished: bool) -> bytes:
        self._saving, self._unsaved, self._snapshot_at = self._saving + self._unsaved, [], time.monotonic()
        return b""

    def commit(self, publish: bool) -> None:
        # Resting as long as the checkpoint took leaves other sources their turn, however large the state.
        now = time.monotonic()
        saved, self._saving, self._rest_until = self._saving, [], now + (now - self._snapshot_at)
        self.on_loop(self.pending.answer, saved)
        self.pending.called.set()  # so that `tend` learns of the rest
