"""JSON for any packet. Decimals, times, UUIDs, bytes (as Base64), NaN and the infinities become strings."""

import math
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

import msgspec

from broker_runtime.api.plugin import Columns
from broker_runtime.data.arrays import to_list, values_of
from broker_runtime.data.schema.nanoseconds import nanoseconds_of

NOT_FINITE_IN_MSGPACK = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")


def _plain(value: Any) -> Any:
    if hasattr(value, "dtype"):
        return values_of(value) if value.ndim else values_of(value.reshape(1))[0]
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        seconds, rest = divmod(abs(nanoseconds_of(value)), 10**9)
        return f"{'-' * (nanoseconds_of(value) < 0)}PT{seconds}.{rest:09}S"
    raise TypeError(f"JSON cannot hold a value of the type {type(value).__name__}")


_json = msgspec.json.Encoder(enc_hook=_plain)
_msgpack = msgspec.msgpack.Encoder(enc_hook=_plain)


def encode(value: Any) -> bytes:
    return _keeping_nan(_json.encode, value)


def encode_lines(packets: list[Any]) -> bytes:
    return _keeping_nan(_json.encode_lines, packets)


def encode_columns(columns: Columns) -> bytes | None:
    """The columns as JSON Lines, or None where a name or a value needs the packets to be taken one by one."""
    try:
        return encode_lines(list(map(_row_class(tuple(columns)), *map(to_list, columns.values()))))
    except (TypeError, ValueError):
        return None


@lru_cache(maxsize=16)
def _row_class(names: tuple[str, ...]) -> type[msgspec.Struct]:
    renamed = {f"field{index}": name for index, name in enumerate(names)}
    return msgspec.defstruct("Row", list(renamed), rename=renamed, gc=False)


def _keeping_nan(encoder: Callable[[Any], bytes], value: Any) -> bytes:
    """msgspec writes NaN as null."""
    text = encoder(value)
    if b"null" in text and _may_hold_nan(value):
        return encoder(_spell_out(value))
    return text


def _may_hold_nan(value: Any) -> bool:
    # Searching the binary form is ten times as fast as walking the value in Python.
    try:
        return NOT_FINITE_IN_MSGPACK.search(_msgpack.encode(value)) is not None
    except OverflowError:
        return True


def _spell_out(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else "NaN" if value != value else "Infinity" if value > 0 else "-Infinity"
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {key: _spell_out(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(_spell_out, value))
    plain = msgspec.to_builtins(value, enc_hook=_plain)
    return _spell_out(plain)
