"""An rpc that takes `Empty` is a source. It ends with NOT_FOUND or OUT_OF_RANGE, or when its stream does.

No rpc can be told where to go on from. But a model that starts anew gives its records again, and those that were
already sent are then recognised and passed over.
"""

import hashlib
import logging
import time
from collections.abc import Iterator

import grpc
import msgspec

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.data.codec.loads import Load
from broker_runtime.engine.member.role import Assignment, Outlets, Source
from broker_runtime.engine.step.emitter import pack
from broker_runtime.engine.wire.control import Start
from broker_runtime.errors import RunError
from broker_runtime.serving.models.role import ServiceRole

_ENDS = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.OUT_OF_RANGE)
_IDLE = 0.1  # seconds before a live source that had nothing is asked again
_NO_WAY_BACK = (
    "The model does not give again what it gave before the crash, so records would be lost or doubled. "
    'Restart it, and run with --fresh; or mark it "live" if it cannot repeat itself.'
)


class Position(msgspec.Struct, frozen=True):
    count: int = 0
    digest: bytes = b""  # of all records so far

    def after(self, reply: bytes) -> "Position":
        return Position(self.count + 1, hashlib.blake2b(self.digest + reply, digest_size=16).digest())


class Puller(ServiceRole, Source):
    can_checkpoint = True

    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        # A stream can be asked for again; single calls move a cursor in the model, which only its restart puts back.
        self.outlives_generations = self.node.live or not self.settings.reply_stream
        self._sent = Position()
        self._stopping = False

    def restore(self, saved: bytes, start: Start) -> None:
        if saved:
            self._sent = msgspec.msgpack.decode(saved, type=Position)
        if start.generation > 1 and not (self._sent.count or self.node.live or self.settings.reply_stream):
            raise RunError(
                "The run broke off before it could note which of the model's records it has. " + _NO_WAY_BACK
            )

    def snapshot(self, finished: bool) -> bytes:
        return msgspec.msgpack.encode(self._sent)

    def terminate(self) -> None:
        self._stopping = True

    def produce(self) -> bool:
        deadline = None
        while not self._stopping:
            before = self._sent
            try:
                self._send_new()
                if not self.node.live:
                    return True
                deadline = None
            except grpc.RpcError as error:
                if not (failure := self.model.failure(error)).is_down:
                    raise RunError(str(failure)) from None
                if deadline is None or self._sent != before:
                    logging.warning("The model is gone; calling again once it is back.")
                    deadline = time.monotonic() + self.model.patience
                elif time.monotonic() > deadline:
                    raise RunError(f"The model at {self.model.address} stays unavailable. {failure}") from None
                self.model.connect(deadline)
            time.sleep(_IDLE)
        return False

    def _send_new(self) -> None:
        seen = self._sent if self.node.live else Position()
        for reply in self._replies():
            seen = seen.after(reply)
            if seen.count > self._sent.count:
                self._send_whole(reply, seen)
            elif seen.count == self._sent.count and seen != self._sent:
                raise RunError(_NO_WAY_BACK)
        if seen.count < self._sent.count:
            raise RunError(_NO_WAY_BACK)

    def _send_whole(self, reply: bytes, position: Position) -> None:
        """A checkpoint has both the packet and its position, or neither."""
        packet = pack(self.model.packet(reply))
        with self.outbox.turn():
            if port := self.outbox.ports.get(DEFAULT_PORT):
                self.outbox.put(port, Load.of_rows([packet]))
            self._sent = position

    def _replies(self) -> Iterator[bytes]:
        try:
            if self.settings.reply_stream:
                yield from self.model.call(b"")
            else:
                while True:
                    yield self.model.call(b"", self.settings.timeout)
        except grpc.RpcError as error:
            if error.code() not in _ENDS:
                raise
