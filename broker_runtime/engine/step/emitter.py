"""Turns what a brick gives into encoded packets, and hands them to the call that they belong to, or to the output.

Each packet is encoded at once, as the brick may go on to change the object.
"""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.api.plugin import Rejected
from broker_runtime.data.codec.batches import columns_of
from broker_runtime.data.codec.columns import length
from broker_runtime.data.codec.loads import NO_REQUEST, PACKET_LIMIT, Load, Tag, table_load
from broker_runtime.data.codec.packets import Reader, encode, encoder_for
from broker_runtime.data.dead_letters import Undeliverable, dead_letter, summary
from broker_runtime.engine.step.call import CURRENT, Call, current_call
from broker_runtime.engine.step.output import Output, Result
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.step.results import addressed, batch_results
from broker_runtime.system.wording import did_you_mean

HELD_BYTES = 16 << 20
LOOSE_PACKETS = 10_000

# What becomes of a loose packet, which belongs to no call:
#   idle       it queues until `release`, and its thread waits while the queue is long
#   calling    it queues, but its thread never waits, as the call may be waiting for that very thread
#   streaming  it is sent at once
Phase = Literal["idle", "calling", "streaming"]

encoder: Callable[[type], Callable[[Any], bytes]] = cache(encoder_for)


def pack(value: Any) -> bytes:
    try:
        data = encoder(value.__class__)(value)
    except Exception:
        try:
            data = encode(value)
        except ValueError as error:
            raise Undeliverable(value, str(error)) from None
    if len(data) > PACKET_LIMIT:
        cause = f"A packet of {len(data) >> 20} MiB is above the limit of {PACKET_LIMIT >> 20} MiB. Send it in parts."
        raise Undeliverable(summary(value), cause)
    return data


class Emitter:
    def __init__(self, component: str, output: Output, declared_ports: Collection[str] = ()) -> None:
        self._component = component
        self._output = output
        self._declared_ports = declared_ports
        self._phase: Phase = "idle"
        self._loose: deque[tuple[str, bytes]] = deque()

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Around the calls that `begin` opens on this thread."""
        before = self._phase
        self._phase = "calling" if before == "idle" else before
        try:
            yield
        finally:
            self._phase = before
            if call := CURRENT.get():
                call.open = False

    def stream(self) -> None:
        self._phase = "streaming"
        self.release()

    def begin(self, tag: Tag = NO_REQUEST, holds: bool = True) -> Call:
        CURRENT.set(call := Call(tag, holds))
        return call

    def conclude(self, call: Call) -> None:
        """The call has returned. Where it has set something aside, its request has failed."""
        call.open = False
        self._output.send(call.results, call.tag, not call.letters)
        if call.letters:
            self._output.set_aside(call.letters, [call.tag])

    def deliver(self, result: Any) -> None:
        for value, port in addressed(result):
            self.emit(value, port)

    def deliver_batch(self, result: Any) -> None:
        for batch, port in addressed(result):
            if not self._output.takes_tables or (columns := columns_of(batch)) is None:
                for value, own_port in batch_results((batch, port)):
                    self.emit(value, own_port)
            elif length(columns) and self._leads_on(port, batch):
                self._pass(current_call(), port, table_load(columns))

    def emit(self, value: Any, port: str) -> None:
        call = current_call()
        try:
            results = self.packed(value, port)
        except Undeliverable as error:
            if call and call.holds:
                raise
            return self.set_aside(error.payload, str(error))
        for result in results:
            self._pass(call, *result)

    def goes_straight(self, result: Any) -> bool:
        """Whether it, and so any other of its class, is one packet that a hot loop may put in the output's buffer."""
        is_payload = result is not None and not isinstance(result, tuple | Iterator)
        return is_payload and DEFAULT_PORT in (self._output.ports or ())

    def packed(self, value: Any, port: str) -> list[Result]:
        return [(port, pack(value))] if self._leads_on(port, value) else []

    def set_aside(self, payload: Any, cause: str, port: str | None = None) -> None:
        letter, call = dead_letter(self._component, payload, cause, port=port), current_call()
        if call and call.holds:
            call.letters.append(letter)
        else:
            self._output.set_aside([letter])

    def fitting(self, parcel: Parcel, reader: Reader) -> tuple[Parcel, list[Any]]:
        """The packets that fit, as they came and as `reader` makes them. The rest are set aside."""
        packets, rejected = parcel.read(reader)
        if not rejected:
            return parcel, packets
        misfits = parcel.misfits(reader)
        self.reject(list(misfits.values()), parcel.port, [parcel.tag(index) for index in misfits])
        return parcel.without(set(misfits)), packets

    def reject(self, rejected: Sequence[Rejected], port: str, tags: Sequence[Tag]) -> None:
        """For packets that never reach a call."""
        letters = [dead_letter(self._component, one.payload, one.cause, one.where, port=port) for one in rejected]
        self._output.set_aside(letters, tags)

    def release(self) -> bool:
        """Send the loose packets, and return whether there were any."""
        if loose := [self._loose.popleft() for _ in range(len(self._loose))]:
            self._output.send(loose, NO_REQUEST)
        return bool(loose)

    def unsent(self) -> list[tuple[str, bytes]]:
        return list(self._loose)

    def restore(self, unsent: list[tuple[str, bytes]]) -> None:
        # What `setup` emitted went out the first time.
        ports = self._output.ports
        self._loose = deque(packet for packet in unsent if ports is None or packet[0] in ports)

    def _pass(self, call: Call | None, port: str, item: bytes | Load) -> None:
        if call and call.holds:
            self._hold(call, port, item)
        elif call or self._phase == "streaming" or isinstance(item, Load):
            self._output.send([(port, item)], NO_REQUEST)
        else:
            self._let_loose(port, item)

    def _hold(self, call: Call, port: str, item: bytes | Load) -> None:
        size = item.size if isinstance(item, Load) else len(item) + 100
        # The newest result always stays, which tells the hot loop that this call needs concluding.
        if call.results and call.held_bytes + size > HELD_BYTES:
            call.tag = self._output.send(call.results, call.tag, last=False)
            call.spilled, call.held_bytes = call.spilled + len(call.results), 0
            call.results.clear()
        call.results.append((port, item))
        call.held_bytes += size

    def _let_loose(self, port: str, packet: bytes) -> None:
        while len(self._loose) > LOOSE_PACKETS and self._phase == "idle":
            time.sleep(0.005)
        self._loose.append((port, packet))
        if len(self._loose) == 1:
            self._output.wake()

    def _leads_on(self, port: str, value: Any) -> bool:
        connected = self._output.ports
        if connected is None or port in connected:
            return True
        if port == DEFAULT_PORT or port in self._declared_ports or not connected:
            return False
        question = did_you_mean(str(port), [*connected, *self._declared_ports])
        mend = question or "Connect it, or list it in PORTS to discard its packets."
        raise Undeliverable(value, f'The port "{port}" is neither connected nor listed in PORTS. {mend}')
