"""Sliding windows, at a cost that does not grow with the number of their panes."""

from collections.abc import Iterator
from typing import Any

from broker_runtime.builtin.bricks.options import SlidingOptions
from broker_runtime.builtin.bricks.queues import Queue
from broker_runtime.builtin.bricks.summary import Cell
from broker_runtime.builtin.bricks.windows import TumblingWindow

START, CELL = range(2)


class SlidingWindow(TumblingWindow):
    """A pane that is complete enters its key's queue, which has a timer at the end of each window.

    The older panes there each hold the total from themselves to the last older one, and the queue's note is their count
    and the total of the newer ones. So a result takes one merge. When the older run out, the newer take their place.
    Where totals hold every value, making a result costs as much as merging its panes, and so that is done.
    """

    SETTINGS = SlidingOptions

    def results_until(self, until: float) -> Iterator[dict[str, Any]]:
        timers = self.held.timers
        for (time, number), (key, start) in timers.take(until):
            panes = Queue(self.held, (key, "panes"))
            if start is not None:
                self._enter(panes, key, start, self.held.pop((key, start)), self.first_end(start))
                continue
            end = time // 2
            yield self.result(key, end, self.summary.merged(self._cells(panes, key)))
            self._leave(panes, key, before=end + self.slide - self.size)
            if panes:
                timers.add(time + 2 * self.slide, (key, None), number)

    def take_released(self, state: Any) -> None:
        for start in sorted(it for it in state.panes if self.first_end(it) <= self.reached):
            for key, cell in state.panes.pop(start).items():
                self._enter(Queue(self.held, (key, "panes")), key, start, cell, self.first_end(int(self.reached)))
        super().take_released(state)

    def _enter(self, panes: Queue, key: Any, start: int, cell: Cell, next_end: int) -> None:
        if not panes:
            self.held.timers.add(2 * next_end + 1, (key, None))
        panes.append([start, cell])
        if not self.keeps_values:
            panes.note = panes.note or [0, self.summary.merged(())]
            self.summary.merge(panes.note[1], cell)

    def _cells(self, panes: Queue, key: Any) -> Iterator[Cell]:
        if not self.keeps_values:
            older, newer = panes.note
            yield from (panes.first[CELL], newer) if older else (newer,)
        for start, cell in panes if self.keeps_values else ():
            yield from self.shed_values(key, start)
            yield cell

    def _leave(self, panes: Queue, key: Any, before: int) -> None:
        left = 0
        while panes and panes.first[START] < before:
            start, _ = panes.popleft()
            left += 1
            if self.keeps_values:
                self.shed_values(key, start).clear()
        if self.keeps_values or not panes:
            return
        panes.note[0] -= left
        if panes.note[0] < 0:
            total = self.summary.merged(())
            for pane in reversed(panes):
                pane[CELL] = total = self.summary.merged([pane[CELL], total])
            panes.note = [len(panes), self.summary.merged(())]
