"""Packets as Arrow tables, whose schema widens as packets show more, but never so that a value changes."""

from datetime import UTC, time
from decimal import Decimal
from itertools import accumulate
from types import NoneType
from typing import Any
from uuid import UUID

import pyarrow as pa

from broker_runtime.api.types import ANY, Type
from broker_runtime.data.arrays import to_list, values_of
from broker_runtime.data.codec.tables import to_arrow

SCALARS = {
    "bool": pa.bool_(), "int": pa.int64(), "float": pa.float64(), "str": pa.string(), "bytes": pa.binary(),
    "date": pa.date32(), "time": pa.time64("us"), "duration": pa.duration("us"), "uuid": pa.string(),
}  # fmt: skip


def declared_type(type_: Type) -> Any:
    """Null stands for what only the values can tell, such as a decimal's scale or whether a time has a zone."""
    if type_.kind == "record" and type_.fields:
        return pa.struct([(field.name, declared_type(field.type)) for field in type_.fields])
    if type_.kind == "list":
        return pa.list_(declared_type(type_.item or ANY))
    if type_.kind == "map" and type_.key and type_.key.kind in SCALARS:
        return pa.map_(declared_type(type_.key), declared_type(type_.item or ANY))
    return pa.uint64() if type_.proto in ("uint64", "fixed64") else SCALARS.get(type_.kind, pa.null())


def to_array(column: Any, known: Any) -> Any:
    """Arrow's own inference drops zones and times of day from mixed values, so nested ones are taken apart here."""
    if not isinstance(column, list) and column.ndim == 1 and column.dtype.kind in "biufMm":
        return to_arrow(column)
    values = to_list(column)
    kinds = set(map(type, values)) - {NoneType}
    if any(hasattr(kind, "dtype") for kind in kinds):
        return to_array(_without_numpy(values), known)
    if kinds == {dict}:
        return _maps(values, known) if pa.types.is_map(known) else _structs(values, known)
    if kinds and kinds <= {list, tuple, set, frozenset}:
        return _lists(values, known)
    return _scalars(values, kinds)


def wider(old: Any, new: Any) -> Any:
    """The type that holds both. Raises ValueError where there is none."""
    types = pa.types
    if old == new or types.is_null(new):
        return old
    if types.is_null(old):
        return new
    if types.is_struct(old) and types.is_struct(new):
        return _wider_struct(old, new)
    if types.is_list(old) and types.is_list(new):
        return pa.list_(wider(old.value_type, new.value_type))
    if types.is_map(old) and types.is_map(new):
        return pa.map_(wider(old.key_type, new.key_type), wider(old.item_type, new.item_type))
    return _wider_scalar(old, new)


def _wider_struct(old: Any, new: Any) -> Any:
    fields = {field.name: field.type for field in old}
    for field in new:
        try:
            fields[field.name] = wider(fields.get(field.name, pa.null()), field.type)
        except ValueError as error:
            raise ValueError(f"{field.name}: {error}") from None
    return pa.struct(list(fields.items()))


def _wider_scalar(old: Any, new: Any) -> Any:
    types = pa.types
    for family in (types.is_floating, types.is_decimal):
        if all(family(each) or types.is_integer(each) for each in (old, new)):
            return _wider_number(old, new)
    if old.id == new.id and (types.is_duration(old) or (types.is_timestamp(old) and old.tz == new.tz)):
        return max(old, new, key=lambda each: ["s", "ms", "us", "ns"].index(each.unit))
    raise ValueError(f"the column holds {old}, and this is {new}")


def with_room(row: Any) -> Any:
    """Decimal columns at full precision, so that larger numbers do not give the next file another schema."""
    return pa.struct(
        [(f.name, pa.decimal128(38, f.type.scale) if pa.types.is_decimal128(f.type) else f.type) for f in row]
    )


def storable(type_: Any) -> bool:
    """Parquet has no group without fields."""
    if pa.types.is_struct(type_) and not type_.num_fields:
        return False
    return all(storable(type_.field(index).type) for index in range(type_.num_fields))


def _wider_number(old: Any, new: Any) -> Any:
    if decimals := [each for each in (old, new) if pa.types.is_decimal(each)]:
        # Arrow does not notice an overflow when it adds decimal places, so the digits are counted here.
        scale = max(each.scale for each in decimals)
        digits = scale + max([each.precision - each.scale for each in decimals] + [20] * (len(decimals) == 1))
        return pa.decimal128(digits, scale) if digits <= 38 else pa.decimal256(digits, scale)
    if pa.types.is_floating(old) or pa.types.is_floating(new):
        return pa.float64()
    return pa.uint64() if pa.uint64() in (old, new) else pa.int64()


def _without_numpy(values: list[Any]) -> list[Any]:
    return [values_of(value) if hasattr(value, "dtype") else value for value in values]


def _scalars(values: list[Any], kinds: set[type]) -> Any:
    if kinds == {UUID}:
        return pa.array([value and str(value) for value in values])
    if kinds == {time} and any(value.tzinfo for value in filter(None, values)):
        raise ValueError("Parquet has no time of day with a zone")
    if _needs_decimals(values, kinds):
        return to_arrow([None if value is None else Decimal(value) for value in values])
    return _in_utc(to_arrow(values))


def _needs_decimals(values: list[Any], kinds: set[type]) -> bool:
    if kinds == {int}:
        return bool(max(map(abs, filter(None, values)), default=0) >= 2**63)
    return kinds == {int, Decimal}


def _in_utc(array: Any) -> Any:
    is_zoned = pa.types.is_timestamp(array.type) and array.type.tz
    return array.cast(pa.timestamp(array.type.unit, str(UTC))) if is_zoned else array


def _lists(values: list[Any], known: Any) -> Any:
    items = [item for value in values if value for item in value]
    known_item = known.value_type if pa.types.is_list(known) else pa.null()
    return pa.ListArray.from_arrays(_offsets(values), to_array(items, known_item), mask=_nulls(values))


def _structs(values: list[Any], known: Any) -> Any:
    names = list(dict.fromkeys(name for value in values if value for name in value))
    if not names:
        return pa.array(values, pa.struct([]))
    inner = {field.name: field.type for field in known} if pa.types.is_struct(known) else {}
    columns = [[value.get(name) if value else None for value in values] for name in names]
    arrays = [to_array(column, inner.get(name, pa.null())) for name, column in zip(names, columns, strict=True)]
    return pa.StructArray.from_arrays(arrays, list(map(str, names)), mask=_nulls(values))


def _maps(values: list[Any], known: Any) -> Any:
    keys = to_array([key for value in values if value for key in value], known.key_type).cast(known.key_type)
    items = to_array([item for value in values if value for item in value.values()], known.item_type)
    return pa.MapArray.from_arrays(_offsets(values), keys, items, mask=_nulls(values))


def _offsets(values: list[Any]) -> Any:
    return pa.array(accumulate((len(value or ()) for value in values), initial=0), pa.int32())


def _nulls(values: list[Any]) -> Any:
    return pa.array([value is None for value in values], pa.bool_())
