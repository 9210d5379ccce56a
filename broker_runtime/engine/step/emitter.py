"""Turns what a brick gives into encoded packets, and hands them to the call that they belong to, or to the output.

Each packet is encoded at once, as the brick may go on to change the object.
"""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.data.codec.batches import columns_of
from broker_runtime.data.codec.columns import length
from broker_runtime.data.codec.loads import NO_REQUEST, PACKET_LIMIT, Load, Tag, table_load
from broker_runtime.data.codec.packets import Reader, encode
from broker_runtime.data.dead_letters import DeadLetter, Undeliverable, dead_letter, summary
from broker_runtime.engine.step.call import CURRENT, HELD_BYTES, HELD_OVERHEAD, Call, current_call
from broker_runtime.engine.step.loose import LoosePackets
from broker_runtime.engine.step.output import Buffer, Output, Result, encoder
from broker_runtime.engine.step.own_thread import OwnThread
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.step.requests import Cancelled
from broker_runtime.engine.step.results import addressed, batch_results
from broker_runtime.engine.step.work import Outcome
from broker_runtime.system.wording import did_you_mean

UNSPILLED_BYTES = 256 << 20
STREAMED_AHEAD = 64  # results that a call may be ahead of the step's own thread
LOOK_AGAIN = 0.002


