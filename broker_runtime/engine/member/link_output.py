"""A step's results, on their way into its member's outbox."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.data.codec.columns import take
from broker_runtime.data.codec.large import LARGE, Piece, pieces_of
from broker_runtime.data.codec.loads import SMALLEST_TABLE, Load, Tag, load_of
from broker_runtime.data.dead_letters import DeadLetter
from broker_runtime.engine.member.letters import Letters
from broker_runtime.engine.member.role import Assignment
from broker_runtime.engine.step.output import Buffer, Output, Result, encoder
from broker_runtime.engine.wire.control import HoldBack, Reporter, Start
from broker_runtime.engine.wire.frames import links_of
from broker_runtime.engine.wire.outbox import Outbox
from broker_runtime.engine.wire.port import Port

TABLE_BYTES = 8 << 20


class LinkOutput(Output):
    takes_tables = True

    def __init__(
        self, assignment: Assignment, outbox: Outbox, letters: Letters, wake: Callable[[], None], reporter: Reporter
    ) -> None:
        self.ports, self.tracer = outbox.ports.keys(), outbox.tracer
        self._assignment, self._outbox, self._letters, self._wake = assignment, outbox, letters, wake
        self._reporter, self._refers = reporter, False
        self._default = outbox.ports.get(DEFAULT_PORT) or Port(DEFAULT_PORT)
        self._is_source = not assignment.blueprint.inputs(assignment.node.name)

    def rescale(self, assignment: Assignment) -> None:
        self._assignment = assignment

    def open(self, start: Start) -> None:
        """A generation begins."""

    def send(self, results: Sequence[Result], tag: Tag, last: bool = True) -> Tag:
        if self._refers:
            self.stop_referring()
        ports = self._outbox.ports
        for name, item in results:
            if isinstance(item, Load):
                self._send_table(ports[name], item)
            elif ports[name].append(item):
                self._outbox.flush()
        return tag

    def set_aside(self, letters: list[DeadLetter], tags: Sequence[Tag] = ()) -> None:
        if not self._is_source:
            return self._letters.add(letters)
        # Another thread takes a source's snapshots, and must find a letter either wholly before or after.
        with self._outbox.turn():
            return self._letters.send(letters)

    def buffer(self) -> Buffer | None:
        return self._default

    @cached_property
    def may_refer(self) -> bool:
        own, blueprint = self._assignment, self._assignment.blueprint
        links = [it for it in links_of(blueprint, own.node.name) if it.sender == own.member]
        receivers = [it.receiver for it in links if it.connection.source_port == DEFAULT_PORT]
        return bool(
            own.group and len(receivers) == 1 and receivers[0] in own.group.outboxes and not own.node.event_time
        )

    @property
    def may_defer(self) -> bool:
        return bool(self.buffer() and self._default.routes and not self._default.is_split)

    def refer(self, fields: frozenset[str], size_each: int) -> Buffer:
        if (port := self._default).buffer:
            self._outbox.flush()
        port.fields, port.size_each, self._refers = fields if self.may_refer else None, size_each, True
        return port

    def stop_referring(self) -> None:
        if self._refers and self._default.buffer:
            self._outbox.flush()
        self._refers = False

    def encoder(self, cls: type) -> Callable[[Any], bytes]:
        return self._encode_large if self._outbox.is_bulky else encoder(cls)

    def join(self, pieces: Sequence[Piece]) -> bytes:
        return self._outbox.arena.join(pieces)

    def flush(self, may_chain: bool = True) -> None:
        self._letters.flush()
        self._outbox.pass_on() if may_chain else self._outbox.flush()

    def hold_back(self, seconds: float) -> None:
        if self._assignment.node.replicas > 1:
            self._reporter.report(HoldBack(seconds))

    def wake(self) -> None:
        self._wake()

    def _encode_large(self, packet: Any) -> bytes:
        if not self._outbox.is_bulky:
            return encoder(packet.__class__)(packet)
        data = self._outbox.arena.join(pieces_of(packet))
        self._outbox.is_bulky = len(data) >= LARGE
        return data

    def _send_table(self, port: Port, table: Load) -> None:
        """In portions that its receivers asked for."""
        if SMALLEST_TABLE <= table.packets <= port.portion and table.size <= TABLE_BYTES:
            self._outbox.put(port, table)
            self._outbox.flush()
            return
        columns, start = table.columns(), 0
        while start < table.packets:
            step = min(port.portion, max(1, table.packets * TABLE_BYTES // table.size))
            self._outbox.put(port, load_of(take(columns, slice(start, start + step)), self.join))
            self._outbox.flush()
            start += step
