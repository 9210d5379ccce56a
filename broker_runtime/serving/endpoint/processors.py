"""The bricks and the sink that a request passes, which account for each packet's share of it."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from operator import length_hint
from typing import Any

from broker_runtime.data.codec.packets import decode, split
from broker_runtime.engine.member.batch_processor import BatchProcessor
from broker_runtime.engine.member.hosted_sink import HostedSink
from broker_runtime.engine.member.parcel import Parcel
from broker_runtime.engine.member.processor import Processor
from broker_runtime.engine.member.role import Assignment, Outlets
from broker_runtime.engine.step.results import addressed, batch_results
from broker_runtime.engine.wire.control import Start
from broker_runtime.engine.wire.lane import NO_REQUEST, Tag
from broker_runtime.engine.wire.pace import Pace
from broker_runtime.serving.endpoint.emitter import Results, TracingEmitter
from broker_runtime.serving.endpoint.returns import Returns
from broker_runtime.serving.endpoint.shares import tags_of


class Placed(Parcel):
    """A part of a frame that knows where in the frame it lies."""

    def __init__(self, parcel: Parcel, first: int = 0) -> None:
        super().__init__(parcel.body, parcel.count, parcel.columnar, parcel.port)
        self.places = range(first, first + parcel.count)

    def part(self, start: int, stop: int) -> Placed:
        return Placed(super().part(start, stop), self.places[start])


class Tracing(Processor):
    """A packet whose share is still open when its frame is done has been set aside, and so fails its request."""

    EMITTER = TracingEmitter
    emitter: TracingEmitter

    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        self._open: dict[int, Tag] = {}  # by place in the frame
        self._refused = False  # the current call has itself set a packet aside
        for owner in filter(None, (self.instance.adapter, self.instance.host)):
            vars(owner)["set_aside"] = partial(self._set_aside, vars(owner)["set_aside"])

    def restore(self, saved: bytes, start: Start) -> None:
        super().restore(saved, start)
        self.emitter.join(self.assignment, start)

    def consume(self, parcel: Parcel) -> None:
        self._open = dict(enumerate(tags_of(parcel)))
        super().consume(Placed(parcel))
        self.emitter.account(self._open.values())

    def _call_for(self, place: int, call: Callable[[Any], Any], given: Any, deliver: Callable[[Any], None]) -> None:
        self.emitter.tag, self._refused = self._open[place], False
        deliver(call(given))
        if self._refused:
            self.emitter.release()
        else:
            self.emitter.conclude()
            del self._open[place]

    def _set_aside(self, set_aside: Callable[..., None], *letter: Any, **named: Any) -> None:
        self._refused |= threading.current_thread() is threading.main_thread()
        set_aside(*letter, **named)


class TracedProcessor(Tracing):
    def _consume(self, parcel: Parcel) -> None:
        assert isinstance(parcel, Placed)
        self._places = parcel.places
        super()._consume(parcel)

    def _call_each(self, process: Callable[[Any], Any], packets: Iterator[Any]) -> None:
        for packet in packets:
            self._call_for(self._places[-1 - length_hint(packets)], process, packet, self.emitter.deliver)

    def _call_once(self, parcel: Parcel) -> None:
        assert isinstance(parcel, Placed)
        [packet], _ = parcel.read(self.reader)
        self._call_for(parcel.places[0], self.instance.caller(parcel.port), packet, self.emitter.deliver)


class TracedBatchProcessor(Tracing, BatchProcessor):
    """Nothing shows that a brick has not sorted its batch. So callers share one only where it says it is ALIGNED."""

    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        declaring = self.instance.object or sys.modules[self.instance.brick.__module__]
        self._aligned = bool(getattr(declaring, "ALIGNED", False))
        if not (self._aligned or self.node.batch_size):
            self.pace = Pace()

    def _consume(self, parcel: Parcel) -> None:
        assert isinstance(parcel, Placed)
        # Each run of packets is one request's or, for an aligned brick, any requests' or none's.
        owners = [bool(self._open[at][0]) if self._aligned else self._open[at][0] for at in parcel.places]
        start = 0
        for _, run in groupby(owners):
            count = len(list(run))
            super()._consume(parcel if count == parcel.count else parcel.part(start, start + count))
            start += count

    def _call_once(self, parcel: Parcel) -> None:
        assert isinstance(parcel, Placed)
        batch, rejected = self._read_batch(parcel)
        first, *others = parcel.places
        if len(rejected) == parcel.count:
            self.letters.rejected(rejected, parcel.port)
        elif rejected:
            for half in parcel.halves():
                self._consume(half)
        elif self._aligned and self._open[first][0]:
            self._call_aligned(parcel, batch)
        else:
            self._call_for(first, self.instance.caller(parcel.port), batch, self.emitter.deliver_batch)
            for place in others:
                self.emitter.share_out(self._open.pop(place), [])

    def _call_aligned(self, parcel: Placed, batch: Any) -> None:
        self.emitter.tag = NO_REQUEST  # whatever it emits on the side is no caller's
        results = self._by_position(self.instance.caller(parcel.port)(batch), parcel.count)
        self.emitter.conclude()
        for place, own in zip(parcel.places, results, strict=True):
            self.emitter.share_out(self._open.pop(place), own)

    def _by_position(self, result: Any, count: int) -> list[Results]:
        batches = list(addressed(result))
        batch, port = batches[0] if len(batches) == 1 else ([], "")
        if isinstance(batch, list):
            entries = [list(batch_results(([entry], port))) for entry in batch]
        else:
            entries = [[row] for row in batch_results((batch, port))]
        if len(entries) != count:
            gave = f"{len(batches)} batches" if len(batches) > 1 else f"{len(entries)} results"
            raise ValueError(
                f"The brick is ALIGNED, but gave {gave} for {count} packets, which cannot be matched to their callers. "
                "Give one batch with an entry for each packet (in a list, None for no result), or remove ALIGNED."
            )
        return [[sent for value, name in entry for sent in self.emitter.packed(value, name)] for entry in entries]


class Replier(HostedSink):
    def restore(self, saved: bytes, start: Start) -> None:
        super().restore(saved, start)
        self._returns = Returns(self.assignment, start)

    def consume(self, parcel: Parcel) -> None:
        if not parcel.tags:
            return super().consume(parcel)
        strays = []
        for tag, row in zip(tags_of(parcel), split(parcel.body), strict=True):
            if tag[0]:
                self._returns.give(tag, row)
            else:
                strays.append(decode(row))
        self._returns.send(self.outbox.generation)
        self.letters.rejected(self.sink.write(strays))