def pack(value: Any, encoder: Callable[[type], Callable[[Any], bytes]] = encoder) -> bytes:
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
    def __init__(
        self, component: str, output: Output, declared_ports: Collection[str] = (), is_cached: bool = False
    ) -> None:
        self._is_cached = is_cached  # its results include those for ports that only a later run may have connected
        self._component = component
        self._output = output
        self._declared_ports = declared_ports
        self.loose, self.own_thread = LoosePackets(output.wake), OwnThread()
        self._streamed: deque[tuple[Call, Result]] = deque()  # by calls on other threads
        self._notices = output.notices
        self._last: tuple[type | None, str] = None, ""  # the class and the port of a result that was held
        self.has_sent_loosely = False  # something that is no packet's result

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Around the calls that this thread makes."""
        try:
            with self.loose.calling():
                yield
        finally:
            if call := CURRENT.get():
                call.open = False

    def stream(self) -> None:
        self.loose.stream()
        self.release()

    def enter(self, call: Call) -> Call:
        """What this thread or task emits from now on is that call's."""
        CURRENT.set(call)
        return call

    def conclude(self, call: Call) -> None:
        call.open = False
        self._send(call.results, call.letters, [call.tag])

    def pass_on(self, outcome: Outcome) -> None:
        if outcome.aside or outcome.letters_aside:
            self._send(outcome.aside, outcome.letters_aside, [NO_REQUEST])
        if outcome.one_each:
            return self._output.send_each(outcome.results, outcome.tags)
        self._send(outcome.results, outcome.letters, outcome.tags or [NO_REQUEST])

    def pass_streams_on(self) -> None:
        """On the step's own thread."""
        for _ in range(len(self._streamed)):
            call, result = self._streamed.popleft()
            call.tag, call.passed = self._output.send(self._connected([result]), call.tag, last=False), call.passed + 1

    def is_ahead(self, call: Call) -> bool:
        """Whether a call that runs beside others should wait for its stream to be read."""
        if not (call.streams and self._notices) or call.spills:
            return False
        return call.tag[0] in self._notices.behind or call.spilled - call.passed > STREAMED_AHEAD

    def deliver(self, result: Any) -> None:
        for value, port in addressed(result):
            self.emit(value, port)

    def deliver_at_once(self, result: Any) -> None:
        """For an inlet or a hook, whose results nothing holds back."""
        if isinstance(result, Iterator) and (buffer := self._output.buffer()):
            return self._send_each(result, buffer)
        return self.deliver(result)

    def hold_each(self, call: Call, results: Iterable[Any]) -> None:
        """As `deliver` for each, in a call that holds them and is no request's. Only an unlike one goes that far."""
        cls, port = self._last
        encode = self._output.encoder(cls or dict)
        for each in results:
            value, to = each if each.__class__ is tuple and len(each) == 2 else (each, DEFAULT_PORT)
            if value.__class__ is cls and (to is port or self.goes_straight(value, to)):
                try:
                    data = encode(value)
                except Exception:
                    data = pack(value)
                call.held_bytes += len(data) + HELD_OVERHEAD
                if call.held_bytes <= HELD_BYTES:
                    call.results.append((to, data))
                    continue
            self.deliver(each)
            if self.goes_straight(value, to):
                cls, port = self._last = value.__class__, to
                encode = self._output.encoder(cls)

    def deliver_batch(self, result: Any) -> None:
        call = None if self._notices else current_call()
        for batch, port in addressed(result):
            if call and call.holds and batch.__class__ is list and port == DEFAULT_PORT:
                self.hold_each(call, batch)
            elif not self._output.takes_tables or (columns := columns_of(batch)) is None:
                for value, own_port in batch_results((batch, port)):
                    self.emit(value, own_port)
            elif length(columns) and self._leads_on(port, batch):
                self._pass(current_call(), port, table_load(columns, self._output.join))

    def emit(self, value: Any, port: str) -> None:
        call = current_call()
        try:
            if not self._leads_on(port, value):
                return None
            packet = pack(value, self._output.encoder)
        except Undeliverable as error:
            if call and call.holds:
                raise
            return self.set_aside(error.payload, str(error))
        return self._pass(call, port, packet)

    def goes_straight(self, result: Any, port: Any = DEFAULT_PORT) -> bool:
        """Whether it, and so any other of its class, is one packet that a hot loop may encode for that port."""
        is_payload = result is not None and not isinstance(result, tuple | Iterator)
        ports = self._output.ports
        return is_payload and isinstance(port, str) and (ports is None or port in ports)

    def packed(self, value: Any, port: str) -> list[Result]:
        return [(port, pack(value, self._output.encoder))] if self._leads_on(port, value) else []

    def packed_alike(self, values: list[Any], port: str) -> list[Result] | None:
        """None unless each is one plain packet of one class."""
        if len(set(map(type, values))) > 1 or port != DEFAULT_PORT or not self.goes_straight(values[0]):
            return None
        try:
            packets = list(map(self._output.encoder(values[0].__class__), values))
        except Exception:
            return None
        return None if max(map(len, packets)) > PACKET_LIMIT else [(port, packet) for packet in packets]

    def set_aside(self, payload: Any, cause: str, port: str | None = None) -> None:
        letter, call = dead_letter(self._component, payload, cause, port=port), current_call()
        if call and call.holds:
            call.letters.append(letter)
            call.touched = True
        else:
            self.has_sent_loosely = True
            self._output.set_aside([letter])

    def fitting(self, parcel: Parcel, reader: Reader) -> tuple[list[Any], set[int]]:
        """The packets that fit, as `reader` makes them; and where the others were, which are set aside."""
        packets, rejected = parcel.read(reader)
        if not rejected:
            return packets, set()
        misfits = parcel.misfits(reader)
        letters = [
            dead_letter(self._component, it.payload, it.cause, it.where, port=parcel.port) for it in misfits.values()
        ]
        self._output.refuse(letters, [parcel.tag(index) for index in misfits])
        return packets, set(misfits)

    def release(self) -> bool:
        """Send the loose packets, and return whether there were any."""
        if loose := self.loose.take():
            self._output.send(self._connected(loose) if self._is_cached else loose, NO_REQUEST)
        return bool(loose)

    def _send_each(self, results: Iterator[Any], buffer: Buffer) -> None:
        """The hot loop. Whatever is not a usual payload for the default port takes the general path."""
        self._output.stop_referring()
        append, flush, size = buffer.buffer.append, self._output.flush, 0
        encoder = self._output.encoder
        usual, encode = None, encoder(dict)
        for result in results:
            if result.__class__ is usual:
                try:
                    data = encode(result)
                except Exception:
                    self.deliver(result)
                    continue
                size += len(data)
                if size <= buffer.budget:
                    append(data)
                    continue
                if len(data) <= PACKET_LIMIT:
                    append(data)
                    flush()
                    size, encode = 0, encoder(usual)
                    continue
            self.deliver(result)
            if self.goes_straight(result):
                usual = result.__class__
                encode = encoder(usual)

    def _send(self, results: Sequence[Result], letters: Sequence[DeadLetter], tags: Sequence[Tag]) -> None:
        """The results are the first tag's. Where something is set aside, the requests have failed."""
        self._output.send(self._connected(results) if self._is_cached else results, tags[0], last=not letters)
        if letters:
            return self._output.set_aside(list(letters), tags)
        for tag in tags[1:]:
            self._output.send((), tag)

    def _pass(self, call: Call | None, port: str, item: bytes | Load) -> None:
        if call and call.holds:
            return self._hold(call, port, item)
        self.has_sent_loosely = True
        if call or self.loose.are_streamed or isinstance(item, Load):
            self._output.send(self._connected([(port, item)]), NO_REQUEST)
        else:
            self.loose.add(port, item)

    def _hold(self, call: Call, port: str, item: bytes | Load) -> None:
        size = item.size if isinstance(item, Load) else len(item) + HELD_OVERHEAD
        call.touched = True
        if self._notices and call.tag[0] in self._notices.cancelled:
            raise Cancelled
        if call.streams:
            return self._stream(call, (port, item))
        if call.results and call.held_bytes + size > (HELD_BYTES if call.spills else UNSPILLED_BYTES):
            self._spill(call)
        call.results.append((port, item))
        call.held_bytes += size

    def _stream(self, call: Call, result: Result) -> None:
        if call.spills:
            call.results.append(result)
            self._spill(call)
            return self._output.flush(may_chain=False)
        call.spilled += 1
        self._streamed.append((call, result))
        self._output.wake()
        while not call.is_task and self.is_ahead(call):
            time.sleep(LOOK_AGAIN)

    def _spill(self, call: Call) -> None:
        if not call.spills:
            limit = f"{UNSPILLED_BYTES >> 20} MiB"
            raise Undeliverable(
                None, f'With "in_flight" or "timeout", one call may give {limit}. Split it in two bricks.'
            )
        with self.own_thread.gate:
            call.spilled += len(call.results)
            call.tag, call.held_bytes = self._output.send(self._connected(call.results), call.tag, last=False), 0
            call.results.clear()

    def _connected(self, results: Sequence[Result]) -> list[Result]:
        ports = self._output.ports
        return [result for result in results if ports is None or result[0] in ports]

    def _leads_on(self, port: str, value: Any) -> bool:
        connected = self._output.ports
        if connected is None or port in connected:
            return True
        if port == DEFAULT_PORT or port in self._declared_ports or not connected:
            return self._is_cached
        question = did_you_mean(str(port), [*connected, *self._declared_ports])
        mend = question or "Connect it, or list it in PORTS to discard its packets."
        raise Undeliverable(value, f'The port "{port}" is neither connected nor listed in PORTS. {mend}')
