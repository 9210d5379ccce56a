"""Finds the values that msgspec would change without a word, so that the converter judges them instead.

It makes a float of any integer, knows no 32-bit float, and rounds the nanoseconds of a time that comes as text.
The tests here take a whole column at once, of plain values or of what was decoded, and err towards "may".
"""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, starmap
from operator import attrgetter
from typing import Any

from broker_runtime.api.types import Type
from broker_runtime.data.convert.numbers import EXACT_IN_FLOAT
from broker_runtime.data.convert.times import NANOSECONDS
from broker_runtime.data.schema.records import attributes_of

MayRound = Callable[[list[Any]], bool]

TIMES = ("datetime", "time", "duration")
NANOSECONDS_IN_FRAME = re.compile(NANOSECONDS.pattern.encode())


def rounding_test(type_: Type | None) -> MayRound | None:
    """None for a type that holds nothing which could be rounded."""
    test = _test(type_)
    if test is None:
        return None

    def may_round(values: list[Any]) -> bool:
        try:
            return test(values)
        except (TypeError, AttributeError, ValueError, ArithmeticError):  # not of the type's shape
            return True

    return may_round


def has_times(type_: Type | None) -> bool:
    parts = (type_.key, type_.item, *(field.type for field in type_.fields)) if type_ else ()
    return bool(type_ and type_.kind in TIMES) or any(map(has_times, parts))


def _test(type_: Type | None) -> MayRound | None:
    if type_ is None:
        return None
    if type_.kind == "float":
        return _has_large_number
    if type_.kind in TIMES:
        return _has_fine_text
    if type_.kind == "record":
        tests = [(field.name, test) for field in type_.fields if (test := _test(field.type))]
        return (lambda records: any(test(_column(records, name)) for name, test in tests)) if tests else None
    item, key = _test(type_.item), _test(type_.key)
    if type_.kind == "list" and item is _has_large_number:
        return _has_large_item
    if type_.kind == "list" and item:
        return lambda lists: item(_joined(lists))
    if type_.kind == "map" and (item or key):
        return lambda maps: bool((key and key(_joined(maps))) or (item and item(_values(maps))))
    return None


def _has_large_number(values: list[Any]) -> bool:
    with suppress(TypeError, OverflowError):
        if math.hypot(*values) < EXACT_IN_FLOAT:
            return False
    return any(EXACT_IN_FLOAT <= abs(value) < math.inf for value in filter(None, values))


def _has_large_item(lists: list[Any]) -> bool:
    """An embedding has hundreds of floats, so they are not copied into one list unless that is needed."""
    with suppress(TypeError, OverflowError):
        if sum(starmap(math.hypot, lists)) < EXACT_IN_FLOAT:
            return False
    return _has_large_number(_joined(lists))


def _has_fine_text(values: list[Any]) -> bool:
    return str in set(map(type, values)) and any(type(it) is str and NANOSECONDS.search(it) for it in values)


def _column(records: list[Any], name: str) -> list[Any]:
    first = next((record for record in records if record is not None), None)
    if type(first) is dict:
        return [record.get(name) for record in records if record is not None]
    attribute = (attributes_of(type(first)) or {}).get(name, name)
    try:
        return list(map(attrgetter(attribute), records))
    except AttributeError:
        return [getattr(record, attribute) for record in records if record is not None]


def _joined(collections: list[Any]) -> list[Any]:
    return list(chain.from_iterable(each for each in collections if each is not None))


def _values(maps: list[Any]) -> list[Any]:
    return _joined([each.values() for each in maps if each is not None])
