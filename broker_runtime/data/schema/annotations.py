"""From a Python annotation to a Type."""

import enum
import re
from collections import abc
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Literal, get_args, get_origin
from uuid import UUID

from msgspec import UnsetType
from msgspec.structs import replace

from broker_runtime.api.types import ANY, REST, Field, Kind, Type
from broker_runtime.data.schema.models import fields_of, is_model, is_pydantics, settings_of
from broker_runtime.data.schema.protobuf import descriptor_type
from broker_runtime.data.schema.records import (
    alternatives,
    bare,
    dtype_of,
    is_array,
    is_message,
    is_subclass,
    is_tensor,
    is_typed_dict,
    members_of,
)
from broker_runtime.data.schema.trail import Trail

# A subclass comes before its base: bool before int, and datetime before date.
SCALARS: dict[type, Kind] = {
    bool: "bool", int: "int", float: "float", str: "str", bytes: "bytes", bytearray: "bytes", memoryview: "bytes",
    Decimal: "decimal", datetime: "datetime", date: "date", time: "time", timedelta: "duration", UUID: "uuid",
}  # fmt: skip
_NUMPY_SCALARS: dict[str, Kind] = {
    "bool_": "bool", "timedelta64": "duration", "integer": "int", "floating": "float", "datetime64": "datetime",
    "str_": "str",
}  # fmt: skip
_NARROW = re.compile(r"(?!(?:int|float)64)(?P<u>u?)(?:int|float)(?P<bits>8|16|32|64)")
_STREAMS = (abc.Iterator, abc.Iterable, abc.Generator, abc.AsyncIterator, abc.AsyncIterable, abc.AsyncGenerator)
_NONE = type(None)


def type_of(annotation: Any, batch: bool | None = None, sent: bool = False) -> Type:
    """The type of the packets that a parameter takes; for a batch, that of its rows.

    Where `batch` is not given, a list or a table counts as one.
    """
    row = None if batch is False else _row_type(bare(annotation), sent)
    return row or _type(annotation, Trail(sent=sent))


def untyped_parts(annotation: Any) -> list[Any]:
    """Those that its Type calls "any", such as a union of several types, or a record within itself."""
    _type(annotation, trail := Trail())
    return trail.untyped


def result_type(annotation: Any, batch: bool | None = None) -> Type:
    """The type of the packets that a function with this return annotation gives, on whichever port."""
    found = {type_of(payload, False if batch is False else None, sent=True) for payload in payloads(annotation, batch)}
    return found.pop() if len(found) == 1 else ANY


def item_of(annotation: Any) -> Any:
    """The annotation of one packet in a batch such as `list[Day]`; Any where it names none."""
    annotation = bare(annotation)
    is_list = get_origin(annotation) in (list, abc.Sequence, abc.Iterable, abc.Collection)
    return next(iter(get_args(annotation)), Any) if is_list else Any


def table_kind(annotation: Any) -> Literal["numpy", "pandas", "arrow", "polars"] | None:
    """The library whose table a batch annotation names."""
    annotation = bare(annotation)
    if is_subclass(annotation, "pandas", "DataFrame"):
        return "pandas"
    if is_subclass(annotation, "pyarrow", "RecordBatch") or is_subclass(annotation, "pyarrow", "Table"):
        return "arrow"
    if is_subclass(annotation, "polars", "DataFrame") or is_subclass(annotation, "polars", "LazyFrame"):
        return "polars"
    if is_typed_dict(annotation):
        columns = [member.annotation for member in members_of(annotation) or ()]
    else:
        columns = list(get_args(annotation)[1:]) if get_origin(annotation) in (dict, abc.Mapping) else []
    return "numpy" if columns and all(map(is_array, columns)) else None


def payloads(annotation: Any, batch: bool | None) -> abc.Iterator[Any]:
    """The annotations of what a function with this return annotation sends."""
    for member in alternatives(annotation):
        origin, arguments = get_origin(member) or member, get_args(member)
        if origin in _STREAMS or (origin is list and batch is not False):
            yield from payloads(arguments[0] if arguments else Any, batch)
        elif origin is tuple and len(arguments) == 2 and _is_port(arguments[1]):
            yield from payloads(arguments[0], batch)
        elif member is not _NONE:
            yield member


def _is_port(annotation: Any) -> bool:
    type = _type(annotation, Trail())
    return type.kind == "str" or (type.kind == "enum" and all(isinstance(value, str) for _, value in type.choices))


