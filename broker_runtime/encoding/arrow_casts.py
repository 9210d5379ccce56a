"""Gives an Arrow array another type, or raises where that would change a value.

Arrow's own cast rounds floats, overlooks a decimal's overflow, and breaks on nested nulls.
"""

from typing import Any

import pyarrow as pa
from pyarrow import types

from broker_runtime.encoding.arrow_types import MOST_DIGITS, NO_FIELDS, has_extension, plain


def conformed_batch(batch: Any, row: Any) -> Any:
    """A column that the batch lacks is null."""
    present = dict(zip(batch.schema.names, batch.columns, strict=True))
    arrays = []
    for field in row:
        try:
            arrays.append(conformed(present.get(field.name, pa.nulls(len(batch))), field.type))
        except ValueError as error:
            raise ValueError(f"{field.name}: {error}") from None
    return pa.record_batch(arrays, schema=pa.schema(row))


def conformed(array: Any, type_: Any) -> Any:
    if array.type == type_ and not has_extension(type_):
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), type_)
    if isinstance(array, pa.ExtensionArray):
        return conformed(array.storage, type_)
    if isinstance(type_, pa.BaseExtensionType):
        return type_.wrap_array(conformed(array, type_.storage_type))
    if types.is_struct(type_):
        return _struct(array, type_)
    if types.is_map(type_):
        return _map(array, type_)
    if types.is_list(plain(type_)):
        return _list(array, type_)
    if types.is_decimal(type_):
        return _decimal(array, type_)
    return _float(array, type_) if types.is_floating(type_) else array.cast(type_)


def _struct(array: Any, type_: Any) -> Any:
    if array.type == NO_FIELDS and len(array.keys):
        raise ValueError("the column holds records, and this is a map")
    present = {} if array.type == NO_FIELDS else {field.name: array.field(field.name) for field in array.type}
    children = [conformed(present.get(field.name, pa.nulls(len(array))), field.type) for field in type_]
    return pa.StructArray.from_arrays(children, fields=list(type_), mask=array.is_null())


def _map(array: Any, type_: Any) -> Any:
    array = pa.concat_arrays([array])  # no longer a slice
    keys, items = conformed(array.keys, type_.key_type), conformed(array.items, type_.item_type)
    return pa.MapArray.from_arrays(array.offsets, keys, items, type_, mask=array.is_null())


def _list(array: Any, type_: Any) -> Any:
    import pyarrow.compute as pc

    lengths = pc.list_value_length(array).fill_null(0).cast(pa.int32())
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
    items = conformed(array.flatten(), type_.value_type)
    if types.is_large_list(type_):
        return pa.LargeListArray.from_arrays(offsets.cast(pa.int64()), items, type_, mask=array.is_null())
    if types.is_fixed_size_list(type_) and pc.all(pc.equal(lengths, type_.list_size)).as_py():
        return pa.FixedSizeListArray.from_arrays(items, type=type_)
    lists = pa.ListArray.from_arrays(offsets, items, plain(type_), mask=array.is_null())
    return lists if types.is_list(type_) else lists.cast(type_)


def _decimal(array: Any, type_: Any) -> Any:
    import pyarrow.compute as pc

    array = array.cast(pa.decimal256(MOST_DIGITS, getattr(array.type, "scale", 0)))
    for extreme in filter(None, pc.min_max(array).as_py().values()):
        if extreme.adjusted() >= type_.precision - type_.scale:
            raise ValueError(f"{extreme} does not fit {type_}")
    return array.cast(type_)


def _float(array: Any, type_: Any) -> Any:
    import pyarrow.compute as pc

    cast = array.cast(type_)
    if types.is_floating(array.type) and array.type.bit_width > type_.bit_width:
        before, after = array.cast(pa.float64()), cast.cast(pa.float64())
        if not pc.all(pc.or_(pc.equal(before, after), pc.is_nan(before))).as_py():
            raise ValueError(f"{type_} would round it")
    return cast
