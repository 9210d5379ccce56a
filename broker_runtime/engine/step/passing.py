"""The hot loops of a brick whose results pass by reference. Each has its test of a result written out in it.

On their way to another process, such results are encoded a frame at a time.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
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

Odd = tuple[Any] | None  # the result at which a loop has stopped, as it must take the general way

_CALLING = """
def loop(process, packets, call, append):
    for packet in packets:
        call.inside = True
        result = process(packet)
        call.inside = False
        if call.touched:
            return (result,)
        if result is not None:
            if not ({test}):
                return (result,)
            append(result)
"""

_YIELDING = """
def loop(results, buffer, append, flush):
    size = 0
    for result in results:
        if result is None or not ({test}):
            return (result,)
        append(result)
        size += {size}
        if size > buffer.budget:
            flush()
            size = 0
"""

_FLAT = (
    "((kind := type(value := {field})) is float or kind is int"
    " or kind is str and len(value) < {longest} and value.isascii() or is_flat(value))"
)


def _loop_for(handling: Handling, yields: bool) -> Callable[..., Odd]:
    """Only the fields that the brick sets need a look: those of its packet are flat already."""
    fields = (f"result[{name!r}]" if handling.gives_all else f"result.get({name!r})" for name in sorted(handling.sets))
    test = " and ".join(_FLAT.format(field=field, longest=LONGEST_TEXT) for field in fields) or "True"
    scope: dict[str, Any] = {"is_flat": is_flat}
    exec(compile((_YIELDING if yields else _CALLING).format(test=test, size=LEAST_SIZE), __file__, "exec"), scope)
    loop: Callable[..., Odd] = scope["loop"]
    return loop


class Passing:
    """Decides for each parcel whether the brick may have the very objects, and its results may go as they are."""

    def __init__(self, brick: Brick, node: Node, output: Output) -> None:
        self._brick, self._node, self._output = brick, node, output
        self._takes_as_is = brick.shape.packet is dict or (brick.shape.packet is Any and node.takes == ANY)
        self._work: Work | None = None
        self._fields: frozenset[str] | None = None  # of the results of that work

    def may_borrow(self, packets: Referred) -> bool:
        return self._takes_as_is and self._handling.borrows and self._handling.changes.isdisjoint(packets.fields)

    def loop_over(self, work: Work) -> Callable[..., Odd] | None:
        """It is given `process`, the packets and the call, and must be run at once."""
        if not self._passes_objects():
            return None
        if work is not self._work:
            self._work, self._fields = work, self._fields_after(work)
        return self._run if self._fields is not None else None

    def send_each(self, results: Any) -> Any:
        """Of what an inlet has returned. Returns what must take the general way."""
        instance = self._brick.instance
        is_plain = instance.object is None and not instance.shape.takes_adapter  # and so never holds its packets back
        if not (is_plain and not self._node.live and self._passes_objects()):
            return results
        with self._output.referring(self._handling.sets, LEAST_SIZE) as buffer:
            odd = self._loop(results, buffer, buffer.buffer.append, self._output.flush)
        return chain(odd or (), results)

    def _passes_objects(self) -> bool:
        output = self._output
        pays = output.may_refer or (output.may_defer and len(self._handling.sets) <= MOST_TESTED)
        return pays and self._handling.gives_own

    def _run(self, process: Callable[[Any], Any], packets: Iterator[Any], call: Call) -> Odd:
        assert self._work and self._fields is not None
        with self._output.referring(self._fields, max(LEAST_SIZE, self._work.parcel.size_each)) as buffer:
            odd = self._loop(process, packets, call, buffer.buffer.append)
        self._fields = None if odd else self._fields  # others like it may follow
        return odd

    def _fields_after(self, work: Work) -> frozenset[str] | None:
        parcel, handling = work.parcel, self._handling
        if not handling.forwards:
            return handling.sets
        if parcel.referred and self._takes_as_is:
            return parcel.referred.fields | handling.sets
        if not self._output.may_refer:
            return handling.sets if isinstance(work.read, Flats) and parcel.size_each < LONGEST_TEXT else None
        fields = fields_if_flat(work.read[work.start :]) if work.read and parcel.size_each < LARGE else None
        return None if fields is None else fields | handling.sets

    @cached_property
    def _handling(self) -> Handling:
        shape = self._brick.shape
        if self._node.cache or shape.batch or self._brick.instance.host:
            return Handling()
        return handling_of(self._brick.instance.process, shape.takes_packet)

    @cached_property
    def _loop(self) -> Callable[..., Odd]:
        return _loop_for(self._handling, yields=not self._brick.shape.takes_packet)
