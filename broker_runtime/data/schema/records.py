"""Reads the classes that users declare records with: dataclasses, TypedDicts, NamedTuples, Structs and models."""

import dataclasses
import inspect
import sys
import types
import typing
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin

import msgspec

from broker_runtime.data.schema.hints import hints_of, resolving
from broker_runtime.data.schema.models import RecordField as RecordField
from broker_runtime.data.schema.models import attrs_members, fields_of, is_attrs, is_model, model_members


def is_instance(value: Any, module: str, name: str) -> bool:
    return is_subclass(type(value), module, name)


def is_subclass(cls: Any, module: str, name: str) -> bool:
    """Whether `cls` is of a library's class. A library that nobody has imported has no such classes, and stays out."""
    base = getattr(sys.modules.get(module), name, None)
    return base is not None and isinstance(cls, type) and issubclass(cls, base)


def is_message(cls: Any) -> bool:
    return is_subclass(cls, "google.protobuf.message", "Message")


def is_array(annotation: Any) -> bool:
    annotation = bare(annotation)
    return is_subclass(get_origin(annotation) or annotation, "numpy", "ndarray")


def is_tensor(cls: Any) -> bool:
    return is_subclass(cls, "torch", "Tensor")


def is_typed_dict(cls: Any) -> bool:
    # typing.is_typeddict does not know those of typing_extensions.
    return isinstance(cls, type) and issubclass(cls, dict) and hasattr(cls, "__required_keys__")


