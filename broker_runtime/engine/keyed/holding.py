"""Finds the values that the brick could still change without asking for their keys."""

import gc
import sys
from collections import Counter
from itertools import compress, islice
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from broker_runtime.engine.state.kinds import SCALARS, by_class, is_value

MOST_SHARERS = 8  # a part of more values, such as a configuration, would keep them all in memory
SEARCHED_AT_ONCE = 256


@by_class
def can_change(kind: type) -> bool:
    """A tuple may hold what can."""
    return not (is_value(kind) or issubclass(kind, type | ModuleType | FunctionType | BuiltinFunctionType))


def still_held(entries: dict[Any, Any]) -> dict[Any, Any]:
    """The entries whose value, or a part of it, something else refers to."""
    if SCALARS.issuperset(map(type, entries.values())) or not (held := _held_parts(entries)):
        return {}
    found, rest = dict[Any, Any](), iter(entries.items())
    while some := dict(islice(rest, SEARCHED_AT_ONCE)):
        if not held.isdisjoint(_parts(list(some.values()))[0]):
            found |= {key: value for key, value in some.items() if _reaches(value, held)}
    return found


def wholly_held(entries: dict[Any, Any]) -> dict[Any, Any]:
    """The entries whose value something else refers to. Far cheaper, for a brick that holds no part alone."""
    [unheld] = map(sys.getrefcount, {0: object()}.values())
    return {key: entries[key] for key in compress(entries, map(unheld.__lt__, map(sys.getrefcount, entries.values())))}


def _held_parts(entries: dict[Any, Any]) -> set[int]:
    parts, references = _parts(list(entries.values()))
    parts[0] = []  # nothing else refers to this one, which shows what counting itself adds
    *counts, unheld = map(sys.getrefcount, parts.values())
    suspects = compress(zip(parts, counts, strict=False), map((unheld + 1).__lt__, counts))
    return {part for part, count in suspects if references[part] < min(count - unheld, MOST_SHARERS + 1)}


def _reaches(value: Any, held: set[int]) -> bool:
    return can_change(type(value)) and (id(value) in held or not held.isdisjoint(_parts([value])[0]))


def _parts(level: list[Any]) -> tuple[dict[int, Any], Counter[int]]:
    """By id, all that can change within these, and how often each was come upon."""
    parts, references = dict[int, Any](), Counter[int]()
    while level := list(compress(level, map(can_change, map(type, level)))):
        references.update(map(id, level))
        new = {id(part): part for part in level if id(part) not in parts}
        parts |= new
        level = gc.get_referents(*new.values())
    return parts, references
