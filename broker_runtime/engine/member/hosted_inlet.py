"""A brick without inputs, called once."""

import threading
from collections.abc import Sequence

import msgspec

from broker_runtime.data.codec.loads import Tag
from broker_runtime.data.dead_letters import DeadLetter
from broker_runtime.engine.member.hosted_brick import HostedBrick
from broker_runtime.engine.member.role import Assignment, Declined, Outlets, Source
from broker_runtime.engine.step.output import Buffer, Output, Result
from broker_runtime.engine.step.step import SavedBrick
from broker_runtime.engine.wire.control import Start

NEXT_PACKET_PATIENCE = 0.02  # state is most surely whole while the inlet is handing over a packet
RETURN_PATIENCE = 2.0


class Inlet(HostedBrick, Source):
    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        self._last_sent: dict[str, bytes] = {}
        super().__init__(assignment, outlets, _WithoutEcho(outlets.output, self._last_sent))
        self.outlives_generations = self.node.live
        self._returned = threading.Event()
        self._ended = False

    @property
    def can_checkpoint(self) -> bool:
        # A finite generator has no position; its run has published nothing, and can start over.
        return self.node.live and not self._ended

    def produce(self) -> bool:
        try:
            self.step.producer.produce()
        finally:
            self._returned.set()
        self._ended = not self.step.instance.adapter.terminated
        return self._ended

    def progress(self) -> object:
        return self.host and self.host.progress()

    def pause(self, stopping: bool) -> None:
        if stopping:
            self.terminate()
            if not self.step.shape.yields:
                self._returned.wait(RETURN_PATIENCE)
        self.outbox.pause(0 if self._returned.is_set() else NEXT_PACKET_PATIENCE)

    def restore(self, saved: bytes, start: Start) -> None:
        if saved:
            self.step.restore(brick := msgspec.msgpack.decode(saved, type=SavedBrick))
            self._last_sent.update(brick.last_sent if brick.state else {})

    def snapshot(self, finished: bool) -> bytes:
        if not (finished or self.can_checkpoint):
            raise Declined
        self.saved_names, saved = self.step.snapshot(finished)
        if self.step.shape.yields or not self._returned.is_set():
            saved.last_sent = self._last_sent | {name: it.last for name, it in self.outbox.ports.items() if it.last}
        return msgspec.msgpack.encode(saved)


class _WithoutEcho(Output):
    """An inlet that moves its counter on after sending was saved just before that, and so sends it again."""

    takes_tables = True

    def __init__(self, output: Output, last_sent: dict[str, bytes]) -> None:
        self.ports, self._output, self._last_sent = output.ports, output, last_sent
        self._first = True

    def send(self, results: Sequence[Result], tag: Tag, last: bool = True) -> Tag:
        first, self._first = self._first, False
        is_echo = first and results[0] in self._last_sent.items()
        return self._output.send(results[is_echo:], tag, last)

    def set_aside(self, letters: list[DeadLetter], tags: Sequence[Tag] = ()) -> None:
        self._output.set_aside(letters, tags)

    def buffer(self) -> Buffer | None:
        return self._output.buffer()

    def flush(self) -> None:
        self._output.flush()
