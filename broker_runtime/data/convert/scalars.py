"""The one table of scalars: the class of each kind, and how other values are read as it."""

import base64
import math
from collections.abc import Callable
from datetime import date, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

import msgspec

from broker_runtime.api.types import Type
from broker_runtime.data.convert import numbers, times
from broker_runtime.data.convert.notation import MISSING, Notation, Unreadable
from broker_runtime.data.convert.policy import Policy
from broker_runtime.data.schema.annotations import SCALARS
from broker_runtime.data.schema.fit import enum_values
from broker_runtime.system.wording import loose

Converter = Callable[[Any], Any]

CLASSES: dict[str, type] = {kind: cls for cls, kind in reversed(SCALARS.items())}


def scalar_reader(type_: Type, policy: Policy, notation: Notation) -> Converter:
    if type_.kind == "enum":
        return _enum_reader(type_, policy)
    proto = "float" if (type_.kind, type_.bits) == ("float", 32) else type_.proto
    bounds = {"proto": proto} if type_.kind in ("int", "float") else {}
    read = partial(_READERS[type_.kind], notation=notation, **bounds)
    may_be_iso = type_.kind in ("date", "time", "datetime", "duration") and not notation.date_format
    return partial(_iso_first, CLASSES[type_.kind], read) if may_be_iso else read


def _iso_first(cls: type, read: Converter, value: Any) -> Any:
    """msgspec reads ISO 8601 many times as fast, but would round nanoseconds."""
    try:
        is_safe = type(value) is str and not times.NANOSECONDS.search(value)
        return msgspec.convert(value, cls) if is_safe else read(value)
    except (msgspec.ValidationError, UnicodeError):
        return read(value)


def at_once(values: list[Any], classes: set[type], type_: Type) -> list[Any] | None:
    """All the values as the type, where their classes and extremes settle that; otherwise None."""
    if type_.kind == "any":
        return None if type(MISSING) in classes else values
    if type_.nullable:
        classes = classes - {type(None)}
    if type_.kind == "float" and classes <= {int, float} and int in classes:
        return msgspec.convert(values, list[float | None]) if is_exact(values) else None
    if not classes <= {CLASSES.get(type_.kind)} or (type_.proto == "float" and not is_exact(values)):
        return None
    return values if is_within(values, type_.proto) else None


def is_exact(values: list[Any]) -> bool:
    """Whether all are small enough for a float to hold any whole number among them."""
    try:
        return math.hypot(*values) < numbers.EXACT_IN_FLOAT
    except TypeError:
        return is_exact([value for value in values if value is not None])
    except OverflowError:
        return False


def is_within(values: list[Any], proto: str) -> bool:
    if proto not in numbers.INT_BOUNDS:
        return True
    low, high = numbers.INT_BOUNDS[proto]
    return low <= min(filter(None, values), default=0) and max(filter(None, values), default=0) <= high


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


_READERS: dict[str, Callable[..., Any]] = {
    "bool": numbers.read_bool, "int": numbers.read_int, "float": numbers.read_float, "decimal": numbers.read_decimal,
    "str": _read_str, "bytes": _read_bytes, "uuid": _read_uuid,
    "date": times.read_date, "time": times.read_time, "datetime": times.read_datetime, "duration": times.read_duration,
}  # fmt: skip


def _enum_reader(type_: Type, policy: Policy) -> Converter:
    exact = enum_values(type_)
    words = dict(type_.choices) | {str(value): value for _, value in type_.choices} if policy.names_members else {}
    listed = ", ".join(value if isinstance(value, str) else name for name, value in type_.choices)

    def read(value: Any) -> Any:
        if type(value) in (str, int) and value in exact:
            return exact[value]
        if len(meant := _members_meant(str(value), words)) != 1:
            raise Unreadable(value, f"is not one of {listed}.")
        return meant.pop()

    return read


def _members_meant(word: str, words: dict[str, str | int]) -> set[str | int]:
    for spelling in (word, word.strip()):
        if spelling in words:
            return {words[spelling]}
    return {member for name, member in words.items() if not _has_digits(name) and loose(name) == loose(word[:200])}


def _has_digits(name: str) -> bool:
    """In "-1" or "1.5", the signs that names may differ by do matter."""
    return name.lstrip("-")[:1].isdigit()
