"""A column of values as an Arrow array: of the type that the column has, or else of one that changes no value."""

import sys
from contextlib import suppress
from datetime import time
from decimal import Decimal
from itertools import accumulate
from types import NoneType
from typing import Any
from uuid import UUID

import pyarrow as pa
from pyarrow import types

from broker_runtime.data.arrays import is_arrow, to_list, values_of
from broker_runtime.data.codec.tables import to_arrow
from broker_runtime.encoding.arrow_casts import conformed
from broker_runtime.encoding.arrow_types import MOST_DIGITS, NO_FIELDS, USUAL_DIGITS, decimal, kind_of, plain

_NUMBERS = "biuf"  # NumPy's kinds


def to_array(column: Any, known: Any) -> Any:
    """Arrow's own inference drops zones and times of day from mixed values, so nested ones are taken apart here."""
    if is_arrow(column):
        return _narrowed(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column, known)
    if not isinstance(column, list) and column.dtype.kind in _NUMBERS and not hasattr(column, "mask"):
        return _tensors(column, known) if column.ndim > 1 else _narrowed(_as_in_rows(column, known), known)
    values = to_list(column)
    kinds = set(map(type, values)) - {NoneType}
    if any(hasattr(kind, "dtype") for kind in kinds):
        return _tensors(values, known) if _are_tensors(values, kinds) else _mixed(values, known)
    if kinds == {dict}:
        return _dicts(values, known)
    if kinds and kinds <= {list, tuple, set, frozenset}:
        return _lists(values, to_array([item for value in values if value for item in value], _item(known)), known)
    return _narrowed(_scalars(values, kinds, known), known)


def _as_in_rows(numbers: Any, known: Any) -> Any:
    """A small batch travels as rows of Python's numbers, and the type must not depend on a batch's size."""
    array = pa.array(numbers)
    if array.type == known or numbers.dtype.kind == "b":
        return array
    if array.type == pa.uint64():
        return to_array(numbers.tolist(), known)
    return array.cast(pa.float64() if numbers.dtype.kind == "f" else pa.int64())


def _narrowed(array: Any, known: Any) -> Any:
    """In the column's type, where that is of the same kind and holds these values."""
    if array.type == known or kind_of(known) == "any" or kind_of(array.type) != kind_of(known):
        return array
    zones = {bool(getattr(each, "tz", None)) for each in (array.type, known)}
    if len(zones) == 1 and getattr(array.type, "scale", 0) <= getattr(known, "scale", 0):
        with suppress(ValueError, NotImplementedError):
            return conformed(array, known)
    return array


def _scalars(values: list[Any], kinds: set[type], known: Any) -> Any:
    if kinds == {UUID}:
        is_binary = getattr(known, "extension_name", "") == "arrow.uuid"
        array = pa.array([value and (value.bytes if is_binary else str(value)) for value in values])
        return conformed(array, known) if is_binary else array
    if kinds == {time} and any(value.tzinfo for value in filter(None, values)):
        raise ValueError("Parquet has no time of day with a zone")
    if kinds == {int} and known == pa.uint64():
        with suppress(OverflowError, ValueError):
            return pa.array(values, known)
    if _needs_decimals(values, kinds):
        return _decimals([None if value is None else Decimal(value) for value in values])
    array = _decimals(values) if kinds == {Decimal} else to_arrow(values)
    return array.cast(pa.timestamp(array.type.unit, "UTC")) if getattr(array.type, "tz", None) else array


def _needs_decimals(values: list[Any], kinds: set[type]) -> bool:
    if kinds == {int}:
        return bool(min(filter(None, values), default=0) < -(2**63) or max(filter(None, values), default=0) >= 2**63)
    return kinds == {int, Decimal}


def _decimals(values: list[Any]) -> Any:
    """At full precision, so that larger numbers do not give the column another type."""
    if not all(map(Decimal.is_finite, filter(None, values))):
        raise ValueError("a decimal in Parquet cannot be NaN or infinite")
    array = pa.array(values)
    return array.cast(decimal(USUAL_DIGITS if types.is_decimal128(array.type) else MOST_DIGITS, array.type.scale))


def _mixed(values: list[Any], known: Any) -> Any:
    """NumPy's values among Python's. An array that comes first gives its dtype, as it would in a batch of its own."""
    first = next((value for value in values if hasattr(value, "dtype") or value), None)
    if types.is_null(_item(known)) and _are_tensors([first], {type(first)}):
        known = plain(_tensors([first], pa.null()).type)
    return to_array([values_of(value) if hasattr(value, "dtype") else value for value in values], known)


def _are_tensors(values: list[Any], kinds: set[type]) -> bool:
    if kinds != {sys.modules["numpy"].ndarray}:
        return False
    layouts = {(value.dtype, value.ndim) for value in values if value is not None}
    return len(layouts) == 1 and all(dtype.kind in _NUMBERS and dtype.isnative and ndim for dtype, ndim in layouts)


def _tensors(values: Any, known: Any) -> Any:
    """They keep their dtype, and their length is part of the type for as long as all have the same."""
    present = [value for value in values if value is not None]
    if present and present[0].ndim == 1:
        items = _narrowed(pa.array(sys.modules["numpy"].concatenate(present)), _item(known))
    else:
        items = to_array([row for value in present for row in value], _item(known))
    length = len(present[0]) if present else 0
    return _lists(values, items, pa.list_(items.type, length or -1) if types.is_null(known) else known)


def _lists(values: Any, items: Any, known: Any) -> Any:
    length = getattr(known, "list_size", None)
    if length and all(value is not None and len(value) == length for value in values):
        return pa.FixedSizeListArray.from_arrays(items, length)
    return pa.ListArray.from_arrays(_offsets(values), items, mask=_nulls(values))


def _item(known: Any) -> Any:
    return usual.value_type if types.is_list(usual := plain(known)) else pa.null()


def _dicts(values: list[Any], known: Any) -> Any:
    names = list(dict.fromkeys(name for value in values if value for name in value))
    if types.is_map(known) and known != NO_FIELDS:
        return _maps(values, known.key_type, known.item_type)
    if not names:
        return pa.array([None if value is None else [] for value in values], NO_FIELDS)
    if not all(isinstance(name, str) for name in names):
        return _maps(values, pa.null(), pa.null())
    inner = {field.name: field.type for field in known} if types.is_struct(known) else {}
    columns = [[value.get(name) if value else None for value in values] for name in names]
    arrays = [to_array(column, inner.get(name, pa.null())) for name, column in zip(names, columns, strict=True)]
    return pa.StructArray.from_arrays(arrays, names, mask=_nulls(values))


def _maps(values: list[Any], known_key: Any, known_item: Any) -> Any:
    keys = [key for value in values if value for key in value]
    if None in keys:
        raise ValueError("a map in Parquet cannot have None as a key")
    items = to_array([item for value in values if value for item in value.values()], known_item)
    key_array = to_array(keys, known_key) if keys else pa.array([], known_key)
    return pa.MapArray.from_arrays(_offsets(values), key_array, items, mask=_nulls(values))


def _offsets(values: Any) -> Any:
    return pa.array(accumulate((0 if value is None else len(value) for value in values), initial=0), pa.int32())


def _nulls(values: Any) -> Any:
    return pa.array([value is None for value in values], pa.bool_())
