"""Reads the classes that users declare records with: dataclasses, TypedDicts, NamedTuples and Structs."""

import dataclasses
import inspect
import sys
import types
import typing
from typing import Annotated, Any, NamedTuple, NotRequired, Required, Union, get_args, get_origin

import msgspec

from broker_runtime.errors import RunError


class RecordField(NamedTuple):
    name: str  # in a packet
    attribute: str  # in Python; it differs in a Struct that renames its fields
    annotation: Any
    required: bool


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
    if origin in (Required, NotRequired, typing.Final) or (origin is Annotated and not constrained):
        return bare(get_args(annotation)[0], constrained)
    if isinstance(annotation, typing.NewType):
        return bare(annotation.__supertype__, constrained)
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
    if issubclass(cls, msgspec.Struct):
        return dict(zip(cls.__struct_encode_fields__, cls.__struct_fields__, strict=True))
    if dataclasses.is_dataclass(cls):
        return {field.name: field.name for field in dataclasses.fields(cls)}
    if is_named_tuple(cls):
        return {name: name for name in cls._fields}  # type: ignore[attr-defined]
    return None


def members_of(annotation: Any) -> list[RecordField] | None:
    """The fields of a record class, or None for any other annotation."""
    cls = get_origin(annotation) or annotation
    attributes = {name: name for name in cls.__annotations__} if is_typed_dict(cls) else attributes_of(cls)
    if attributes is None:
        return None
    try:
        hints = typing.get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
    except NameError as error:
        raise RunError(f"An annotation of {cls.__name__} cannot be read: {error}. Import that name.") from None
    optional = _optional(cls, hints)
    arguments = dict(zip(getattr(cls, "__parameters__", ()), get_args(annotation), strict=False))
    hints = {name: _specialised(hint, arguments) for name, hint in hints.items()}
    return [
        RecordField(name, attribute, _unqualified(hints.get(attribute, Any)), attribute not in optional)
        for name, attribute in attributes.items()
    ]


def _specialised(hint: Any, arguments: dict[Any, Any]) -> Any:
    """The annotation of a generic record's field, with its type variables filled in."""
    if isinstance(hint, typing.TypeVar):
        return arguments.get(hint, Any)
    variables = getattr(hint, "__parameters__", ()) if get_origin(hint) and arguments else ()
    return hint[tuple(arguments.get(variable, Any) for variable in variables)] if variables else hint


def _unqualified(hint: Any) -> Any:
    return get_args(hint)[0] if get_origin(hint) in (Required, NotRequired) else hint


def _optional(cls: Any, hints: dict[str, Any]) -> set[str]:
    if is_typed_dict(cls):
        # With postponed annotations, __optional_keys__ overlooks Required and NotRequired.
        marked = {name for name, hint in hints.items() if get_origin(hint) is NotRequired}
        return marked | {name for name in cls.__optional_keys__ if get_origin(hints[name]) is not Required}
    if is_named_tuple(cls):
        return set(cls._field_defaults)
    if issubclass(cls, msgspec.Struct):
        first = len(cls.__struct_fields__) - len(cls.__struct_defaults__)
        defaults = zip(cls.__struct_fields__[first:], cls.__struct_defaults__, strict=True)
        return {name for name, default in defaults if default is not msgspec.NODEFAULT}
    return {
        field.name
        for field in dataclasses.fields(cls)
        if not field.init
        or field.default is not dataclasses.MISSING
        or field.default_factory is not dataclasses.MISSING
    }


def positional_of(cls: Any) -> list[str]:
    """The fields that a record class takes by position, which is faster than by keyword."""
    if issubclass(cls, msgspec.Struct):
        return list(cls.__match_args__)
    parameters = inspect.signature(cls).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
