"""Event time: a source's watermark, late packets, and the watermark of a member with several inputs."""

import math
import time
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from broker_runtime.api.plugin import Rejected
from broker_runtime.blueprint import EventTime
from broker_runtime.codec.columns import decode_columns, take, to_rows
from broker_runtime.codec.keys import field_values
from broker_runtime.codec.packets import decode, encode
from broker_runtime.wire.frames import Mark, TimeKind
from broker_runtime.wire.lane import Load
from broker_runtime.wire.route import table_load
from broker_runtime.worker.role import Outlets

LATE_PORT = "late"
_EPOCH = datetime(1970, 1, 1)


def seconds_of(value: Any) -> tuple[float, TimeKind]:
    """A time as seconds since 1970. One without a zone is taken as UTC."""
    if isinstance(value, str):
        value = datetime.fromisoformat(value)
    if isinstance(value, datetime):
        return (value.timestamp(), "zoned") if value.tzinfo else ((value - _EPOCH).total_seconds(), "naive")
    if isinstance(value, date):
        return (value - _EPOCH.date()).total_seconds(), "date"
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool) and math.isfinite(value):
        return float(value), "number"
    raise ValueError(f"{value!r} is not a time")


def time_of(seconds: float, kind: TimeKind) -> Any:
    """The watermark in the form that the packets' own times have."""
    if kind == "number":
        return seconds
    moment = datetime.max if seconds == math.inf else _EPOCH + timedelta(seconds=seconds)
    return moment.date() if kind == "date" else moment.replace(tzinfo=UTC) if kind == "zoned" else moment


def joint_mark(marks: Iterable[Mark]) -> Mark:
    """The watermark over several inputs is the least of those that are neither idle nor ended."""
    known = list(marks)
    timed = [(mark.watermark, mark.kind) for mark in known if mark.watermark is not None]
    active = [mark for mark in known if not (mark.end or mark.idle)]
    if not active:
        return Mark(*max(timed), idle=True) if timed else Mark(idle=True)
    if any(mark.watermark is None for mark in active):
        return Mark()
    return min(active, key=lambda mark: mark.watermark or 0.0)


class Clock:
    """A source's watermark is its latest time less the lateness; a packet before it is late."""

    def __init__(self, settings: EventTime, outlets: Outlets, mark: Mark) -> None:
        self.mark = mark
        self._settings = settings
        self._outlets = outlets
        self._active_at = time.monotonic()

    def screen(self, port: str, load: Load) -> tuple[list[tuple[str, Load]], Mark | None]:
        self._active_at = time.monotonic()
        before = self.mark
        late, timeless = self._advance(self._times(load))
        mark = None if self.mark == before else self.mark
        if not (late or timeless):
            return [(port, load)], mark
        dropped = {*late, *timeless}
        shares = [(port, _part(load, [index for index in range(load.packets) if index not in dropped]))]
        field = self._settings.field
        self._set_aside(load, timeless, f'Its "{field}" is missing, or is no number, date, time or ISO 8601 text.')
        if LATE_PORT in self._outlets.outbox.ports:
            shares.append((LATE_PORT, _part(load, late)))
        else:
            self._set_aside(load, late, f'It is late by its "{field}". Allow more "lateness", or connect "late".')
        return [(name, share) for name, share in shares if share.packets], mark

    def notice_idleness(self) -> None:
        """Being held back, by a slow receiver or by a checkpoint, is not being idle."""
        outbox, now = self._outlets.outbox, time.monotonic()
        if outbox.blocked or outbox.backlog:
            self._active_at = now
        elif self._settings.idle_after is not None and now - self._active_at > self._settings.idle_after:
            outbox.mark_idle()
            self.mark = Mark(self.mark.watermark, self.mark.kind, idle=True)

    def _times(self, load: Load) -> list[Any]:
        field = self._settings.field
        if not load.columnar:
            return field_values(load.rows(), field)
        columns = decode_columns(load.parts[0])
        if field in columns:
            return [row[field] for row in to_rows({field: columns[field]})]
        return field_values(list(map(encode, to_rows(columns))), field)

    def _advance(self, times: list[Any]) -> tuple[list[int], list[int]]:
        lateness, kind = self._settings.lateness, self.mark.kind
        watermark = -math.inf if self.mark.watermark is None else self.mark.watermark
        late, timeless = [], []
        for index, seconds in enumerate(times):
            if seconds.__class__ is not int:
                try:
                    seconds, kind = seconds_of(seconds)
                except ValueError:
                    timeless.append(index)
                    continue
            if seconds < watermark:
                late.append(index)
            elif seconds - lateness > watermark:
                watermark = seconds - lateness
        self.mark = Mark(None if watermark == -math.inf else watermark, kind)
        return late, timeless

    def _set_aside(self, load: Load, indices: list[int], cause: str) -> None:
        part = _part(load, indices)
        packets = to_rows(decode_columns(part.parts[0])) if load.columnar else map(decode, part.rows())
        self._outlets.letters.rejected([Rejected(packet, cause) for packet in packets])


def _part(load: Load, indices: list[int]) -> Load:
    if load.columnar:
        return table_load(take(decode_columns(load.parts[0]), indices))
    rows = load.rows()
    return Load.of_rows([rows[index] for index in indices])
