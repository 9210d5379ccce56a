"""Reads one value as a type."""

import base64
import csv
from collections.abc import Callable
from datetime import date, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

import msgspec

from broker_runtime.api.types import ANY, Type
from broker_runtime.data.convert import numbers, times
from broker_runtime.data.convert.notation import MISSING, NULL_WORDS, Notation, Unreadable, loose

Reader = Callable[[Any], Any]

_JSON = msgspec.json.Decoder(float_hook=numbers.float_unless_lossy)


def field_reader(type_: Type, notation: Notation, required: bool = True) -> Reader:
    """From a source's value to a plain value of `type_`, or MISSING where a default applies. It raises Unreadable."""
    read = _reader(type_, notation)
    keeps_text = type_.kind in ("str", "bytes", "any")
    null_words = NULL_WORDS - {word for choice in type_.choices for word in choice}
    if keeps_text:
        null_words = frozenset([""] if notation.all_text and type_.nullable and type_.kind != "any" else [])

    def read_field(value: Any) -> Any:
        is_text = isinstance(value, str)
        if not (
            value is None or value is MISSING or (is_text and (value if keeps_text else value.strip()) in null_words)
        ):
            return read(value)
        if value is MISSING and not required:
            return MISSING
        if type_.nullable or (type_.kind == "any" and value is None):
            return None
        if not required:
            return MISSING
        if is_text and type_.kind == "list" and not value.strip():
            return []
        found = "is missing" if value is MISSING else "is null" if value is None else "is empty"
        found = f'is "{value}"' if is_text and value.strip() else found
        raise Unreadable(MISSING, f'The value {found}. To allow that, declare the field with "| None" or a default.')

    return read_field


def _reader(type_: Type, notation: Notation) -> Reader:
    match type_.kind:
        case "any":
            return partial(numbers.read_untyped, notation=notation) if notation.holds != "str" else lambda value: value
        case "int":
            return partial(numbers.read_int, notation=notation, proto=type_.proto)
        case "float":
            return partial(numbers.read_float, notation=notation, proto=type_.proto)
        case "enum":
            return _enum_reader(type_)
        case "list" | "array" | "map" | "record":
            inner = Notation(date_format=notation.date_format, day_first=notation.day_first)
            return {"map": _map_reader, "record": _record_reader}.get(type_.kind, _list_reader)(type_, inner)
    return partial(_SCALARS[type_.kind], notation=notation)


def _read_str(value: Any, notation: Notation) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        try:
            return str(value, "utf-8")
        except UnicodeDecodeError:
            raise Unreadable(value, "is not UTF-8 text. Declare the field as bytes.") from None
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return format(value, "f") if abs(value.adjusted()) < 100 else str(value)
    if isinstance(value, timedelta):
        return str(msgspec.to_builtins(value))
    return msgspec.json.encode(value, enc_hook=str).decode() if isinstance(value, bool | list | dict) else str(value)


def _read_bytes(value: Any, notation: Notation) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    try:
        return base64.b64decode(value, validate=True)
    except (ValueError, TypeError):
        raise Unreadable(value, "is not base64, which is how text holds bytes. Declare the field as str.") from None


def _read_uuid(value: Any, notation: Notation) -> UUID:
    try:
        return UUID(bytes=value) if isinstance(value, bytes) else UUID(str(value).strip())
    except ValueError:
        raise Unreadable(value, "is not a UUID.") from None


_SCALARS: dict[str, Callable[..., Any]] = {
    "bool": numbers.read_bool,
    "decimal": numbers.read_decimal,
    "str": _read_str,
    "bytes": _read_bytes,
    "uuid": _read_uuid,
    "date": times.read_date,
    "time": times.read_time,
    "datetime": times.read_datetime,
    "duration": times.read_duration,
}


def _enum_reader(type_: Type) -> Reader:
    exact = dict(type_.choices) | {str(value): value for _, value in type_.choices}
    listed = ", ".join(value if isinstance(value, str) else name for name, value in type_.choices)

    def read(value: Any) -> Any:
        word = str(value)
        if word in exact:
            return exact[word]
        near = {choice for name, choice in exact.items() if not _has_digits(name) and loose(name) == loose(word[:200])}
        near = {exact[word.strip()]} if word.strip() in exact else near
        if len(near) != 1:
            raise Unreadable(value, f"is not one of {listed}.")
        return near.pop()

    return read


def _has_digits(name: str) -> bool:
    """In "-1" or "1.5", the signs that names may differ by do matter."""
    return name.lstrip("-")[:1].isdigit()


def _decoded(value: Any) -> Any:
    """A cell of text may hold JSON."""
    try:
        return _JSON.decode(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _list_reader(type_: Type, notation: Notation) -> Reader:
    item = type_.item or (Type("float") if type_.kind == "array" else ANY)
    read_item = field_reader(item, notation)

    def read(value: Any) -> list[Any]:
        if isinstance(value, str):
            value = _items_in(value.strip(), item)
        if not isinstance(value, list | tuple):
            value = [value]
        nests = type_.kind == "array"
        return [read(each) if nests and isinstance(each, list) else read_item(each) for each in value]

    return read


def _items_in(text: str, item: Type) -> Any:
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


def _object_in(value: Any) -> dict[Any, Any]:
    if not isinstance(decoded := _decoded(value), dict):
        raise Unreadable(value, "is not an object with named values.")
    return decoded


def _map_reader(type_: Type, notation: Notation) -> Reader:
    read_key, read_item = field_reader(type_.key or ANY, notation), field_reader(type_.item or ANY, notation)

    def read(value: Any) -> dict[Any, Any]:
        given = _object_in(value)
        result = {read_key(key): read_item(item) for key, item in given.items()}
        if len(result) < len(given):
            raise Unreadable(value, "has two keys that mean the same.")
        return result

    return read


def _record_reader(type_: Type, notation: Notation) -> Reader:
    readers = {field.name: field_reader(field.type, notation, field.required) for field in type_.fields}

    def read(value: Any) -> dict[str, Any]:
        given, record = _object_in(value), {}
        for name, read_field in readers.items():
            try:
                item = read_field(member(given, name))
            except Unreadable as error:
                raise type(error)(MISSING, f"In {name}: {error}") from None
            if item is not MISSING:
                record[name] = item
        return record

    return read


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
