"""What a window computes. A partial result is made of one value, and any two can be merged, in any order.

Only `of` may raise, so a bad packet leaves no trace. None and NaN are skipped, as SQL and pandas do.
"""

import math
import statistics
from collections.abc import Callable
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple


class Function(NamedTuple):
    of: Callable[[Any, float], Any]  # from a value and its time
    merge: Callable[[Any, Any], Any]  # may change its first argument
    result: Callable[[Any], Any] = lambda partial: partial
    empty: Any = None  # the result where there was no value
    keeps_values: bool = False  # its partial result grows with them


def _number(value: Any, _: float = 0) -> Any:
    if value.__class__ in (float, int):
        return value
    if isinstance(value, int | float | Decimal):
        return +value  # True counts as 1
    raise TypeError("a number")


def _ordered(value: Any, _: float) -> Any:
    # Text is refused: one "n/a" would otherwise make all the numbers after it fail.
    if value.__class__ is float or isinstance(value, int | Decimal | date | time | timedelta):
        return value
    raise TypeError("a number or a time")


def _as_set(value: Any, _: float) -> set[Any]:
    try:
        return {tuple(value) if isinstance(value, list) else value}
    except TypeError:
        raise TypeError("a single value") from None


def _add(one: Any, other: Any) -> Any:
    try:
        return one + other
    except TypeError:
        return float(one) + float(other)  # a decimal and a float


def _before(one: Any, other: Any) -> bool:
    try:
        return bool(one < other)
    except TypeError:
        return type(one).__name__ < type(other).__name__


def _merge_spread(one: tuple[int, float, float], other: tuple[int, float, float]) -> tuple[int, float, float]:
    """Counts, means and sums of squared deviations, which lose less than sums of squares do."""
    count, step = one[0] + other[0], other[1] - one[1]
    return count, one[1] + step * other[0] / count, one[2] + other[2] + step * step * one[0] * other[0] / count


def _median(values: list[Any]) -> Any:
    return statistics.median(values if len(set(map(type, values))) == 1 else map(float, values))


def _in_time_order(timed: list[tuple[float, Any]]) -> list[Any]:
    return [value for _, value in sorted(timed, key=lambda pair: pair[0])]


FUNCTIONS = {
    "count": Function(lambda value, _: 1, int.__add__, empty=0),
    "sum": Function(_number, _add),
    "mean": Function(
        lambda value, _: (_number(value), 1),
        lambda one, other: (_add(one[0], other[0]), one[1] + other[1]),
        lambda partial: partial[0] / partial[1],
    ),
    "min": Function(_ordered, lambda one, other: other if _before(other, one) else one),
    "max": Function(_ordered, lambda one, other: other if _before(one, other) else one),
    "stddev": Function(
        lambda value, _: (1, float(_number(value)), 0.0),
        _merge_spread,
        lambda partial: math.sqrt(partial[2] / (partial[0] - 1)) if partial[0] > 1 else None,
    ),
    "median": Function(lambda value, _: [_number(value)], list.__iadd__, _median, keeps_values=True),
    "first": Function(
        lambda value, at: (at, value), lambda one, other: other if other[0] < one[0] else one, lambda pair: pair[1]
    ),
    "last": Function(
        lambda value, at: (at, value), lambda one, other: one if other[0] < one[0] else other, lambda pair: pair[1]
    ),
    "distinct": Function(_as_set, set.__ior__, len, empty=0, keeps_values=True),
    "list": Function(lambda value, at: [(at, value)], list.__iadd__, _in_time_order, empty=(), keeps_values=True),
}
