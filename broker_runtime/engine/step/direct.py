"""The hot loop, for a brick that is called with one packet after another, and needs no rate, cache or tag."""

from collections.abc import Callable, Iterator
from operator import length_hint
from types import GeneratorType
from typing import Any

from broker_runtime.data.codec.loads import NO_REQUEST, PACKET_LIMIT
from broker_runtime.engine.step.call import Call
from broker_runtime.engine.step.emitter import Emitter, pack
from broker_runtime.engine.step.output import Buffer, Output
from broker_runtime.engine.step.passing import Odd

Stopped = tuple[Call, BaseException | None] | None


class DirectLoop:
    """One call serves for packet after packet, unless the brick can start tasks, which may outlive theirs."""

    def __init__(self, emitter: Emitter, output: Output, buffer: Buffer, starts_tasks: bool) -> None:
        self._emitter, self._output, self._buffer, self._starts_tasks = emitter, output, buffer, starts_tasks
        self._remaining: Iterator[Any] = iter(())
        self._count = 0
        self._usual: type | None = None  # the class of the payloads that it returns for the default port

    @property
    def begun(self) -> int:
        """How many of the packets it has begun. Any thread may ask."""
        return self._count - length_hint(self._remaining)

    def run(
        self, process: Callable[[Any], Any], packets: list[Any], start: int, passing: Callable[..., Odd] | None = None
    ) -> Stopped:
        """Stops at a call that has raised, and at one that is asked to; and returns that call, not yet concluded."""
        self._remaining, self._count = iter(packets), len(packets) - start
        self._remaining.__setstate__(start)  # type: ignore[attr-defined]
        return self._pass(passing, process, self._new_call()) if passing else self._encode(process, self._new_call())

    def _encode(self, process: Callable[[Any], Any], call: Call) -> Stopped:
        self._output.stop_referring()
        emitter, buffer, usual = self._emitter, self._buffer, self._usual
        append, room, encode = buffer.buffer.append, buffer.budget, self._output.encoder(usual or dict)
        for packet in self._remaining:
            try:
                call.inside = True
                result = process(packet)
                call.inside = False
                if not call.touched:
                    if result.__class__ is usual:
                        try:
                            data = encode(result)
                        except Exception:
                            data = pack(result)
                        room -= len(data)
                        if room >= 0:
                            append(data)
                            continue
                        append(data if len(data) <= PACKET_LIMIT else pack(result))
                        self._output.flush()
                        room, encode = buffer.budget, self._output.encoder(usual)
                        continue
                    if result is None:
                        continue
                call.inside = True
                emitter.hold_each(call, result if result.__class__ is GeneratorType else (result,))
                call.inside = False
            except (Exception, SystemExit) as error:
                return call, error
            if emitter.own_thread.interrupted:
                return call, None
            if result.__class__ not in (usual, tuple, GeneratorType) and emitter.goes_straight(result):
                usual = self._usual = result.__class__
                encode = self._output.encoder(usual)
            call = self._conclude(call)
        return None

    def _conclude(self, call: Call) -> Call:
        """Returns the call for the next packet."""
        if call.letters or call.spilled or self._starts_tasks:
            self._emitter.conclude(call)
            return self._new_call()
        self._output.send(call.results, NO_REQUEST)
        call.results.clear()
        call.held_bytes, call.touched = 0, False
        if self._emitter.own_thread.interrupted:
            call.touched = True
        return call

    def _new_call(self) -> Call:
        call = self._emitter.own_thread.begin(Call())
        if self._starts_tasks:
            call.touched = True
        return call

    def _pass(self, passing: Callable[..., Odd], process: Callable[[Any], Any], call: Call) -> Stopped:
        """The same, where results go by reference. It also stops at one that cannot."""
        try:
            if not (odd := passing(process, self._remaining, call)):
                return None
            call.inside = True
            self._emitter.deliver(*odd)
        except (Exception, SystemExit) as error:
            return call, error
        return call, None
