"""Finds the values that msgspec would change without a word, so that the converter judges them instead.

It makes a float of any integer, knows no 32-bit float, and rounds the nanoseconds of a time that comes as text.
The tests here take a whole column at once, of plain values or of what was decoded, and err towards "may".
"""

import math
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from datetime import datetime, time, timedelta
from functools import lru_cache, partial
from itertools import chain, starmap
from operator import attrgetter
from typing import Any, get_args, get_origin

from broker_runtime.api.types import Type
from broker_runtime.data.convert.numbers import EXACT_IN_FLOAT
from broker_runtime.data.convert.times import NANOSECONDS
from broker_runtime.data.schema.annotations import untyped_parts
from broker_runtime.data.schema.models import fields_of, is_model
from broker_runtime.data.schema.records import alternatives, attributes_of, is_message, members_of
from broker_runtime.data.schema.trail import MOST_FIELDS

MayRound = Callable[[list[Any]], bool]

TIMES = ("datetime", "time", "duration")
NANOSECONDS_IN_FRAME = re.compile(NANOSECONDS.pattern.encode())


def rounding_test(type_: Type | None, annotation: Any = Any) -> MayRound | None:
    """None for a type that holds nothing which could be rounded. The annotation may say more than its type."""
    test = _test(type_, looks_into_any=_hides(annotation, (float, datetime, time, timedelta)))
    if test is None:
        return None

    def may_round(values: list[Any]) -> bool:
        try:
            return test(values)
        except (TypeError, AttributeError, KeyError, ValueError, ArithmeticError):  # not of the type's shape
            return True

    return may_round


def has_times(type_: Type | None, annotation: Any = Any) -> bool:
    parts = (type_.key, type_.item, *(field.type for field in type_.fields)) if type_ else ()
    is_declared = bool(type_ and type_.kind in TIMES) or any(map(has_times, parts))
    return is_declared or _hides(annotation, (datetime, time, timedelta))


def is_delicate(values: Sequence[Any], numbers: tuple[type, ...] = (int,)) -> bool:
    """Whether there is a large number or a time with nanoseconds anywhere in them. This goes down level by level."""
    while values:
        inner: list[Any] = []
        classes = set(map(type, values))
        for cls in classes:
            alike = list(values) if len(classes) == 1 else [value for value in values if type(value) is cls]
            if (cls in numbers and _has_large_number(alike)) or (cls is str and _has_fine_text(alike)):
                return True
            if (attributes := attributes_of(cls)) is not None:
                inner += [getattr(record, name, None) for record in alike for name in attributes.values()]
            elif issubclass(cls, Mapping):
                inner += _joined(alike) + _values(alike)
            elif issubclass(cls, list | tuple | Set | deque):
                inner += _joined(alike)
        values = inner
    return False


def _hides(annotation: Any, classes: tuple[type, ...]) -> bool:
    """Whether one of the classes lies where the annotation's Type says just "any"."""
    pending = [] if annotation is Any else untyped_parts(annotation)
    seen: list[Any] = []
    while pending:
        for part in (it for it in alternatives(pending.pop()) if it not in seen and len(seen) < MOST_FIELDS):
            seen.append(part)
            cls = get_origin(part) or part
            if isinstance(cls, type) and (issubclass(cls, classes) or is_message(cls)):
                return True
            fields = fields_of(cls).values() if is_model(cls) else members_of(part) or ()
            pending += [*get_args(part), *(field.annotation for field in fields)]
    return len(seen) >= MOST_FIELDS


def _test(type_: Type | None, looks_into_any: bool) -> MayRound | None:
    if type_ is None:
        return None
    if type_.kind == "any":
        return partial(is_delicate, numbers=(int, float)) if looks_into_any else None
    if type_.kind == "float":
        return _has_large_number
    if type_.kind in TIMES:
        return _has_fine_text
    if type_.kind == "record":
        tests = {field.name: test for field in type_.fields if (test := _test(field.type, looks_into_any))}
        floats = tuple(field.name for field in type_.fields if field.type.kind == "float" and not field.type.nullable)
        return partial(_in_fields, tests, floats) if tests else None
    item, key = _test(type_.item, looks_into_any), _test(type_.key, looks_into_any)
    if type_.kind == "list" and item is _has_large_number:
        return _has_large_item
    if type_.kind == "list" and item:
        return lambda lists: item(_joined(lists))
    if type_.kind == "map" and (item or key):
        return lambda maps: bool((key and key(_joined(maps))) or (item and item(_values(maps))))
    return None


def _in_fields(tests: dict[str, MayRound], floats: tuple[str, ...], records: list[Any]) -> bool:
    passed: tuple[str, ...] = ()
    with suppress(TypeError, AttributeError, LookupError, ArithmeticError):
        cls: type = type(records[0])
        passed = floats if floats and _smallness_test(cls, floats)(records) else ()
    return any(test(_column(records, name)) for name, test in tests.items() if name not in passed)


@lru_cache(maxsize=256)
def _smallness_test(cls: type, names: tuple[str, ...]) -> Callable[[list[Any]], bool]:
    """One loop with the fields written out takes half the time of a pass over each."""
    attributes, limit = attributes_of(cls), float(EXACT_IN_FLOAT)
    fields = [f"record[{name!r}]" if attributes is None else f"record.{attributes[name]}" for name in names]
    is_large = " or ".join(f"{field} >= {limit} or {field} <= {-limit}" for field in fields)
    return eval(f"lambda records: not [1 for record in records if {is_large}]")  # type: ignore[no-any-return]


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
    attributes = attributes_of(type(first))
    attribute = name if attributes is None else attributes[name]  # a record does not keep an InitVar
    try:
        return list(map(attrgetter(attribute), records))
    except AttributeError:
        return [getattr(record, attribute) for record in records if record is not None]


def _joined(collections: list[Any]) -> list[Any]:
    return list(chain.from_iterable(each for each in collections if each is not None))


def _values(maps: list[Any]) -> list[Any]:
    return _joined([each.values() for each in maps if each is not None])
