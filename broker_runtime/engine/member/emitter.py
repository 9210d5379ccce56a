"""Turns what a brick gives into packets on its ports.

Each packet is encoded at once, as the brick may go on to change the object.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from difflib import get_close_matches
from typing import Any

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.api.plugin import Columns, Rejected
from broker_runtime.data.codec.batches import columns_of
from broker_runtime.data.codec.columns import decode_columns, length, take, to_rows
from broker_runtime.data.codec.packets import encode, encoder_for
from broker_runtime.data.dead_letters import Undeliverable, summary
from broker_runtime.engine.member.role import Outlets
from broker_runtime.engine.step.results import addressed, batch_results
from broker_runtime.engine.wire.frames import PACKET_LIMIT
from broker_runtime.engine.wire.lane import Load
from broker_runtime.engine.wire.outbox import Outbox, Port
from broker_runtime.engine.wire.route import table_load

HELD_BYTES = 16 << 20
LOOSE_PACKETS = 10_000
TABLE_BYTES = 8 << 20
SMALLEST_TABLE = 32  # fewer rows travel as packets, which merge into frames


class Emitter:
    """Holds what a call emits until the call returns, so that one that raises has sent nothing."""

    def __init__(self, outlets: Outlets, declared_ports: tuple[str, ...]) -> None:
        self.outbox = outlets.outbox
        self.held: list[tuple[Port, bytes | Load]] = []
        self.loose: deque[tuple[str, bytes]] = deque()  # from the brick's own threads
        self.calling = False
        self.holding = False  # off where there is no packet to set aside: inlets, finish and ticks
        self.spilled = 0  # packets of this call that have left because there were too many to hold
        self.inlet = False
        self.declared_ports = declared_ports
        self._outlets = outlets
        self._held_bytes = 0
        self._encoders: dict[type, Callable[[Any], bytes]] = {}
        self._main_thread = threading.get_ident()

    def encoder(self, kind: type) -> Callable[[Any], bytes]:
        if kind not in self._encoders:
            self._encoders[kind] = encoder_for(kind)
        return self._encoders[kind]

    def deliver(self, result: Any) -> None:
        for value, port in addressed(result):
            self.emit(value, port)

    def deliver_batch(self, result: Any) -> None:
        for batch, name in addressed(result):
            if (columns := columns_of(batch)) is None:
                for value, port in batch_results((batch, name)):
                    self.emit(value, port)
            elif length(columns) and (target := self._port(name, batch)):
                self._pass(target, table_load(columns))

    def emit(self, value: Any, name: str) -> None:
        own_call = self.calling and threading.get_ident() == self._main_thread
        try:
            if (port := self._port(name, value)) is None:
                return
            data = self.pack(value)
        except Undeliverable as error:
            if own_call and self.holding:
                raise
            with self.outbox.turn() if self.inlet else nullcontext():
                self._outlets.letters.rejected([Rejected(error.payload, str(error))])
            return
        if own_call or self.inlet:
            self._pass(port, data)
        else:
            self._let_loose(name, data)

    def pack(self, value: Any) -> bytes:
        try:
            data = self.encoder(value.__class__)(value)
        except Exception:
            try:
                data = encode(value)
            except ValueError as error:
                raise Undeliverable(value, str(error)) from None
        if len(data) > PACKET_LIMIT:
            cause = (
                f"A packet of {len(data) >> 20} MiB is above the limit of {PACKET_LIMIT >> 20} MiB. Send it in parts."
            )
            raise Undeliverable(summary(value), cause)
        return data

    def release(self) -> None:
        """The call has returned."""
        held, self._held_bytes, self.spilled = self.held.copy(), 0, 0
        self.held.clear()
        for port, item in held:
            self.send(port, item)

    def discard(self) -> int:
        """The call has raised. Returns how many of its packets had already left."""
        spilled, self._held_bytes, self.spilled = self.spilled, 0, 0
        self.held.clear()
        return spilled

    def release_loose(self) -> bool:
        count = len(self.loose)
        for _ in range(count):
            name, data = self.loose.popleft()
            self.send(self.outbox.ports[name], data)
        return count > 0

    def send(self, port: Port, item: bytes | Load) -> None:
        if isinstance(item, Load):
            send_table(self.outbox, port, item)
            return
        port.buffer.append(item)
        port.size += len(item)
        if port.size > port.budget:
            self.outbox.flush()

    def _pass(self, port: Port, item: bytes | Load) -> None:
        if not self.holding:
            self.send(port, item)
            return
        self.held.append((port, item))
        self._held_bytes += item.size if isinstance(item, Load) else len(item) + 100
        if self._held_bytes > HELD_BYTES and len(self.held) > 1:
            spilled = self.spilled + len(self.held)
            self.release()
            self.spilled = spilled

    def _let_loose(self, name: str, data: bytes) -> None:
        # During a call, the brick may be waiting for this very thread.
        while len(self.loose) > LOOSE_PACKETS and not self.calling:
            time.sleep(0.005)
        self.loose.append((name, data))
        if len(self.loose) == 1:
            self._outlets.wake()

    def _port(self, name: str, value: Any) -> Port | None:
        ports = self.outbox.ports
        if name in ports or name == DEFAULT_PORT or name in self.declared_ports or not ports:
            return ports.get(name)
        close = get_close_matches(str(name), [*ports, *self.declared_ports], n=1)
        mend = f'Did you mean "{close[0]}"?' if close else "Connect it, or list it in PORTS to discard its packets."
        raise Undeliverable(value, f'The port "{name}" is neither connected nor listed in PORTS. {mend}')


def send_table(outbox: Outbox, port: Port, table: Load) -> None:
    """Send it in portions that its receivers asked for."""
    if SMALLEST_TABLE <= table.packets <= port.portion and table.size <= TABLE_BYTES:
        outbox.put(port, table)
        outbox.flush()
        return
    columns, start = decode_columns(table.parts[0]), 0
    while start < table.packets:
        step = min(port.portion, max(1, table.packets * TABLE_BYTES // table.size))
        outbox.put(port, load_of(take(columns, slice(start, start + step))))
        outbox.flush()
        start += step


def load_of(packets: list[Any] | Columns) -> Load:
    if isinstance(packets, dict):
        if length(packets) >= SMALLEST_TABLE:
            return table_load(packets)
        packets = to_rows(packets)
    return Load.of_rows(list(map(encode, packets)))
