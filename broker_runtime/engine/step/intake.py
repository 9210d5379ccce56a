"""Puts arriving packets into a step's backlog, but for those that need no call."""

import itertools
from collections.abc import Iterator, Sequence

from broker_runtime.engine.step.backlog import Backlog
from broker_runtime.engine.step.batching import Batcher
from broker_runtime.engine.step.calls import Calls, cache_keys
from broker_runtime.engine.step.emitter import Emitter
from broker_runtime.engine.step.output import Output
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.step.passing import Passing
from broker_runtime.engine.step.setting import Setting
from broker_runtime.engine.step.work import Work, load_outcome


class Intake:
    def __init__(
        self,
        setting: Setting,
        calls: Calls,
        emitter: Emitter,
        output: Output,
        backlog: Backlog,
        batcher: Batcher | None,
        passing: Passing,
    ) -> None:
        self._setting, self._calls, self._emitter, self._output = setting, calls, emitter, output
        self._backlog, self._batcher, self._passing = backlog, batcher, passing

    def accept(self, parcel: Parcel) -> None:
        """A packet that does not fit is set aside at once, and one whose results are cached is never decoded."""
        cached = self._cached(parcel) if self._setting.cache else {}
        missed = parcel.without(set(cached)) if cached else parcel
        read, misfits = None, set[int]()
        if missed.referred is not None and self._passing.may_borrow(missed.referred):
            read = missed.referred.lend()
        elif missed.count and not self._is_read_for_its_call(missed):
            read, misfits = self._emitter.fitting(missed, self._calls.reader)
        places: Sequence[int] = self._backlog.accept(parcel.count - len(misfits))
        if turns := self._backlog.turns:
            unfit = {
                at for nth, at in enumerate(it for it in range(parcel.count) if it not in cached) if nth in misfits
            }
            turns.note(places, [tag for at, tag in enumerate(parcel.tags) if at not in unfit])
        if cached:
            places = self._finish_cached(parcel, cached, misfits, iter(places))
        if places:
            if self._batcher:
                self._batcher.arrived(self._setting.now(), first=not self._backlog.waiting)
            self._backlog.waiting.append(Work.of(missed.without(misfits) if misfits else missed, places, read))

    def accept_outcome(self, data: bytes, count: int) -> None:
        outcome, ports = load_outcome(data, self._backlog.accept(count)[0], count), self._output.ports
        outcome.results = [result for result in outcome.results if ports is None or result[0] in ports]
        self._backlog.finish(outcome)

    def _is_read_for_its_call(self, parcel: Parcel) -> bool:
        """A large packet that cannot be a misfit is copied out just in time, so that it is in the processor's cache."""
        calls = self._calls
        is_large = parcel.large_packets and calls.reader.takes_anything
        return bool(is_large or (calls.form and parcel.columnar) or calls.has_references(parcel))

    def _cached(self, parcel: Parcel) -> dict[int, bytes]:
        assert self._setting.cache
        found = self._setting.cache.get(cache_keys(parcel))
        return {index: data for index, data in enumerate(found) if data is not None}

    def _finish_cached(
        self, parcel: Parcel, cached: dict[int, bytes], misfits: set[int], places: Iterator[int]
    ) -> list[int]:
        """Returns the places of the packets that need a call. `misfits` count among those that were not cached."""
        left, missed = [], itertools.count()
        for index in range(parcel.count):
            if index in cached:
                self._backlog.finish(load_outcome(cached[index], next(places), 1, parcel.tags[index : index + 1]))
            elif next(missed) not in misfits:
                left.append(next(places))
        return left
