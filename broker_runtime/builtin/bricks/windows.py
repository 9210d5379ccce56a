"""Windows of fixed length. Time is cut into panes, so that a packet is added once however windows overlap."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar, TypeVar

from broker_runtime.api.plugin import Settings
from broker_runtime.builtin.bricks.fields import PLAIN_KEYS, key_fields, key_reader, read_time
from broker_runtime.builtin.bricks.keeping import KeepingBrick
from broker_runtime.builtin.bricks.options import MICROS, TumblingOptions, WindowOptions, micros, names
from broker_runtime.builtin.bricks.queues import Queue
from broker_runtime.builtin.bricks.summary import Cell, Summary
from broker_runtime.data.times import LATE_PORT, NUMBERS, TimeKind, seconds_of, time_of
from broker_runtime.errors import RunError

W = TypeVar("W", bound=WindowOptions)
DAY = 86_400 * MICROS


class Window(KeepingBrick[W]):
    """A cell that keeps many values sheds them to the queue (key, "values", a time that tells it from others)."""

    PORTS = [LATE_PORT]

    def prepare(self) -> None:
        super().prepare()
        self.kind: TimeKind = "number"
        self.key = names(self.settings.key)
        self.key_of = key_reader(self.key)
        self.summary = Summary(self.settings.formulas)
        self.time_field = self.settings.time or next(iter(self.wiring.times.values()), "")
        self.nudge = int(self.wiring.after_window and not self.settings.time)
        if not self.time_field:
            raise RunError('Name the field that carries time in the option "time".')

    def own_note(self) -> TimeKind:
        return self.kind

    def take_note(self, note: TimeKind) -> None:
        self.kind = self.kind if note == "number" else note  # a replica may have had no packet

    def time_in(self, packet: Any) -> int:
        seconds, self.kind = read_time(packet, self.time_field)
        return round(seconds * MICROS) - self.nudge

    def on_watermark(self, time: Any) -> Iterator[dict[str, Any]]:
        seconds = time if time == math.inf else seconds_of(time)[0]
        return self.close(seconds if seconds == math.inf else micros(seconds))

    def finish(self) -> Iterator[dict[str, Any]]:
        return self.close(math.inf)

    def close(self, watermark: float) -> Iterator[dict[str, Any]]:
        raise NotImplementedError

    def too_late(self, packet: Any) -> None:
        self.divert(packet, LATE_PORT, f'By its "{self.time_field}" it belongs to a window that has closed.')

    def bounds(self, start: int, end: int, whole_days: bool) -> dict[str, Any]:
        if self.kind == "number":
            self.refuse_other_unit(start)
        kind = "naive" if self.kind == "date" and not whole_days else self.kind
        seconds = (at / MICROS if at % MICROS else at // MICROS for at in (start, end))
        return {name: time_of(at, kind) for name, at in zip(("start", "end"), seconds, strict=True)}

    def shed_values(self, key: Any, at: int) -> Queue:
        return Queue(self.held, (key, "values", at), page=1)

    def keep_small(self, key: Any, at: int, cell: Cell) -> None:
        if shed := self.summary.shed(cell):
            self.shed_values(key, at).append(shed)

    def made_whole(self, key: Any, at: int, cell: Cell) -> Cell:
        """Of a cell that is done with."""
        if self.summary.keeps_values and (shed := self.shed_values(key, at)):
            return self.summary.merged([self.summary.merged(shed.drain()), cell])
        return cell


class TumblingWindow(Window[TumblingOptions]):
    """A pane's cell is under (key, start). Timers count half microseconds, which leaves a turn after each pane."""

    SETTINGS: ClassVar[type[Settings]] = TumblingOptions

    def prepare(self) -> None:
        super().prepare()
        self.size = micros(self.settings.size)
        self.slide = micros(getattr(self.settings, "slide", self.settings.size))
        self.offset = micros(self.settings.offset or 0)
        self.pane = math.gcd(self.size, self.slide)
        self.add, self.keeps_values = self.summary.add, self.summary.keeps_values
        self.only_key = self.key[0] if len(self.key) == 1 else None
        self.last_bounds: tuple[int | None, dict[str, Any]] = None, {}

    def process(self, packet: Any) -> None:
        try:  # the usual packet: its time is a number, and its key one plain field
            seconds, key = packet[self.time_field], packet[self.only_key] if self.only_key else ()
            at = round(seconds * MICROS) - self.nudge if seconds.__class__ in NUMBERS else self.time_in(packet)
            if key.__class__ not in PLAIN_KEYS:
                key = self.key_of(packet)
        except (LookupError, TypeError, ValueError, OverflowError):
            at, key = self.time_in(packet), self.key_of(packet)
        if at < self.reached and self.first_end(at) <= self.reached_by(key):
            return self.too_late(packet)
        start = at - (at - self.offset) % self.pane
        if cell := self.held.entries.touched.get((key, start)) or self.held.get((key, start)):
            self.add(cell, packet, at)
            if self.keeps_values:
                self.keep_small(key, start, cell)
        else:
            self._open(key, start, self.add(None, packet, at))

    def close(self, watermark: float) -> Iterator[dict[str, Any]]:
        self.reach(watermark)
        last_end = watermark if watermark == math.inf else self.first_end(int(watermark)) - self.slide
        return self.results_until(2 * last_end + 1)

    def results_until(self, until: float) -> Iterator[dict[str, Any]]:
        for _, (key, start) in self.held.timers.take(until):
            yield self.result(key, start + self.size, self.made_whole(key, start, self.held.pop((key, start))))

    def first_end(self, at: int) -> int:
        """Of the earliest window that ends after `at`."""
        return at + self.slide - (at - self.offset - self.size) % self.slide

    def result(self, key: Any, end: int, total: Cell) -> dict[str, Any]:
        if self.last_bounds[0] != end:
            whole_days = not (self.pane % DAY or self.offset % DAY)
            self.last_bounds = end, self.bounds(end - self.size, end, whole_days)
        return {**key_fields(self.key, key), **self.last_bounds[1], **self.summary.results(total)}

    def take_released(self, state: Any) -> None:
        self.kind = state.kind
        for start, cells in state.panes.items():
            for key, cell in cells.items():
                self._open(key, start, cell)

    def _open(self, key: Any, start: int, cell: Cell) -> None:
        self.held[name := (key, start)] = cell
        self.held.timers.add(2 * (start + self.pane), name)