def is_named_tuple(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")


def bare(annotation: Any, constrained: bool = False) -> Any:
    """The annotation without aliases and qualifiers. With `constrained`, an `Annotated` stays."""
    origin = get_origin(annotation)
    if _is_qualified(annotation) or origin is typing.Final or (origin is Annotated and not constrained):
        return bare(get_args(annotation)[0], constrained)
    if isinstance(annotation, typing.NewType):
        return bare(annotation.__supertype__, constrained)
    if isinstance(annotation, typing.TypeVar) and annotation.__bound__:
        return bare(annotation.__bound__, constrained)
    if annotation is typing.LiteralString:
        return str
    if type(origin or annotation).__name__ == "TypeAliasType":
        value = (origin or annotation).__value__
        return bare(value[get_args(annotation)] if origin else value, constrained)
    return type(None) if annotation is None else annotation


def alternatives(annotation: Any, constrained: bool = False) -> list[Any]:
    """The members of a union, or else the annotation alone."""
    annotation = bare(annotation, constrained)
    if get_origin(annotation) in (Union, types.UnionType):
        return [member for argument in get_args(annotation) for member in alternatives(argument, constrained)]
    return [annotation]


def dtype_of(annotation: Any) -> Any:
    """The scalar class in `NDArray[numpy.float64]`, or None where the annotation names no single one."""
    arguments = get_args(bare(annotation))
    scalar = next(iter(get_args(arguments[1])), None) if len(arguments) == 2 else None
    numpy = sys.modules["numpy"]
    return scalar if scalar in set(numpy.sctypeDict.values()) else None


def attributes_of(cls: Any) -> dict[str, str] | None:
    """A record class's attributes, by their names in a packet. This evaluates no annotation."""
    if not isinstance(cls, type):
        return None
    if is_model(cls):
        return {field.serialization_alias or name: name for name, field in fields_of(cls).items()}
    if is_attrs(cls):
        return {field.name: field.name for field in cls.__attrs_attrs__}  # type: ignore[attr-defined]
    if issubclass(cls, msgspec.Struct):
        return dict(zip(cls.__struct_encode_fields__, cls.__struct_fields__, strict=True))
    if dataclasses.is_dataclass(cls):
        return {field.name: field.name for field in dataclasses.fields(cls)}
    if is_named_tuple(cls):
        return {name: name for name in cls._fields}  # type: ignore[attr-defined]
    return None


def members_of(annotation: Any, sent: bool = False) -> list[RecordField] | None:
    """The fields that a record class takes, or else that it sends; None for any other annotation."""
    cls = get_origin(annotation) or annotation
    if is_model(cls):
        members = model_members(cls, sent)
    else:
        members = attrs_members(cls, sent) if is_attrs(cls) else _plain_members(cls, sent)
    arguments = _type_arguments(annotation) if members else {}
    return members and [it._replace(annotation=_specialised(it.annotation, arguments)) for it in members]


def _plain_members(cls: Any, sent: bool) -> list[RecordField] | None:
    attributes = attributes_of(cls)
    if attributes is None and not is_typed_dict(cls):
        return None
    hints = hints_of(cls, include_extras=True)
    if attributes is None:
        attributes = {name: name for name in hints}
    elif dataclasses.is_dataclass(cls) and not sent:
        attributes = {it: it for it in cls.__dataclass_fields__ if it in attributes or _is_init_var(hints.get(it))}
    optional = _optional(cls, hints)
    return [
        RecordField(name, attribute, _unqualified(hints.get(attribute, Any)), attribute not in optional)
        for name, attribute in attributes.items()
    ]


def _type_arguments(annotation: Any) -> dict[Any, Any]:
    """What each type variable of a generic record and of its bases stands for."""
    cls = get_origin(annotation) or annotation
    own = dict(zip(getattr(cls, "__parameters__", ()), get_args(annotation), strict=False))
    inherited: dict[Any, Any] = {}
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        if isinstance(get_origin(base) or base, type) and get_origin(base) is not typing.Generic:
            inherited |= {name: _specialised(it, own) for name, it in _type_arguments(base).items()}
    return inherited | own | {typing.Self: annotation}


def _specialised(hint: Any, arguments: dict[Any, Any]) -> Any:
    """The annotation of a record's field, with its type variables and `Self` filled in."""
    if isinstance(hint, typing.TypeVar) or hint is typing.Self:
        return arguments.get(hint, getattr(hint, "__bound__", None) or Any)
    origin, given = get_origin(hint), get_args(hint)
    filled = tuple(_specialised(it, arguments) for it in given)
    if filled == given:
        return hint
    return Union[filled] if origin is types.UnionType else origin[filled]  # noqa: UP007


def _is_init_var(hint: Any) -> bool:
    return hint is dataclasses.InitVar or isinstance(hint, dataclasses.InitVar)


def _is_qualified(hint: Any) -> bool:
    return getattr(get_origin(hint), "_name", "") in ("Required", "NotRequired", "ReadOnly")


def _unqualified(hint: Any) -> Any:
    if _is_init_var(hint):
        return getattr(hint, "type", Any)
    return _unqualified(get_args(hint)[0]) if _is_qualified(hint) else hint


def _is_marked(hint: Any, qualifier: Any) -> bool:
    is_wrapped = _is_qualified(hint) or get_origin(hint) is Annotated
    return is_wrapped and (get_origin(hint) is qualifier or _is_marked(get_args(hint)[0], qualifier))


def _optional(cls: Any, hints: dict[str, Any]) -> set[str]:
    if is_typed_dict(cls):
        # With postponed annotations, __optional_keys__ overlooks Required and NotRequired.
        marked = {name for name, hint in hints.items() if _is_marked(hint, NotRequired)}
        return marked | {name for name in cls.__optional_keys__ if not _is_marked(hints[name], Required)}
    if is_named_tuple(cls):
        return set(cls._field_defaults)
    if issubclass(cls, msgspec.Struct):
        first = len(cls.__struct_fields__) - len(cls.__struct_defaults__)
        defaults = zip(cls.__struct_fields__[first:], cls.__struct_defaults__, strict=True)
        return {name for name, default in defaults if default is not msgspec.NODEFAULT}
    return {
        field.name
        for field in cls.__dataclass_fields__.values()
        if not field.init
        or field.default is not dataclasses.MISSING
        or field.default_factory is not dataclasses.MISSING
    }


def positional_of(cls: Any) -> list[str]:
    """The fields that a record class takes by position, which is faster than by keyword."""
    if issubclass(cls, msgspec.Struct):
        return list(cls.__match_args__)
    parameters = resolving(cls, lambda: inspect.signature(cls)).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
