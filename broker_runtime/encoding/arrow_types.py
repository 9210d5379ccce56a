"""From a Type to Arrow's type and back, and the Arrow type that holds the values of two others."""

import base64
from typing import Any

import pyarrow as pa
from msgspec.structs import replace
from pyarrow import types

from broker_runtime.api.types import ANY, Field, Kind, Type

NATIVE = "arrow:"
USUAL_DIGITS, MOST_DIGITS = 38, 76  # of a decimal; Spark and DuckDB read only the first
# Holds {} until a record shows fields, as Parquet has no empty group. Being sorted tells it from a real map.
NO_FIELDS = pa.map_(pa.string(), pa.null(), keys_sorted=True)

_PLAIN = {
    "bool": pa.bool_(), "str": pa.string(), "bytes": pa.binary(), "date": pa.date32(), "time": pa.time64("us"),
    "duration": pa.duration("us"), "uuid": pa.string(),
}  # fmt: skip
_KINDS: dict[str, Kind] = {
    "boolean": "bool", "integer": "int", "floating": "float", "decimal": "decimal", "string": "str", "binary": "bytes",
    "date": "date", "time": "time", "timestamp": "datetime", "duration": "duration",
}  # fmt: skip
_PROTO_BITS = {"int32": 32, "sint32": 32, "sfixed32": 32, "uint32": 32, "fixed32": 32}
_UNIT_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def declared_row(record: Type) -> Any:
    """A table's columns. One that is declared never to be null is required."""
    columns = [(field, storable(declared_type(field.type))) for field in record.fields]
    optional = {
        field.name for field, arrow in columns if field.type.nullable or not field.required or arrow == pa.null()
    }
    return pa.struct([pa.field(field.name, arrow, field.name in optional) for field, arrow in columns])


def declared_type(type_: Type) -> Any:
    """Null stands for what only the values can tell, such as a decimal's scale or whether a time has a zone."""
    if type_.native.startswith(NATIVE):
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(type_.native.removeprefix(NATIVE)))).types[0]
    if type_.json:
        return pa.string()
    match type_.kind:
        case "record" if type_.fields:
            return pa.struct([(field.name, declared_type(field.type)) for field in type_.fields])
        case "list":
            return pa.list_(declared_type(type_.item or ANY), type_.length or -1)
        case "map" if type_.key and not types.is_null(key := declared_type(type_.key)):
            return pa.map_(key, declared_type(type_.item or ANY))
        case "int" | "float" | "decimal":
            return _declared_number(type_)
        case "datetime" if type_.zone is not None:
            return pa.timestamp("ns" if (type_.scale or 0) > 6 else "us", type_.zone or None)
    return _PLAIN.get(type_.kind, pa.null())


def column_type(field: Any) -> Type:
    """What an Arrow column declares, with its own type as `native` where ours cannot say it all."""
    found = _type_of(field.type, field.nullable)
    if declared_type(found) == field.type:
        return found
    return replace(found, native=NATIVE + base64.b64encode(pa.schema([("", field.type)]).serialize()).decode())


def plain(type_: Any) -> Any:
    """Arrow has several layouts for the same values. This is the usual one; inner types stay as they are."""
    if types.is_dictionary(type_):
        return plain(type_.value_type)
    if isinstance(type_, pa.BaseExtensionType):
        return plain(type_.storage_type)
    if types.is_large_string(type_) or types.is_string_view(type_):
        return pa.string()
    if types.is_large_binary(type_) or types.is_binary_view(type_) or types.is_fixed_size_binary(type_):
        return pa.binary()
    return pa.list_(type_.value_field) if hasattr(type_, "value_field") and not types.is_map(type_) else type_


def storable(type_: Any) -> Any:
    """A column's type, less the layouts that pyarrow cannot write to Parquet, or cannot read back."""
    if types.is_dictionary(type_):  # with room for the words of other batches
        return pa.dictionary(pa.int32(), plain(type_), type_.ordered)
    return _storable_within(type_, may_be_fixed=True)


def _storable_within(type_: Any, may_be_fixed: bool) -> Any:
    if types.is_struct(type_):
        return pa.struct([field.with_type(_storable_within(field.type, False)) for field in type_])
    if types.is_map(type_):
        item = type_.item_field.with_type(_storable_within(type_.item_type, False))
        item = item.with_nullable(True) if has_extension(type_) else item
        return pa.map_(_storable_within(type_.key_type, False), item, type_.keys_sorted)
    if hasattr(type_, "value_field"):
        item = type_.value_field.with_type(_storable_within(type_.value_type, may_be_fixed))
        length = getattr(type_, "list_size", -1) if may_be_fixed else -1
        return pa.large_list(item) if types.is_large_list(type_) else pa.list_(item, length)
    is_view = types.is_string_view(type_) or types.is_binary_view(type_)
    return plain(type_) if is_view or types.is_dictionary(type_) else type_


def has_extension(type_: Any) -> bool:
    """In a nested type. Arrow takes two such maps for equal, though only one allows nulls."""
    return bool(types.is_nested(type_)) and "extension<" in str(type_)


