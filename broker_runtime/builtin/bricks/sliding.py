"""Each key's total over a sliding window, at a cost that does not grow with the number of its panes."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

from broker_runtime.builtin.bricks.summary import Cell, Summary


class SlidingTotals:
    """Time is cut into blocks of a window's size, so a window is the tail of one block and the head of the next.

    Blocks lie at fixed times, so floats are added in the same order however often this is made anew from the panes.
    """

    def __init__(self, summary: Summary, size: int) -> None:
        self._summary, self._size = summary, size
        self._cut: int | None = None  # where the head begins
        self._tails: dict[Any, list[tuple[int, Cell]]] = {}  # by key: from each pane up to the cut, the latest first
        self._head: dict[Any, Cell] = {}
        self._head_end = 0

    def of(self, end: int, starts: Sequence[int], panes: Mapping[int, dict[Any, Cell]]) -> Iterator[tuple[Any, Cell]]:
        """`starts` are those of the window's panes, in order. Each window ends later than the last."""
        start = end - self._size
        if (cut := start + -start % self._size) != self._cut:
            self._begin_block(cut, [at for at in starts if at < cut], panes)
        for at in reversed(list(takewhile(lambda at: at >= self._head_end, reversed(starts)))):
            for key, cell in panes[at].items():
                self._head[key] = self._summary.merged([self._head[key], cell] if key in self._head else [cell])
        self._head_end = end
        for key, tails in list(self._tails.items()):
            while tails and tails[-1][0] < start:
                tails.pop()
            if not tails:
                del self._tails[key]
            else:
                yield key, self._summary.merged([tails[-1][1], *([self._head[key]] if key in self._head else [])])
        yield from ((key, cell) for key, cell in self._head.items() if key not in self._tails)

    def _begin_block(self, cut: int, starts: list[int], panes: Mapping[int, dict[Any, Cell]]) -> None:
        self._cut, self._head, self._head_end = cut, {}, cut
        self._tails = {key: [] for at in starts for key in panes[at]}
        for at in reversed(starts):
            for key, cell in panes[at].items():
                later = [total for _, total in self._tails[key][-1:]]
                self._tails[key].append((at, self._summary.merged([cell, *later])))