def _row_type(annotation: Any, sent: bool) -> Type | None:
    if table_kind(annotation) is None:
        is_list = (get_origin(annotation) or annotation) in (list, abc.Sequence, abc.Iterable, abc.Collection)
        return _type(item_of(annotation), Trail(sent=sent)) if is_list else None
    if not is_typed_dict(annotation):
        return ANY
    fields = (
        Field(member.name, _type(dtype_of(member.annotation), Trail()), tag, member.required)
        for tag, member in enumerate(members_of(annotation) or (), 1)
    )
    return Type("record", name=annotation.__name__, fields=tuple(fields))


def _type(annotation: Any, within: Trail) -> Type:
    members = alternatives(annotation)
    found = {_single(member, within) for member in members if member not in (_NONE, UnsetType)}
    if found == {Type("int"), Type("float")}:
        found = {Type("float")}
    if len(found) != 1 or ANY in found:
        within.untyped.append(annotation)
        return ANY
    return replace(found.pop(), nullable=True) if _NONE in members else found.pop()


def _single(annotation: Any, within: Trail) -> Type:
    cls, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if cls is Literal:
        choices = _enum("", [(str(getattr(value, "name", value)), value) for value in arguments if value is not None])
        return replace(choices, nullable=True) if None in arguments and choices != ANY else choices
    if not isinstance(cls, type):
        return ANY
    if issubclass(cls, enum.Flag):
        return Type("int")
    if issubclass(cls, enum.Enum):
        return _enum(cls.__name__, [(member.name, member) for member in cls])
    if is_message(cls):
        return descriptor_type(cls.DESCRIPTOR, within)  # type: ignore[attr-defined]
    if is_array(cls) or is_tensor(cls):
        return Type("array")
    if getattr(cls, "__pydantic_root_model__", False) and (inner := within.enter(cls, 1)):
        return _type(fields_of(cls)["root"].annotation, inner)
    kind = _scalar_kind(cls)
    return _scalar(kind, cls) if kind else _compound(annotation, within)


def _compound(annotation: Any, outer: Trail) -> Type:
    cls, arguments = get_origin(annotation) or annotation, get_args(annotation)
    members = members_of(annotation, outer.sent)
    within = outer.enter(annotation, len(members or ()))
    if within is None or table_kind(cls) in ("pandas", "arrow", "polars"):
        return ANY
    if members is not None:
        fields = (Field(m.name, _type(m.annotation, within), tag, m.required) for tag, m in enumerate(members, 1))
        keeps_others = is_model(cls) and settings_of(cls).get("extra") == "allow"
        return Type("record", name=cls.__name__, fields=(*fields, *[Field(REST, ANY, 0, False)] * keeps_others))
    if is_pydantics(cls):
        return ANY
    if issubclass(cls, abc.Mapping):
        return _map(arguments, within)
    if issubclass(cls, abc.Collection) or cls is abc.Iterable:
        items = {_type(argument, within) for argument in arguments if argument is not Ellipsis}
        within.untyped.extend(arguments if len(items) > 1 else ())
        return Type("list", item=items.pop() if len(items) == 1 else ANY)
    return ANY


def _map(arguments: tuple[Any, ...], within: Trail) -> Type:
    key, item = (_type(argument, within) for argument in (arguments if len(arguments) == 2 else (Any, Any)))
    # dict and dict[str, Any] are how people say that a record is untyped.
    return ANY if item == ANY and key.kind in ("any", "str") else Type("map", key=key, item=item)


def _scalar(kind: Kind, cls: type) -> Type:
    """NumPy's narrow numbers keep their width, for the sinks."""
    narrow = _NARROW.fullmatch(cls.__name__) if cls.__module__ == "numpy" else None
    return Type(kind, bits=int(narrow["bits"]), unsigned=bool(narrow["u"])) if narrow else Type(kind)


def _scalar_kind(cls: type) -> Kind | None:
    kinds = [kind for base, kind in SCALARS.items() if issubclass(cls, base)]
    kinds += [kind for name, kind in _NUMPY_SCALARS.items() if is_subclass(cls, "numpy", name)]
    return kinds[0] if kinds else None


def _enum(name: str, members: list[tuple[str, Any]]) -> Type:
    choices = tuple((label, member.value if isinstance(member, enum.Enum) else member) for label, member in members)
    plain = choices and all(type(value) in (str, int) for _, value in choices)
    return Type("enum", name=name, choices=choices) if plain else ANY
