"""Finds lists and objects in a cell, which may hold them as text."""

import csv
from typing import Any

import msgspec

from broker_runtime.api.types import Type
from broker_runtime.data.convert.notation import MISSING, Unreadable
from broker_runtime.data.convert.numbers import float_unless_lossy
from broker_runtime.system.wording import loose

_JSON = msgspec.json.Decoder(float_hook=float_unless_lossy)


def _decoded(value: Any) -> Any:
    """A cell of text may hold JSON."""
    try:
        return _JSON.decode(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def items_in(value: Any, item: Type) -> list[Any]:
    if isinstance(value, str):
        return _items_in_text(value.strip(), item)
    return list(value) if isinstance(value, list | tuple) else [value]


def _items_in_text(text: str, item: Type) -> list[Any]:
    """A JSON array, or a comma list in [], {} or (), or a single item."""
    if text[:1] + text[-1:] not in ("[]", "{}", "()") or (text[0] == "{" and item.kind in ("record", "map")):
        if "," in text and item.kind in ("int", "float", "decimal"):
            raise Unreadable(text, "may be one number or several. Write a list in brackets, as [1, 2].")
        return [text]
    if item.kind != "decimal" and isinstance(decoded := _decoded(text), list):
        return decoded
    quote = "'" if text[1:].lstrip().startswith("'") else '"'
    try:
        cells = next(csv.reader([text[1:-1].strip()], skipinitialspace=True, quotechar=quote, strict=True))
    except csv.Error:
        raise Unreadable(text, "is not a list.") from None
    return [cell.strip() for cell in cells]


def object_in(value: Any) -> dict[Any, Any]:
    if not isinstance(decoded := _decoded(value), dict):
        raise Unreadable(value, "is not an object with named values.")
    return decoded


def member(value: Any, name: str) -> Any:
    """What an object holds under `name`, however loosely spelled, or a list at that position, counted from 1."""
    value = _decoded(value)
    if isinstance(value, list) and name.isdecimal():
        return value[int(name) - 1] if 0 < int(name) <= len(value) else MISSING
    if not isinstance(value, dict):
        return None if value is None else MISSING
    if name in value:
        return value[name]
    near = [key for key in value if loose(str(key)) == loose(name)]
    if len(near) > 1:
        raise Unreadable(MISSING, f'Both "{near[0]}" and "{near[1]}" could be "{name}".')
    return value[near[0]] if near else MISSING
