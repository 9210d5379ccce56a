"""Event time: a source's watermark, the watermark of a member with inputs, and the packets that are late for either."""

import math
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from broker_runtime.api.plugin import Rejected
from broker_runtime.data.arrays import to_list
from broker_runtime.data.blueprint import EventTime
from broker_runtime.data.codec.columns import to_rows
from broker_runtime.data.codec.keys import field_values
from broker_runtime.data.codec.loads import Load
from broker_runtime.data.codec.packets import decode, encode
from broker_runtime.data.times import LATE_PORT, NUMBERS, not_a_time, seconds_of
from broker_runtime.engine.member.role import Outlets
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.wire.frames import Mark
from broker_runtime.engine.wire.outbox import Screened


def joint_mark(marks: Iterable[Mark]) -> Mark:
    """The watermark over several inputs is the least of those that are neither idle nor ended."""
    known = list(marks)
    timed = [(mark.watermark, mark.kind) for mark in known if mark.watermark is not None]
    active = [mark for mark in known if not (mark.end or mark.idle)]
    if not active:
        return Mark(*max(timed), idle=True) if timed else Mark(idle=True)
    if any(mark.watermark is None for mark in active):
        return Mark()
    return min(active, key=level)


def level(mark: Mark) -> float:
    return -math.inf if mark.watermark is None else mark.watermark


def without_stragglers(parcel: Parcel, fields: set[str], watermark: float, outlets: Outlets) -> Parcel:
    """An input that was idle may come back behind the others. What it then brings from before `watermark` is late."""
    rows = list(map(encode, parcel.plain()))
    late = set()
    for field in fields:
        for index, value in enumerate(field_values(rows, field)):
            with suppress(ValueError):
                if seconds_of(value)[0] < watermark:
                    late.add(index)
    if not late:
        return parcel
    stragglers = [rows[index] for index in sorted(late)]
    if port := outlets.outbox.ports.get(LATE_PORT):
        outlets.outbox.put(port, Load.of_rows(stragglers))
    else:
        cause = 'It is late: time went on while its source was idle. Allow a longer "idle_after", or connect "late".'
        outlets.letters.rejected([Rejected(decode(row), cause) for row in stragglers])
    return parcel.without(late)


class Watermarker:
    """A source's watermark is its latest time less the lateness; a packet before it is late."""

    def __init__(self, settings: EventTime, outlets: Outlets, mark: Mark) -> None:
        self.mark = mark
        self._settings = settings
        self._outlets = outlets
        self._active_at = time.monotonic()
        self._lateness = int(settings.lateness) if settings.lateness % 1 == 0 else settings.lateness
        self._watermark = level(mark)  # exact, where a mark's float would round a large integer

    def screen(self, port: str, load: Load) -> Screened:
        if port == LATE_PORT:
            return [(port, load)], None
        late, timeless = self._advance(self._times(load))
        self._active_at = time.monotonic()
        # Always a mark, as it also tells receivers that the source is not idle.
        if not (late or timeless):
            return [(port, load)], self.mark
        dropped = {*late, *timeless}
        shares = [(port, load.select([index for index in range(load.packets) if index not in dropped]))]
        field = self._settings.field
        self._set_aside(load, timeless, not_a_time(field))
        if LATE_PORT in self._outlets.outbox.ports:
            shares.append((LATE_PORT, load.select(late)))
        else:
            self._set_aside(load, late, f'It is late by its "{field}". Allow more "lateness", or connect "late".')
        return [(name, share) for name, share in shares if share.packets], self.mark

    def notice_idleness(self) -> None:
        """Being held back, by a slow receiver or by a checkpoint, is not being idle."""
        outbox, now = self._outlets.outbox, time.monotonic()
        if outbox.blocked or outbox.backlog:
            self._active_at = now
        elif self._settings.idle_after is not None and now - self._active_at > self._settings.idle_after:
            outbox.mark_idle()

    def _times(self, load: Load) -> list[Any]:
        field = self._settings.field
        if not load.columnar:
            return field_values(load.rows(), field)
        columns = load.columns()
        if field in columns:
            return to_list(columns[field])
        return field_values(list(map(encode, to_rows(columns))), field)

    def _advance(self, times: list[Any]) -> tuple[list[int], list[int]]:
        lateness, kind, watermark = self._lateness, self.mark.kind, self._watermark
        late, timeless = [], []
        for index, seconds in enumerate(times):
            # The difference is NaN for a float that is not finite.
            if seconds.__class__ not in NUMBERS or seconds - seconds:
                try:
                    seconds, kind = seconds_of(seconds)
                except ValueError:
                    timeless.append(index)
                    continue
            if seconds < watermark:
                late.append(index)
            elif seconds - lateness > watermark:
                watermark = seconds - lateness
        self._watermark, rounded = watermark, float(watermark)
        if watermark > -math.inf:
            self.mark = Mark(rounded if rounded <= watermark else math.nextafter(rounded, -math.inf), kind)
        return late, timeless

    def _set_aside(self, load: Load, indices: list[int], cause: str) -> None:
        self._outlets.letters.rejected([Rejected(packet, cause) for packet in load.select(indices).plain()])
