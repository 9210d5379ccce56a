"""The hot loop, for a brick that is called with one packet after another, and needs no clock, cache or tag."""

from collections.abc import Callable, Iterator
from operator import length_hint
from typing import Any

from broker_runtime.data.codec.loads import PACKET_LIMIT
from broker_runtime.engine.step.call import Call
from broker_runtime.engine.step.emitter import Emitter, pack
from broker_runtime.engine.step.output import Buffer, Output
from broker_runtime.engine.step.passing import Odd


class DirectLoop:
    """It opens a new call only after one that did more than return a usual payload."""

    def __init__(self, emitter: Emitter, output: Output, buffer: Buffer) -> None:
        self._emitter, self._output, self._buffer = emitter, output, buffer
        self._remaining: Iterator[Any] = iter(())
        self._count = 0
        self._usual: type | None = None  # the class of the payloads that it returns for the default port

    @property
    def begun(self) -> int:
        """How many of the packets it has begun. Any thread may ask."""
        return self._count - length_hint(self._remaining)

    def run(
        self, process: Callable[[Any], Any], packets: list[Any], start: int, passing: Callable[..., Odd] | None = None
    ) -> tuple[Call, BaseException | None] | None:
        """Stops at a call that has raised, and at one that is asked to; and returns that call, not yet concluded."""
        emitter, buffer, usual = self._emitter, self._buffer, self._usual
        self._remaining, self._count = iter(packets), len(packets) - start
        self._remaining.__setstate__(start)  # type: ignore[attr-defined]
        append, room, encode = buffer.buffer.append, buffer.budget, self._output.encoder(usual or dict)
        call = emitter.begin_inline(Call())
        if passing:
            return self._pass(passing, process, call)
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
                emitter.deliver(result)
            except (Exception, SystemExit) as error:
                return call, error
            emitter.leave_inline(call)
            if emitter.interrupted:
                return call, None
            emitter.conclude(call)
            if result.__class__ is not usual and emitter.goes_straight(result):
                usual = self._usual = result.__class__
                encode = self._output.encoder(usual)
            call = emitter.begin_inline(Call())
        return None

    def _pass(
        self, passing: Callable[..., Odd], process: Callable[[Any], Any], call: Call
    ) -> tuple[Call, BaseException | None] | None:
        """The same, where results go by reference. It also stops at one that cannot."""
        try:
            if not (odd := passing(process, self._remaining, call)):
                return None
            call.inside = True
            self._emitter.deliver(*odd)
        except (Exception, SystemExit) as error:
            return call, error
        return call, None
