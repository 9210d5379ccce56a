"""From a Type to the target that checks plain data against it, and fills in the defaults of a .proto file."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import msgspec

from broker_runtime.api.types import ANY, Type
from broker_runtime.data.codec.converting import careful_list, careful_scalar, convert, custom, custom_record
from broker_runtime.data.convert.numbers import INT_BOUNDS
from broker_runtime.data.convert.scalars import CLASSES
from broker_runtime.data.schema.fit import enum_values
from broker_runtime.data.schema.records import RecordField

_EMPTY: dict[str, Callable[[], Any]] = {"list": list, "map": dict, "any": type(None)}


def declared_target(type: Type, careful: bool = False) -> Any:
    target = _target(type, careful)
    return target | None if type.nullable and target is not Any else target


def _target(type: Type, careful: bool) -> Any:
    if type.kind == "record":
        return _record(type, careful)
    if type.kind in ("list", "map"):
        key, item = (declared_target(part or ANY, careful) for part in (type.key, type.item))
        if type.kind == "map":
            return dict[key, item]  # type: ignore[valid-type]
        return careful_list(_target(type, careful=False), list[item], type) if careful else list[item]  # type: ignore[valid-type]
    if type.kind == "enum":
        values = enum_values(type)
        accepted = Literal[tuple(values)]  # type: ignore[valid-type]
        return custom(lambda value: values[convert(value, accepted)])
    target: Any = CLASSES.get(type.kind, Any)
    if type.kind == "int" and type.proto:
        least, most = INT_BOUNDS[type.proto]
        target = Annotated[int, msgspec.Meta(ge=least, le=most if most < 2**63 else None)]
    return careful_scalar(target, type) if careful else target


def _record(record: Type, careful: bool) -> Any:
    members = [RecordField(f.name, f.name, f.type, f.required) for f in record.fields]
    defaults = {
        field.name: _EMPTY["any" if field.type.nullable else field.type.kind]
        for field in record.fields
        if not field.required and (field.type.nullable or field.type.kind in _EMPTY)
    }
    return custom_record(dict, members, lambda type: declared_target(type, careful), defaults)
