"""The hot loops of a brick whose results pass by reference. Each has its test of a result written out in it.

On their way to another process, such results are encoded a frame at a time.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any, NamedTuple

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
KEPT_PLANS = 16

Odd = tuple[Any] | None  # the result at which a loop has stopped, as it must take the general way


class Plan(NamedTuple):
    loop: Callable[..., Odd]
    fields: frozenset[str]  # of its results


_CALLING = """
def loop(process, packets, call, results):
    for packet in packets:
        call.inside = True  # watched
        result = process(packet)
        call.inside = False  # watched
        if call.touched: return (result,)  # watched, emits
        if result is not None:
            if not ({test}):
                return (result,)
            results.append(result)
"""

_YIELDING = """
def loop(results, buffer, flush):
    while results.gi_frame:
        packets, some = buffer.buffer, buffer.until_flush(results)
        for result in some:  # doubts
            if not ({test}): return (result,)  # doubts
            packets.append(result)  # doubts
        packets.extend(some)
        flush()
"""

_FLAT = (
    "((kind := type(value := {field})) is float or kind is int"
    " or kind is str and len(value) < {longest} and value.isascii() or is_flat(value))"
)


def _loop_for(template: str, doubts: frozenset[str], has_all: bool, needs: set[str]) -> Callable[..., Odd]:
    """A line with a comment is kept only for one of the `needs` that it names."""
    fields = (f"result[{name!r}]" if has_all else f"result.get({name!r})" for name in sorted(doubts))
    test = " and ".join(_FLAT.format(field=field, longest=LONGEST_TEXT) for field in fields) or "True"
    lines = (line.partition("  # ") for line in template.splitlines())
    text = "\n".join(code for code, _, tags in lines if not tags or needs.intersection(tags.split(", ")))
    scope: dict[str, Any] = {"is_flat": is_flat}
    exec(compile(text.format(test=test), __file__, "exec"), scope)
    loop: Callable[..., Odd] = scope["loop"]
    return loop


class Passing:
    """Decides for each parcel whether the brick may have the very objects, and its results may go as they are."""

    def __init__(self, brick: Brick, node: Node, output: Output) -> None:
        self._brick, self._node, self._output = brick, node, output
        self._takes_as_is = brick.shape.packet is dict or (brick.shape.packet is Any and node.takes == ANY)
        self._rests_until = 0  # a place
        self._plans: dict[tuple[frozenset[str] | None, bool], Plan | None] = {}

    def may_borrow(self, packets: Referred) -> bool:
        return self._takes_as_is and self._handling.borrows and self._handling.changes.isdisjoint(packets.fields)

    def loop_over(self, work: Work, watched: bool) -> Callable[..., Odd] | None:
        """It is given `process`, the packets and the call. Unless `watched`, it does not say when it is in a call."""
        place, handling = work.places[work.start], self._handling
        if not handling.gives_own or place < self._rests_until:
            return None
        self._rests_until = work.places[-1] + 1  # if it stops early, the rest of this work may well be odd too
        key = self._flat_fields(work) if self._depends_on_packet else None, watched
        if key not in self._plans:
            self._plans = {key: self._plan(*key), **dict(islice(self._plans.items(), KEPT_PLANS))}
        return (plan := self._plans[key]) and partial(self._run, plan, work.parcel.size_each)

    def send_each(self, results: Any) -> Any:
        """Of what an inlet has returned. Returns what must take the general way."""
        instance = self._brick.instance
        is_plain = instance.object is None and not instance.shape.takes_adapter  # and so never holds its packets back
        if not (is_plain and not self._node.live and (plan := self._plan(None, watched=False))):
            return results
        return chain(plan.loop(results, self._output.refer(plan.fields, LEAST_SIZE), self._output.flush) or (), results)

    def _run(self, plan: Plan, size_each: int, process: Any, packets: Iterator[Any], call: Call) -> Odd:
        if odd := plan.loop(process, packets, call, self._output.refer(plan.fields, max(LEAST_SIZE, size_each)).buffer):
            self._rests_until += REST
        return odd

    def _plan(self, given: frozenset[str] | None, watched: bool) -> Plan | None:
        """For packets that are flat, with the `given` fields; or for any."""
        handling, shape = self._handling, self._brick.shape
        doubts = handling.doubts if given is None else handling.doubts_of_flat
        if not self._pays(doubts) or (handling.forwards and given is None):
            return None
        needs = {"doubts" * bool(doubts), "watched" * watched, "emits" * (shape.is_class or shape.takes_adapter)}
        loop = _loop_for(_CALLING if shape.takes_packet else _YIELDING, doubts, handling.gives_all, needs)
        return Plan(loop, handling.sets | given if handling.forwards and given else handling.sets)

    def _pays(self, doubts: frozenset[str]) -> bool:
        handling, output = self._handling, self._output
        pays = handling.gives_none or output.may_refer or (len(doubts) <= MOST_TESTED and output.may_defer)
        return pays and handling.gives_own

    @cached_property
    def _depends_on_packet(self) -> bool:
        handling = self._handling
        return (handling.forwards or handling.doubts != handling.doubts_of_flat) and self._pays(handling.doubts_of_flat)

    def _flat_fields(self, work: Work) -> frozenset[str] | None:
        """None unless its packets are flat. On the way to another process, nobody asks which fields they have."""
        parcel = work.parcel
        if parcel.referred is not None and self._takes_as_is:
            return parcel.referred.fields
        if not self._output.may_refer:
            return frozenset() if isinstance(work.read, Flats) and parcel.size_each < LONGEST_TEXT else None
        return fields_if_flat(work.read[work.start :]) if work.read and parcel.size_each < LARGE else None

    @cached_property
    def _handling(self) -> Handling:
        shape = self._brick.shape
        if self._node.cache or shape.batch or self._brick.instance.host:
            return Handling()
        return handling_of(self._brick.instance.process, shape.takes_packet)