def kind_of(type_: Any) -> Kind:
    """Of a type that is not nested."""
    usual = plain(type_)
    return next((kind for name, kind in _KINDS.items() if getattr(types, f"is_{name}")(usual)), "any")


def wider(old: Any, new: Any, digits: int = USUAL_DIGITS) -> Any:
    """The type for both, if their values allow it. Raises ValueError where there is none."""
    if old == new or types.is_null(new):
        return old
    if types.is_null(old):
        return new
    if types.is_fixed_size_list(old) and types.is_fixed_size_list(new) and old.list_size == new.list_size:
        return pa.list_(wider(old.value_type, new.value_type, digits), old.list_size)
    old, new = plain(old), plain(new)
    if old == new:
        return old
    if NO_FIELDS in (old, new):
        other = new if old == NO_FIELDS else old
        if types.is_struct(other) or types.is_map(other):
            return _wider_struct(other, pa.struct([]), digits) if types.is_struct(other) else other
    if types.is_struct(old) and types.is_struct(new):
        return _wider_struct(old, new, digits)
    if types.is_list(old) and types.is_list(new):
        return pa.list_(wider(old.value_type, new.value_type, digits))
    if types.is_map(old) and types.is_map(new):
        return pa.map_(wider(old.key_type, new.key_type, digits), wider(old.item_type, new.item_type, digits))
    return _wider_scalar(old, new, digits)


def decimal(digits: int, scale: int) -> Any:
    return pa.decimal128(digits, scale) if digits <= USUAL_DIGITS else pa.decimal256(digits, scale)


def _declared_number(type_: Type) -> Any:
    if type_.kind == "float":
        return pa.type_for_alias(f"float{type_.bits or 64}")
    if type_.kind == "int":
        bits = next((bits for bits in (8, 16, 32) if 0 < (type_.bits or _PROTO_BITS.get(type_.proto, 0)) <= bits), 64)
        is_unsigned = type_.unsigned or type_.proto.startswith(("uint", "fixed"))
        return pa.type_for_alias(f"{'u' * is_unsigned}int{bits}")
    digits, scale = type_.precision, type_.scale
    return decimal(digits, scale) if digits and scale is not None and 0 <= scale <= digits <= MOST_DIGITS else pa.null()


def _type_of(arrow: Any, nullable: bool) -> Type:
    match getattr(arrow, "extension_name", ""):
        case "arrow.uuid":
            return Type("uuid", nullable)
        case "arrow.json":
            return Type("str", nullable, json=True)
    usual = plain(arrow)
    if types.is_struct(usual):
        fields = (Field(each.name, _type_of(each.type, each.nullable), tag) for tag, each in enumerate(usual, 1))
        return Type("record", nullable, fields=tuple(fields))
    if types.is_map(usual):
        return Type("map", nullable, key=_type_of(usual.key_type, False), item=_type_of(usual.item_type, True))
    if types.is_list(usual):
        item = _type_of(usual.value_type, usual.value_field.nullable)
        return Type("list", nullable, item=item, length=getattr(arrow, "list_size", None))
    return _scalar_type(usual, nullable)


def _scalar_type(arrow: Any, nullable: bool) -> Type:
    match kind := kind_of(arrow):
        case "int" | "float":
            return Type(kind, nullable, bits=arrow.bit_width, unsigned=types.is_unsigned_integer(arrow))
        case "decimal":
            return Type(kind, nullable, precision=arrow.precision, scale=arrow.scale)
        case "datetime" | "time":
            return Type(kind, nullable, scale=_UNIT_DIGITS[arrow.unit], zone=getattr(arrow, "tz", None) or "")
    return Type(kind, nullable)


def _wider_struct(old: Any, new: Any, digits: int) -> Any:
    before, after = ({field.name: field for field in each} for each in (old, new))
    fields = []
    for name, field in (before | after).items():
        if name not in before or name not in after:
            fields.append(field.with_nullable(True))
            continue
        try:
            type_ = wider(before[name].type, field.type, digits)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        fields.append(pa.field(name, type_, before[name].nullable or field.nullable))
    return pa.struct(fields)


def _wider_scalar(old: Any, new: Any, digits: int) -> Any:
    kinds = {kind_of(old), kind_of(new)}
    if kinds in ({"decimal"}, {"decimal", "int"}):
        decimals = [each for each in (old, new) if types.is_decimal(each)]
        scale = max(each.scale for each in decimals)
        digits = max(digits, *(each.precision for each in decimals))
        return decimal(USUAL_DIGITS if digits <= USUAL_DIGITS else MOST_DIGITS, scale)
    if kinds == {"int"}:
        return pa.uint64() if pa.uint64() in (old, new) else pa.int64()
    if kinds in ({"float"}, {"float", "int"}):
        return pa.float64()
    if kinds == {"date"}:
        return pa.date32()
    if kinds in ({"time"}, {"duration"}) or (kinds == {"datetime"} and bool(old.tz) == bool(new.tz)):
        finer = max(old, new, key=lambda each: _UNIT_DIGITS[each.unit])
        return pa.timestamp(finer.unit, "UTC") if kinds == {"datetime"} and old.tz != new.tz else finer
    raise ValueError(f"the column holds {old}, and this is {new}")
