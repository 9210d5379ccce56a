"""Tumbling and sliding windows. Time is cut into panes, so that a packet is added once however windows overlap."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from broker_runtime.api.plugin import Settings
from broker_runtime.builtin.bricks.base import ReadyBrick, State
from broker_runtime.builtin.bricks.fields import PLAIN_KEYS, key_fields, key_reader, read_time
from broker_runtime.builtin.bricks.options import MICROS, SlidingOptions, TumblingOptions, WindowOptions, micros, names
from broker_runtime.builtin.bricks.sliding import SlidingTotals
from broker_runtime.builtin.bricks.summary import Cell, Summary
from broker_runtime.data.times import LATE_PORT, NUMBERS, TimeKind, seconds_of, time_of
from broker_runtime.errors import RunError

W = TypeVar("W", bound=WindowOptions)
FEW_PANES = 4
DAY = 86_400 * MICROS


@dataclass(kw_only=True)
class WindowState(State):
    kind: TimeKind = "number"
    reached: float = -math.inf  # the watermark, in microseconds as all times here are


@dataclass(kw_only=True)
class Panes(WindowState):
    panes: dict[int, dict[Any, Cell]] = field(default_factory=dict)  # by start, and then by key


class Window(ReadyBrick[W]):
    PORTS = [LATE_PORT]
    state: WindowState

    def prepare(self) -> None:
        self.key = names(self.settings.key)
        self.key_of = key_reader(self.key)
        self.summary = Summary(self.settings.formulas)
        self.time_field = self.settings.time or next(iter(self.wiring.times.values()), "")
        self.nudge = int(self.wiring.after_window and not self.settings.time)
        if not self.time_field:
            raise RunError('Name the field that carries time in the option "time".')

    def time_in(self, packet: Any) -> int:
        seconds, self.state.kind = read_time(packet, self.time_field)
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
        if self.state.kind == "number":
            self.refuse_other_unit(start)
        kind = "naive" if self.state.kind == "date" and not whole_days else self.state.kind
        seconds = (at / MICROS if at % MICROS else at // MICROS for at in (start, end))
        return {name: time_of(at, kind) for name, at in zip(("start", "end"), seconds, strict=True)}


class TumblingWindow(Window[TumblingOptions]):
    SETTINGS: ClassVar[type[Settings]] = TumblingOptions
    state: Panes

    def prepare(self) -> None:
        super().prepare()
        self.size = micros(self.settings.size)
        self.slide = micros(getattr(self.settings, "slide", self.settings.size))
        self.offset = micros(self.settings.offset or 0)
        self.pane = math.gcd(self.size, self.slide)
        self.add = self.summary.add
        self.only_key = self.key[0] if len(self.key) == 1 else None
        # Where totals hold every value, making a result costs as much as merging its panes.
        has_many_panes = self.size > FEW_PANES * self.pane and not self.summary.keeps_values
        self.totals = SlidingTotals(self.summary, self.size) if has_many_panes else None
        self.entered: deque[int] = deque()  # the starts of the panes that were in the last window
        self.ahead: list[int] = []  # a heap of the others'
        self.state = Panes()

    def process(self, packet: Any) -> None:
        try:  # the usual packet: its time is a number, and its key one plain field
            seconds, key = packet[self.time_field], packet[self.only_key] if self.only_key else ()
            at = round(seconds * MICROS) - self.nudge if seconds.__class__ in NUMBERS else self.time_in(packet)
            if key.__class__ not in PLAIN_KEYS:
                key = self.key_of(packet)
        except (LookupError, TypeError, ValueError, OverflowError):
            at, key = self.time_in(packet), self.key_of(packet)
        state = self.state
        if at < state.reached and self._first_end(at) <= state.reached:
            return self.too_late(packet)
        start = at - (at - self.offset) % self.pane
        if (pane := state.panes.get(start)) is None:
            state.panes[start] = {key: self.add(None, packet, at)}
            heapq.heappush(self.ahead, start)
        elif cell := pane.get(key):
            self.add(cell, packet, at)
        else:
            pane[key] = self.add(None, packet, at)

    def close(self, watermark: float) -> Iterator[dict[str, Any]]:
        state = self.state
        closed, state.reached = state.reached, max(state.reached, watermark)
        if watermark < math.inf and self._first_end(int(watermark)) - self.slide <= closed:
            return
        if len(self.entered) + len(self.ahead) != len(state.panes):  # the state has been put back
            self.entered, self.ahead = deque(), sorted(state.panes)
        entered, ahead = self.entered, self.ahead
        while state.panes:
            end = self._first_end(int(max((entered or ahead)[0], closed)))
            if end > watermark:
                return
            while ahead and ahead[0] < end:
                entered.append(heapq.heappop(ahead))
            yield from self._results(end)
            closed = end
            while entered and entered[0] < end + self.slide - self.size:
                del state.panes[entered.popleft()]

    def _first_end(self, at: int) -> int:
        """Of the earliest window that ends after `at`."""
        return at + self.slide - (at - self.offset - self.size) % self.slide

    def _results(self, end: int) -> Iterator[dict[str, Any]]:
        bounds = self.bounds(end - self.size, end, whole_days=not (self.pane % DAY or self.offset % DAY))
        for key, total in self.totals.of(end, self.entered, self.state.panes) if self.totals else self._merged():
            yield {**key_fields(self.key, key), **bounds, **self.summary.results(total)}

    def _merged(self) -> Iterator[tuple[Any, Cell]]:
        cells: dict[Any, list[Cell]] = defaultdict(list)
        for start in self.entered:
            for key, cell in self.state.panes[start].items():
                cells[key].append(cell)
        return ((key, own[0] if len(own) == 1 else self.summary.merged(own)) for key, own in cells.items())


class SlidingWindow(TumblingWindow):
    SETTINGS = SlidingOptions
