"""One column between plain values and NumPy, pandas or Arrow, with no value changed on the way."""

import sys
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

from broker_runtime.data.arrays import is_raw, to_list
from broker_runtime.data.schema.nanoseconds import NanoDatetime, NanoTimedelta, nanoseconds_of

_NONE = type(None)
_EXACT_IN_FLOAT = 2**53


def to_numpy(column: Any) -> Any:
    """The narrowest array that holds every value as it is; an array of objects where there is no other."""
    import numpy

    if not isinstance(column, list):
        return column
    kinds = set(map(type, column))
    dtype = None if _NONE in kinds else number_dtype(column, kinds)
    if dtype:
        return numpy.array(column, dtype)
    if kinds == {numpy.ndarray} and len({(array.dtype, array.shape) for array in column}) == 1:
        return numpy.stack(column)
    times = _times(column, kinds - {_NONE})
    return numpy.fromiter(column, object, len(column)) if times is None else times


def to_pandas(column: Any) -> Any:
    """A column with None in it gets a nullable dtype."""
    import numpy
    import pandas

    if not isinstance(column, list) and column.ndim == 1 and column.dtype.str[1:] not in ("O", "M8[D]"):
        return column
    values = to_list(column)
    kinds = set(map(type, values))
    present = kinds - {_NONE}
    if dtype := number_dtype(values, present):
        if _NONE not in kinds:
            return numpy.array(values, dtype)
        masked = {"bool": "BooleanArray", "float64": "FloatingArray"}.get(dtype, "IntegerArray")
        filled = numpy.array([0 if value is None else value for value in values], dtype)
        return getattr(pandas.arrays, masked)(filled, numpy.array([value is None for value in values]))
    if present == {str}:
        return pandas.Series(values)
    if present and present <= {datetime, NanoDatetime, timedelta, NanoTimedelta}:
        with suppress(ValueError, OverflowError):
            return pandas.Series(list(map(to_pandas_time, values)))
    return pandas.Series(numpy.fromiter(values, object, len(values)), dtype=object)


def to_arrow(column: Any) -> Any:
    import pyarrow

    if not isinstance(column, list) and column.ndim == 1 and is_raw(column):
        return pyarrow.array(column)
    values = column if isinstance(column, list) else column.tolist()
    kinds = set(map(type, values)) - {_NONE}
    if kinds & {NanoDatetime, NanoTimedelta}:
        return _arrow_nanoseconds(values)
    refuse_mixed(values, kinds)
    return pyarrow.array(values, pyarrow.uint64() if number_dtype(values, kinds) == "uint64" else None)


def _arrow_nanoseconds(values: list[Any]) -> Any:
    pyarrow = sys.modules["pyarrow"]
    first = next(value for value in values if value is not None)
    unit = pyarrow.timestamp("ns", first.tzinfo) if isinstance(first, datetime) else pyarrow.duration("ns")
    return pyarrow.array([None if value is None else nanoseconds_of(value) for value in values], unit)


def refuse_mixed(values: list[Any], kinds: set[type]) -> None:
    if len(kinds) > 1 and kinds != {int, float}:  # Arrow would make dates of datetimes, and bytes of text
        raise ValueError(f"it mixes {' and '.join(sorted(kind.__name__ for kind in kinds))}")
    if kinds == {datetime} and len({value.tzinfo is None for value in values if value}) > 1:
        raise ValueError("it mixes times with and without a zone")


def from_pandas(series: Any) -> Any:
    numpy = sys.modules["numpy"]
    if isinstance(series.dtype, numpy.dtype):
        if series.dtype.kind != "O":
            return series.to_numpy()
    elif hasattr(series.dtype, "pyarrow_dtype"):
        return from_arrow(sys.modules["pyarrow"].array(series))
    elif series.dtype.kind in "biuf" and hasattr(series.dtype, "numpy_dtype") and not series.hasnans:
        return series.to_numpy(series.dtype.numpy_dtype)
    values = series.astype(object).tolist()
    for row in numpy.flatnonzero(series.isna().to_numpy()).tolist():
        values[row] = None
    return values


def from_arrow(array: Any) -> Any:
    types = sys.modules["pyarrow"].types
    kind = array.type
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
    is_time = types.is_duration(kind) or (types.is_timestamp(kind) and kind.tz is None)
    if "numpy" in sys.modules and (is_time or (is_number and not array.null_count)):
        return array.to_numpy(zero_copy_only=False)
    values = array.to_pylist()
    return [None if pairs is None else dict(pairs) for pairs in values] if types.is_map(kind) else values


def to_pandas_time(value: Any) -> Any:
    pandas = sys.modules["pandas"]
    if isinstance(value, NanoDatetime):
        return pandas.Timestamp(nanoseconds_of(value), tz=value.tzinfo)
    return pandas.Timedelta(nanoseconds_of(value)) if isinstance(value, NanoTimedelta) else value


def cast(array: Any, dtype: Any) -> Any:
    """The array with the dtype that an annotation names. Floats may narrow, and None becomes NaN among them."""
    numpy = sys.modules["numpy"]
    if dtype is None or array.dtype.type is dtype:
        return array
    try:
        with numpy.errstate(invalid="ignore", over="raise"):
            converted = array.astype(dtype)
    except FloatingPointError:
        raise ValueError(f"A value is too large for {numpy.dtype(dtype)}") from None
    if converted.dtype == numpy.float64 and _has_rounded_integers(array, converted):
        raise ValueError("An integer would be rounded as a float64")
    if converted.dtype.kind in "biu" and not numpy.array_equal(converted, array):
        raise ValueError(f"Expected {converted.dtype} values, got others")
    return converted


def _has_rounded_integers(array: Any, floats: Any) -> bool:
    if array.dtype.kind not in "iuO":
        return False
    large = abs(floats) >= _EXACT_IN_FLOAT
    pairs = zip(array[large].tolist(), floats[large].tolist(), strict=True)
    return any(type(given) is int and given != made for given, made in pairs)


def number_dtype(values: list[Any], kinds: set[type]) -> str | None:
    if kinds == {float}:
        return "float64"
    if kinds == {bool}:
        return "bool"
    if kinds == {int}:
        least, most = min(filter(None, values), default=0), max(filter(None, values), default=0)
        return "int64" if least >= -(2**63) and most < 2**63 else "uint64" if least >= 0 and most < 2**64 else None
    if kinds == {int, float} and all(abs(value) <= _EXACT_IN_FLOAT for value in values if type(value) is int):
        return "float64"
    return None


def _times(values: list[Any], kinds: set[type]) -> Any:
    numpy = sys.modules["numpy"]
    if kinds == {date}:
        return numpy.array(values, "datetime64[D]")
    if kinds and kinds <= {timedelta, NanoTimedelta}:
        name = "timedelta64"
    elif kinds and kinds <= {datetime, NanoDatetime} and not any(value and value.tzinfo for value in values):
        name = "datetime64"
    else:
        return None
    unit, size = ("ns", 1) if kinds & {NanoDatetime, NanoTimedelta} else ("us", 1000)
    counts = [-(2**63) if value is None else nanoseconds_of(value) // size for value in values]
    with suppress(OverflowError):
        return numpy.array(counts, "int64").view(f"{name}[{unit}]")
    return None
