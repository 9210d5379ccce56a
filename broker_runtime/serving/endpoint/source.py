"""An endpoint as a run's source. It outlives generations, so its callers wait through another member's crash."""

import time
from abc import abstractmethod

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.data.codec.loads import Load
from broker_runtime.data.graph import downstream
from broker_runtime.engine.member.role import Assignment, Outlets, Source
from broker_runtime.engine.wire.control import Start
from broker_runtime.serving.endpoint.fanout import Fanout
from broker_runtime.serving.endpoint.paths import endpoints, remembers
from broker_runtime.serving.endpoint.pending import ANY_GENERATION, PendingRequests, Refusal
from broker_runtime.serving.endpoint.returns import Share
from broker_runtime.serving.endpoint.servers import Servers


class Endpoint(Source):
    """An answer that is held waits for the next checkpoint, and asks for it. All who come meanwhile share that."""

    outlives_generations = True

    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        everyone = endpoints(assignment.blueprint)
        self.pending = PendingRequests(assignment.plugin().settings, everyone.index(self.node), len(everyone))
        self._servers = Servers(assignment, self.pending)
        self.on_loop = self._servers.loop.call_soon_threadsafe
        self._terminated = self._stopping = False
        self._saving: list[int] = []  # the requests that the last snapshot covers
        self._snapshot_at = self._rest_until = 0.0

    @property
    def can_checkpoint(self) -> bool:
        return True

    @property
    def urgent(self) -> bool:
        return time.monotonic() >= self._rest_until and bool(self._unsaved())

    def restore(self, saved: bytes, start: Start) -> None:
        pass

    def snapshot(self, finished: bool) -> bytes:
        self._saving, self._snapshot_at = self.pending.held_in(self.outbox.generation), time.monotonic()
        return b""

    def checkpointed(self, notes: list[bytes]) -> None:
        if saved := self._saving:
            # Resting as long as the checkpoint took leaves other sources their turn, however large the state.
            now = time.monotonic()
            self._saving, self._rest_until = [], now + (now - self._snapshot_at)
            for number in saved:
                self.pending.held.pop(number, None)
            self.on_loop(self.pending.answer, saved)
            self.pending.called.set()  # so that `_ask_for_checkpoint` learns of the rest
        if self._stopping:  # the last checkpoint covers those whose replies are still on their way here
            self.on_loop(self.pending.release, self.outbox.generation)

    def produce(self) -> bool:
        self._servers.open()
        while not self._terminated:
            self.pending.called.wait(self._ask_for_checkpoint())
            # Packets stay pending until there is room, so that one that times out there was surely not taken.
            with self.outbox.turn():
                if taken := self.pending.take():
                    self.outbox.put(self.outbox.ports[DEFAULT_PORT], self.load_of(taken))
        return False

    @abstractmethod
    def load_of(self, taken: dict[int, bytes]) -> Load: ...

    def pause(self, stopping: bool) -> None:
        super().pause(stopping)
        self._stopping = stopping
        if stopping:
            self.on_loop(self.pending.close)

    def terminate(self) -> None:
        self._terminated = True
        self.pending.called.set()

    def close(self) -> None:
        self._servers.close()

    def _unsaved(self) -> list[int]:
        return self.pending.held_in(self.outbox.generation) if self.pending.held else []

    def _ask_for_checkpoint(self) -> float | None:
        """Runs between frames. Returns how soon to run again."""
        if not self.pending.held:
            return None
        if (rest := self._rest_until - time.monotonic()) > 0:
            return rest
        self.output.wake()
        return None


class ReplyingEndpoint(Endpoint):
    """Replies are held unless checkpoints show that requests leave nothing behind, and so the first always is."""

    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        self._fanout = Fanout(assignment.blueprint, self.node.name)
        self._reached = set(downstream(assignment.blueprint, self.node.name))
        self._leaves_traces = any(map(remembers, map(assignment.blueprint.node, self._reached)))
        self.pending.holds_answers = not self.pending.settings.reply_early

    def learn_who_keeps_state(self, components: list[str]) -> None:
        self._leaves_traces |= not self._reached.isdisjoint(components)
        if self._leaves_traces or self._saving:
            self.pending.holds_answers = self._leaves_traces and not self.pending.settings.reply_early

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
            self.on_loop(self.pending.complete, requests)
        for request, cause in self._fanout.keyless(port, load):
            self.on_loop(self.pending.refuse, request, Refusal(422, cause))
        return load._replace(tags=[(request, copies) for request in requests])


class AcknowledgingEndpoint(Endpoint):
    """With no reply to wait for, a request is complete as soon as it is taken."""

    def load_of(self, taken: dict[int, bytes]) -> Load:
        self.pending.held.update(dict.fromkeys(taken, ANY_GENERATION))  # after a crash, the journal sends it again
        return Load.of_rows(list(taken.values()))
