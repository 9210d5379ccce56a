"""Gives packets to a bolt as tuples, and notes in each checkpoint which of them failed or are still open."""

import itertools
import time
from typing import Any

import msgspec

from broker_runtime.api.brick import DEFAULT_PORT, DEFAULT_STREAM
from broker_runtime.engine.step.host import Surroundings
from broker_runtime.foreign.pyleus.host import TIMEOUT, ComponentHost
from broker_runtime.foreign.pyleus.tuples import ROOTS, TRACED, Note, StormTuple, is_tick, roots_of

_new_tuple: Any = tuple.__new__
_STRANGER = "", DEFAULT_STREAM, 0  # a caller of the plain RPC


class BoltHost(ComponentHost):
    def __init__(self, brick: Any, around: Surroundings) -> None:
        super().__init__(brick, around)
        self.object._open_tuples = {}  # deadlines by id; an attribute, so that it is saved with the tuples themselves
        self._serials = itertools.count(time.time_ns())
        self._failed: list[int] = []
        self._noted = 0
        self._set_aside = around.set_aside
        first_task = {name: task for task, name in reversed(around.context["task->component"].items())}
        self._origins: dict[str, tuple[str, str, int]] = {}
        for connection in around.blueprint.inputs(around.node.name):
            port = connection.source_port.removesuffix(TRACED)
            origin = connection.source, DEFAULT_STREAM if port == DEFAULT_PORT else port
            self._origins.setdefault(connection.target_port, (*origin, first_task.get(connection.source, 0)))

    def process(self, packet: Any, port: str) -> None:
        tup = self._tuple(packet, port)
        if roots_of(tup):
            self.object._open_tuples[tup.id] = time.time() + self.conf[TIMEOUT]
        try:
            self.object.process_tuple(tup)
        except Exception:
            self.ack(tup)  # it comes again as a retry, or to `setting_aside`
            raise

    def on_tick(self) -> None:
        self.object.process_tuple(StormTuple(None, "__system", "__tick", -1, [self.conf.tick_tuple_freq]))

    def emit(self, values: Any, stream: str | None, anchors: Any, direct_task: int | None) -> tuple[int, ...]:
        if not anchors:
            return self.send(values, stream, None, direct_task)
        if len(anchors) == 1:
            return self.send(values, stream, roots_of(anchors[0]), direct_task)
        return self.send(values, stream, sorted({root for tup in anchors for root in roots_of(tup)}), direct_task)

    def ack(self, tup: StormTuple) -> None:
        self.object._open_tuples.pop(tup.id, None)

    def fail(self, tup: StormTuple) -> None:
        if not is_tick(tup):
            self.ack(tup)
            self._failed += roots_of(tup)
            port = next((port for port, origin in self._origins.items() if origin == tup[1:4]), DEFAULT_PORT)
            self._set_aside(list(tup.values), "The bolt failed this tuple.", port)

    def setting_aside(self, packet: Any) -> Any:
        if packet.__class__ is dict:
            self._failed += packet.pop(ROOTS, ())
        return packet

    def note(self) -> bytes:
        opened, now = self.object._open_tuples, time.time()
        for expired in [tuple_id for tuple_id, deadline in opened.items() if deadline < now]:
            del opened[expired]
            self._failed += expired[1]
        self._noted = len(self._failed)
        held = [root for _, roots in opened for root in roots]
        return msgspec.msgpack.encode(Note(self._failed[: self._noted], held)) if self._noted or held else b""

    def checkpointed(self, notes: list[bytes]) -> None:
        del self._failed[: self._noted]
        self._noted = 0

    def _tuple(self, packet: Any, port: str) -> StormTuple:
        tuple_id: Any = next(self._serials)
        if packet.__class__ is dict:
            if ROOTS in packet:
                tuple_id = tuple_id, tuple(packet.pop(ROOTS))
            values = list(packet.values())
        else:
            values = packet if packet.__class__ is list else [packet]
        tup: StormTuple = _new_tuple(StormTuple, (tuple_id, *self._origins.get(port, _STRANGER), values))
        return tup


class SimpleBoltHost(BoltHost):
    """A tuple counts as acked once the call returns."""

    def process(self, packet: Any, port: str) -> None:
        self.object.process_tuple(self._tuple(packet, port))

    def on_tick(self) -> None:
        self.object.process_tick()
