"""The hot loops of a brick whose results pass by reference. Each has its test of a result written out in it.

On their way to another process, such results are encoded a frame at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

from broker_runtime.api.types import ANY
from broker_runtime.data.blueprint import Node
from broker_runtime.data.codec.large import LARGE
from broker_runtime.data.codec.referred import LEAST_SIZE, LONGEST_TEXT, Flats, Referred, fields_if_flat, is_flat
from broker_runtime.engine.step.brick import Brick
from broker_runtime.engine.step.call import Call
from broker_runtime.engine.step.handling import Handling, handling_of
from broker_runtime.engine.step.output import Output
from broker_runtime.engine.step.work import Work

MOST_TESTED = 4  # fields; testing more takes longer than encoding each packet by itself
REST = 500  # packets for which it is not tried again after an odd result

Odd = tuple[Any] | None  # the result at which a loop has stopped, as it must take the general way

_CALLING = """
def loop(process, packets, call, results):
    for packet in packets:
        {enter}
        result = process(packet)
        {leave}
        if call.touched:
            return (result,)
        if result is not None:
            if not ({test}):
                return (result,)
            results.append(result)
"""

_YIELDING = """
def loop(results, buffer, flush):
    packets = buffer.buffer
    while True:
        for result in islice(results, max(1, buffer.budget // {size})):
            if result is None or not ({test}):
                return (result,)
            packets.append(result)
            if buffer.budget < 0:
                break
        flush()
        if results.gi_frame is None:
            return None
"""

_FLAT = (
    "((kind := type(value := {field})) is float or kind is int"
    " or kind is str and len(value) < {longest} and value.isascii() or is_flat(value))"
)


def _loop_for(template: str, doubts: frozenset[str], has_all: bool, watched: bool) -> Callable[..., Odd]:
    fields = (f"result[{name!r}]" if has_all else f"result.get({name!r})" for name in sorted(doubts))
    test = " and ".join(_FLAT.format(field=field, longest=LONGEST_TEXT) for field in fields) or "True"
    scope: dict[str, Any] = {"is_flat": is_flat, "islice": islice}
    enter, leave = ("call.inside = True", "call.inside = False") if watched else ("", "")
    exec(compile(template.format(test=test, size=LEAST_SIZE, enter=enter, leave=leave), __file__, "exec"), scope)
    loop: Callable[..., Odd] = scope["loop"]
    return loop


class Passing:
    """Decides for each parcel whether the brick may have the very objects, and its results may go as they are."""

    def __init__(self, brick: Brick, node: Node, output: Output) -> None:
        self._brick, self._node, self._output = brick, node, output
        self._takes_as_is = brick.shape.packet is dict or (brick.shape.packet is Any and node.takes == ANY)
        self._places: Sequence[int] = ()  # of the last work; holding that would keep its packets
        self._fields: frozenset[str] | None = None  # of the results of that work
        self._doubts: frozenset[str] = frozenset()  # likewise
        self._rests_until = 0  # a place
        self._loops: dict[tuple[frozenset[str], bool], Callable[..., Odd]] = {}

    def may_borrow(self, packets: Referred) -> bool:
        return self._takes_as_is and self._handling.borrows and self._handling.changes.isdisjoint(packets.fields)

    def loop_over(self, work: Work, watched: bool) -> Callable[..., Odd] | None:
        """It is given `process`, the packets and the call. Unless `watched`, it does not say when it is in a call."""
        if not self._handling.gives_own or work.place < self._rests_until:
            return None
        if work.places is not self._places:
            self._places = work.places
            self._fields, self._doubts = self._results_of(work)
        if self._fields is None:
            return None
        return partial(self._run, self._loop(self._doubts, watched), max(LEAST_SIZE, work.parcel.size_each))

    def send_each(self, results: Any) -> Any:
        """Of what an inlet has returned. Returns what must take the general way."""
        instance = self._brick.instance
        is_plain = instance.object is None and not instance.shape.takes_adapter  # and so never holds its packets back
        if not (is_plain and not self._node.live and self._passes_objects(doubts := self._handling.doubts)):
            return results
        buffer, flush = self._output.refer(self._handling.sets, LEAST_SIZE), self._output.flush
        return chain(self._flushing(self._loop(doubts, False), results, buffer, flush) or (), results)

    def _passes_objects(self, doubts: frozenset[str]) -> bool:
        handling, output = self._handling, self._output
        pays = handling.gives_none or output.may_refer or (len(doubts) <= MOST_TESTED and output.may_defer)
        return pays and handling.gives_own

    def _run(self, loop: Callable[..., Odd], size_each: int, process: Any, packets: Iterator[Any], call: Call) -> Odd:
        fields, self._fields = self._fields, None  # if it stops early, the rest of this work may well be odd too
        assert fields is not None
        if odd := self._flushing(loop, process, packets, call, self._output.refer(fields, size_each).buffer):
            self._rests_until = self._places[0] + REST
        return odd

    def _flushing(self, loop: Callable[..., Odd], *arguments: Any) -> Odd:
        try:
            odd = loop(*arguments)
        except (Exception, SystemExit):  # a dismissal must not wait for the receiver again
            self._output.flush()
            raise
        self._output.flush()
        return odd

    def _results_of(self, work: Work) -> tuple[frozenset[str] | None, frozenset[str]]:
        """Their fields, or None where they cannot go as they are; and those among them that must be tested."""
        handling = self._handling
        depends = handling.forwards or handling.doubts != handling.doubts_of_flat
        given = self._flat_fields(work) if depends and self._passes_objects(handling.doubts_of_flat) else None
        if given is not None:
            return handling.sets | given if handling.forwards else handling.sets, handling.doubts_of_flat
        passes = not handling.forwards and self._passes_objects(handling.doubts)
        return handling.sets if passes else None, handling.doubts

    def _flat_fields(self, work: Work) -> frozenset[str] | None:
        """None unless its packets are flat. On the way to another process, nobody asks which fields they have."""
        parcel = work.parcel
        if parcel.referred and self._takes_as_is:
            return parcel.referred.fields
        if not self._output.may_refer:
            return frozenset() if isinstance(work.read, Flats) and parcel.size_each < LONGEST_TEXT else None
        return fields_if_flat(work.read[work.start :]) if work.read and parcel.size_each < LARGE else None

    def _loop(self, doubts: frozenset[str], watched: bool) -> Callable[..., Odd]:
        if (doubts, watched) not in self._loops:
            template = _CALLING if self._brick.shape.takes_packet else _YIELDING
            self._loops[doubts, watched] = _loop_for(template, doubts, self._handling.gives_all, watched)
        return self._loops[doubts, watched]

    @cached_property
    def _handling(self) -> Handling:
        shape = self._brick.shape
        if self._node.cache or shape.batch or self._brick.instance.host:
            return Handling()
        return handling_of(self._brick.instance.process, shape.takes_packet)
