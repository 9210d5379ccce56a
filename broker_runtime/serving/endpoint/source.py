"""An endpoint as a run's source. It outlives generations, so its callers wait through another member's crash."""

import time
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

import grpc
import uvloop
from msgspec.structs import replace

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.data.codec.loads import Load
from broker_runtime.data.graph import downstream
from broker_runtime.engine.member.role import Assignment, Outlets, Source
from broker_runtime.engine.step.requests import Notice
from broker_runtime.engine.wire.control import Beat, Start
from broker_runtime.serving.endpoint.fanout import Fanout
from broker_runtime.serving.endpoint.numbering import numbers_of, owners
from broker_runtime.serving.endpoint.paths import remembers
from broker_runtime.serving.endpoint.pending import ANY_GENERATION, PendingRequests
from broker_runtime.serving.endpoint.refusal import Refusal
from broker_runtime.serving.endpoint.relay import RELAY
from broker_runtime.serving.endpoint.returns import LOCAL, RETURN, Notices, Returned, Share, serve_returns
from broker_runtime.serving.endpoint.servers import Servers


class Endpoint(Source):
    """An answer that is held waits for the next checkpoint, and asks for it. All who come meanwhile share that."""

    outlives_generations = True

    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        self.loop, numbers = uvloop.new_event_loop(), numbers_of(owners(assignment.blueprint)[assignment.member])
        self.on_loop = self.loop.call_soon_threadsafe
        if tracer := self.outbox.tracer:
            tracer.serve_requests()
        self.pending = PendingRequests(assignment.plugin().settings, numbers, self.loop, self._notify, tracer)
        self.servers = Servers(assignment, self.pending, self.loop)
        self._terminated = self._is_paused = False
        self._move = 0
        self._saving: list[int] = []  # the requests that the last snapshot covers
        self._snapshot_at = self._rest_until = 0.0

    @property
    def can_checkpoint(self) -> bool:
        return True

    @property
    def urgent(self) -> bool:
        return time.monotonic() >= self._rest_until and bool(self._unsaved())

    def restore(self, saved: bytes, start: Start) -> None:
        self.rejoin(start)

    def rejoin(self, start: Start) -> None:
        self._move = start.move
        self.on_loop(self.servers.meet, start.addresses)
        if start.nodes:
            self.servers.retype(replace(self.assignment.blueprint, nodes=start.nodes))
        self.on_loop(self.pending.note_move, False)

    def make_way(self) -> None:
        self.on_loop(self.pending.note_move, True)

    def snapshot(self, finished: bool) -> bytes:
        self._saving, self._snapshot_at = self.pending.held_in(self.outbox.generation), time.monotonic()
        return b""

    def checkpointed(self, notes: list[bytes]) -> None:
        self.pending.failed, self._is_paused = {}, False
        if saved := self._saving:
            # Resting as long as the checkpoint took leaves other sources their turn, however large the state.
            now = time.monotonic()
            self._saving, self._rest_until = [], now + (now - self._snapshot_at)
            for number in saved:
                self.pending.held.pop(number, None)
            self.on_loop(self.pending.answer, saved)
            self.pending.called.set()  # so that `_ask_for_checkpoint` learns of the rest

    def produce(self) -> bool:
        self.servers.open()
        port = self.outbox.ports[DEFAULT_PORT]
        while not self._terminated:
            self.pending.called.wait(self._ask_for_checkpoint())
            # Packets stay pending until there is room, so that one that times out there was surely not taken.
            with self.outbox.turn():
                most = max(route.demand for route in port.routes) + 1
                if not self._terminated and (taken := self.pending.take(most)):
                    for part in self.outbox.tracer.apart(taken) if self.outbox.tracer else (taken,):
                        self.outbox.put(port, self.load_of(part))
        return False

    @abstractmethod
    def load_of(self, taken: dict[int, bytes]) -> Load: ...

    def pause(self, stopping: bool) -> None:
        self._is_paused = True
        super().pause(stopping)
        if stopping:
            self.on_loop(self.pending.close)

    def terminate(self) -> None:
        self._terminated = True
        self.pending.called.set()

    def close(self) -> None:
        self.servers.close(self.successor)

    def describe(self, beat: Beat) -> None:
        pending = self.pending
        beat.histograms = {"request_seconds": pending.latency.copy(), "queue_seconds": pending.queue_time.copy()}
        beat.refusals = pending.statuses.copy()

    def answer_stream(self, path: str, messages: Iterator[bytes]) -> Iterator[bytes]:
        """Of another member."""
        return self.servers.serve_relay(messages)

    def _notify(self, request: int, notice: Notice) -> None:
        pass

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
    """Replies are held unless it is known that requests leave nothing behind.

    In a part that is exempt from checkpoints, the bricks say so themselves. Elsewhere the first checkpoint does.
    """

    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        self._fanout = Fanout(assignment.blueprint, self.node.name)
        self._reached = set(downstream(assignment.blueprint, self.node.name))
        self._remembering = {name for name in self._reached if remembers(assignment.blueprint.node(name))}
        self.pending.leave_traces = bool(self._remembering)
        self._has_unsaved_state = False  # that has shown in an exempt part
        self._members: dict[str, Callable[[Notices], None]] = {}
        self._notices: Notices = []
        self._received: Counter[tuple[tuple[str, int], str]] = Counter()  # messages, by generation, move and member
        LOCAL[assignment.member] = self

    def restore(self, saved: bytes, start: Start) -> None:
        super().restore(saved, start)
        self.pending.holds_answers = not (self.pending.settings.reply_early or self.node.name in start.exempt)

    def rescale(self, replicas: Mapping[str, int]) -> None:
        super().rescale(replicas)
        self._fanout = Fanout(self.assignment.blueprint, self.node.name)

    def snapshot(self, finished: bool) -> bytes:
        self._has_unsaved_state = False
        return super().snapshot(finished)

    def is_due(self) -> bool:
        return self._has_unsaved_state

    def describe(self, beat: Beat) -> None:
        super().describe(beat)
        beat.keeps_state = bool(self._remembering)

    def learn_who_keeps_state(self, components: list[str]) -> None:
        self._remembering |= self._reached.intersection(components)
        self.pending.leave_traces = bool(self._remembering)
        if self._remembering or self._saving:
            self.pending.holds_answers = bool(self._remembering) and not self.pending.settings.reply_early

    def load_of(self, taken: dict[int, bytes]) -> Load:
        return Load.of_rows(list(taken.values()), [(number, 1) for number in taken])

    def unsettled(self) -> list[tuple[str, Load]]:
        return [
            (DEFAULT_PORT, self._shared_out(DEFAULT_PORT, self.load_of(it))) for it in [self.pending.unsettled()] if it
        ]

    def messages_done(self) -> dict[str, int]:
        now, own = (self.outbox.generation, self._move), self.assignment.member
        return {f"{member}>{own}": count for (then, member), count in self._received.copy().items() if then == now}

    def answer_stream(self, path: str, messages: Iterator[bytes]) -> Iterator[bytes]:
        return serve_returns(self, messages) if path == RETURN else super().answer_stream(path, messages)

    def receive(self, head: Returned, shares: list[Share]) -> None:
        self.on_loop(self._settle, head, shares)

    def subscribe(self, member: str, tell: Callable[[Notices], None]) -> None:
        self.on_loop(self._members.__setitem__, member, tell)

    def departing(self, load: Load, timely: list[tuple[str, Load]]) -> list[tuple[str, Load]]:
        """A packet's share follows from its port, which event time may have changed."""
        if event_time := self.node.event_time:
            late = Refusal(422, f'The field "{event_time.field}" is late, or no time.', event_time.field)
            for request in {it for it, _ in load.tags} - {it for _, sent in timely for it, _ in sent.tags}:
                self.on_loop(self.pending.refuse, request, late)
        return [(port, self._shared_out(port, sent)) for port, sent in timely]

    def _settle(self, head: Returned, shares: list[Share]) -> None:
        if head.keeps_state:
            self._has_unsaved_state = True
            self.learn_who_keeps_state([head.member.partition(".")[0]])
        if head.generation == self.outbox.generation:
            self.pending.settle(head.generation, shares)
        self._received[(head.generation, head.move), head.member] += 1
        if self._is_paused:
            self.output.wake()

    def _notify(self, request: int, notice: Notice) -> None:
        if not self._notices:
            self.loop.call_soon(self._send_notices)
        self._notices.append((request, notice))

    def _send_notices(self) -> None:
        """Work is cancelled only where no state or sink would be left with half of a request."""
        notices, self._notices = self._notices, []
        mild: Notices = [(request, "go on" if notice == "cancel" else notice) for request, notice in notices]
        for member, tell in self._members.items():
            name = member.partition(".")[0]
            tell(mild if self._remembering & {name, *downstream(self.assignment.blueprint, name)} else notices)

    def _shared_out(self, port: str, load: Load) -> Load:
        copies = self._fanout.copies[port]
        if not copies:
            self.on_loop(self.pending.complete, [request for request, _ in load.tags])
        for request, cause in self._fanout.keyless(port, load):
            self.on_loop(self.pending.refuse, request, Refusal(422, cause))
        return load if copies == 1 else load._replace(tags=[(request, copies) for request, _ in load.tags])


class AcknowledgingEndpoint(Endpoint):
    """With no reply to wait for, a request is complete as soon as it is taken."""

    def load_of(self, taken: dict[int, bytes]) -> Load:
        self.pending.held.update(dict.fromkeys(taken, ANY_GENERATION))  # after a crash, the journal sends it again
        return Load.of_rows(list(taken.values()))


def streams_handler(endpoint: Callable[[], Endpoint | None]) -> grpc.GenericRpcHandler:
    """`endpoint` gives None until it is set up."""

    def handler(path: str) -> "grpc.RpcMethodHandler[bytes, bytes]":
        def answer(messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
            role = endpoint()
            return role.answer_stream(path, messages) if role else iter(())

        return grpc.stream_stream_rpc_method_handler(answer)

    methods = {path.rpartition("/")[2]: handler(path) for path in (RETURN, RELAY)}
    return grpc.method_handlers_generic_handler(RETURN.split("/")[1], methods)
