"""An Arrow array as Python's values, with no digit of a time lost."""

from typing import Any

import pyarrow as pa
from pyarrow import types

from broker_runtime.data.schema.nanoseconds import at_nanoseconds, lasting_nanoseconds
from broker_runtime.encoding.arrow_casts import conformed
from broker_runtime.encoding.arrow_types import plain

# Such as a date after the year 9999, text that is not UTF-8, or a map with one key twice.
NO_VALUE = (ValueError, OverflowError, KeyError, TypeError, NotImplementedError)


def to_values(array: Any) -> list[Any]:
    """Raises one of NO_VALUE where Python has none for something in it."""
    if types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if (coarse := _in_microseconds(array.type)) != array.type:
        try:
            array = conformed(array, coarse)
        except pa.ArrowInvalid:
            return [_fine_value(array.slice(row, 1), coarse) for row in range(len(array))]
    return list(array.to_pylist(maps_as_pydicts="strict") if "map<" in str(array.type) else array.to_pylist())


def value_or_text(single: Any) -> Any:
    """For a dead letter."""
    try:
        return to_values(single)[0]
    except NO_VALUE:
        return single.to_string(skip_new_lines=True)[1:-1]


def _fine_value(single: Any, coarse: Any) -> Any:
    """A value with nanoseconds in it, which pyarrow gives only through pandas."""
    if not single[0].is_valid:
        return None
    if types.is_duration(coarse):
        return lasting_nanoseconds(single[0].value)
    if types.is_timestamp(coarse):
        return at_nanoseconds(single[0].value, single.cast(coarse, safe=False)[0].as_py().tzinfo)
    if types.is_struct(coarse):
        return {field.name: to_values(part)[0] for field, part in zip(coarse, single.flatten(), strict=True)}
    if types.is_map(coarse):
        keys, items = map(to_values, single[0].values.flatten())
        if len(set(keys)) < len(keys):
            raise KeyError("a map has one key twice")
        return dict(zip(keys, items, strict=True))
    if types.is_list(coarse):
        return to_values(single.flatten())
    return single.cast(pa.string())[0].as_py() if single[0].value % 1000 else single.cast(coarse)[0].as_py()


def _in_microseconds(type_: Any) -> Any:
    if "[ns" not in str(type_):
        return type_
    type_ = plain(type_)
    if types.is_struct(type_):
        return pa.struct([field.with_type(_in_microseconds(field.type)) for field in type_])
    if types.is_map(type_):
        return pa.map_(_in_microseconds(type_.key_type), _in_microseconds(type_.item_type))
    if types.is_list(type_):
        return pa.list_(_in_microseconds(type_.value_type))
    if types.is_timestamp(type_):
        return pa.timestamp("us", type_.tz)
    return pa.duration("us") if types.is_duration(type_) else pa.time64("us")
