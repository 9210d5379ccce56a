"""NumPy arrays as raw buffers. A receiver without NumPy reads them as lists."""

import functools
import math
import struct
import sys
from datetime import date, timedelta
from importlib.util import find_spec
from typing import Any

from broker_runtime.data.schema.nanoseconds import at_nanoseconds, lasting_nanoseconds

_FORMATS = {
    "b1": "?", "i1": "b", "u1": "B", "i2": "h", "u2": "H", "i4": "i", "u4": "I", "i8": "q", "u8": "Q",
    "f2": "e", "f4": "f", "f8": "d", "c8": "f", "c16": "d", "M8": "q", "m8": "q",
}  # fmt: skip
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_NANOSECONDS |= {"D": 24 * _NANOSECONDS["h"], "W": 7 * 24 * _NANOSECONDS["h"]}
_NOT_A_TIME = -(2**63)


def is_arrow(column: Any) -> bool:
    return hasattr(column, "to_pylist")


def is_raw(array: Any) -> bool:
    """Whether the array's buffer says all that there is to it."""
    return not is_arrow(array) and array.dtype.str[1:].partition("[")[0] in _FORMATS and not hasattr(array, "mask")


def buffer_of(array: Any) -> memoryview:
    return memoryview(sys.modules["numpy"].ascontiguousarray(array).reshape(-1).view("u1"))


def from_buffer(dtype: str, shape: list[int], buffer: memoryview) -> Any:
    """An array that owns its memory."""
    if not has_numpy():
        return _nest(_unpack(dtype, math.prod(shape), buffer), shape)
    return view_of(dtype, shape, buffer).copy()


def view_of(dtype: str, shape: list[int], buffer: memoryview) -> Any:
    import numpy

    return numpy.frombuffer(buffer, dtype).reshape(shape)


def to_list(column: Any) -> list[Any]:
    """A column's values as Python scalars; the rows of a deeper array stay arrays."""
    if isinstance(column, list):
        return column
    if is_arrow(column):
        return column.to_pylist()  # type: ignore[no-any-return]
    if column.ndim > 1:
        return [row.copy() for row in column]
    return values_of(column)  # type: ignore[no-any-return]


def values_of(array: Any) -> Any:
    """Like `tolist`, which would turn times in nanoseconds into integers."""
    if array.dtype.kind in "Mm" and not array.dtype.str.endswith(("[us]", "[ms]", "[s]", "[D]", "[M]", "[Y]")):
        return _nest(_unpack(array.dtype.str, array.size, buffer_of(array)), list(array.shape))
    return array.tolist()


@functools.cache
def has_numpy() -> bool:
    return find_spec("numpy") is not None


def _unpack(dtype: str, count: int, buffer: memoryview) -> list[Any]:
    code, _, unit = dtype[1:].rstrip("]").partition("[")
    order = ">" if dtype[0] == ">" else "<"
    values = struct.unpack(f"{order}{count * 2 if code[0] == 'c' else count}{_FORMATS[code]}", buffer)
    if code[0] == "c":
        return list(map(complex, values[::2], values[1::2]))
    if code[0] in "Mm":
        return [None if value == _NOT_A_TIME else _time(code[0], unit, value) for value in values]
    return list(values)


def _time(kind: str, unit: str, count: int) -> date | timedelta:
    if kind == "M" and unit in ("Y", "M"):
        years, months = divmod(count * 12 if unit == "Y" else count, 12)
        return date(1970 + years, 1 + months, 1)
    if unit not in _NANOSECONDS:
        raise ValueError(f'a time in the unit "{unit}" has no Python value')
    if kind == "m":
        return lasting_nanoseconds(count * _NANOSECONDS[unit])
    moment = at_nanoseconds(count * _NANOSECONDS[unit])
    return moment.date() if unit in ("D", "W") else moment


def _nest(values: list[Any], shape: list[int]) -> Any:
    if len(shape) <= 1:
        return values if shape else values[0]
    size = math.prod(shape[1:])
    return [_nest(values[row * size : (row + 1) * size], shape[1:]) for row in range(shape[0])]
