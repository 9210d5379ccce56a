"""One column between plain values and Polars, with no value changed on the way. This needs neither NumPy nor Arrow."""

import sys
from contextlib import suppress
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from broker_runtime.data.arrays import is_raw, to_list, values_of
from broker_runtime.data.codec.tables import number_dtype, refuse_mixed
from broker_runtime.data.schema.nanoseconds import (
    NanoDatetime,
    NanoTimedelta,
    at_nanoseconds,
    lasting_nanoseconds,
    nanoseconds_of,
)
from broker_runtime.data.schema.records import is_instance

_DTYPES = {"bool": "Boolean", "int64": "Int64", "uint64": "UInt64", "float64": "Float64"}


def to_polars(column: Any) -> Any:
    polars = sys.modules["polars"]
    if not isinstance(column, list) and is_raw(column) and column.dtype.kind in "biuf":
        return polars.Series(column)
    values = to_list(column)
    kinds = set(map(type, values)) - {type(None)}
    if dtype := number_dtype(values, kinds):
        return polars.Series(values, dtype=getattr(polars, _DTYPES[dtype]), strict=False)
    if kinds <= {str}:
        return polars.Series(values)
    if kinds & {NanoDatetime, NanoTimedelta}:
        return _with_nanoseconds(values)
    refuse_mixed(values, kinds)
    # Polars takes a nested type from the first values, and then drops or cuts what does not fit it.
    with suppress(Exception):
        if kinds == {datetime}:  # older versions lose the zone in `from_dicts`
            series = polars.Series(values)
        else:
            series = polars.from_dicts([{"it": value} for value in values], infer_schema_length=None).to_series()
        if _same(values, series.to_list()):
            return series
    if len(values) > 1 and all(getattr(value, "ndim", 0) for value in values):
        return to_polars([values_of(value) for value in values])
    raise ValueError("Polars has no type that holds its values as they are")


def _with_nanoseconds(values: list[Any]) -> Any:
    polars, first = sys.modules["polars"], next(value for value in values if value is not None)
    if len({value.tzinfo is None if isinstance(value, datetime) else "" for value in values if value is not None}) > 1:
        raise ValueError("it mixes kinds of times")
    counts = polars.Series([None if value is None else nanoseconds_of(value) for value in values], dtype=polars.Int64)
    if not isinstance(first, datetime):
        return counts.cast(polars.Duration("ns"))
    return counts.cast(polars.Datetime("ns", getattr(first.tzinfo, "key", "UTC") if first.tzinfo else None))


def _same(given: Any, made: Any) -> bool:
    if isinstance(given, dict):
        is_record = isinstance(made, dict) and given.keys() <= made.keys()
        return is_record and all(_same(given.get(name), value) for name, value in made.items())
    if isinstance(given, list) or is_instance(given, "numpy", "ndarray"):
        return len(given) == len(made) and all(map(_same, to_list(given), made))
    is_changed = isinstance(given, NanoDatetime | NanoTimedelta) or isinstance(given, bool) != isinstance(made, bool)
    return not is_changed and (given == made or (given != given and made != made))


def from_polars(series: Any) -> Any:
    polars, dtype = sys.modules["polars"], series.dtype
    cell = series.explode() if dtype == polars.Array and dtype.size else series
    is_plain = str(cell.dtype).lower().rstrip("0123456789") in ("int", "uint", "float", "boolean")
    if is_plain and "128" not in str(dtype) and "numpy" in sys.modules and not cell.null_count():
        return series.to_numpy()
    if getattr(dtype, "time_unit", "") == "ns":
        zone = ZoneInfo(dtype.time_zone) if getattr(dtype, "time_zone", None) else None
        make = lasting_nanoseconds if dtype == polars.Duration else lambda count: at_nanoseconds(count, zone)
        return [None if count is None else make(count) for count in series.to_physical().to_list()]
    values = series.to_list()
    if ("'ns'" in str(dtype) or "Time" in str(dtype)) and not series.equals(polars.Series(values, dtype=dtype)):
        raise ValueError(f'The column "{series.name}" has nanoseconds that would be lost. Cast it to microseconds.')
    return values
