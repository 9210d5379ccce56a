"""Reads the classes of pydantic and attrs from their own attributes, and so imports neither library.

They run the user's code on the way in and out, so a field may be taken as one type or name, and sent as another.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, get_args, get_origin

from broker_runtime.data.schema.hints import hints_of, resolving
from broker_runtime.errors import RunError

_RAW_INPUT = ("BeforeValidator", "PlainValidator", "WrapValidator", "Json", "SkipValidation")
_SERIALIZERS = ("PlainSerializer", "WrapSerializer")


class RecordField(NamedTuple):
    name: str  # in a packet
    attribute: str  # in Python; it differs in a class that renames its fields
    annotation: Any
    required: bool


def is_model(cls: Any) -> bool:
    """A pydantic model, or one of its dataclasses."""
    return isinstance(cls, type) and "__pydantic_validator__" in vars(cls)


def is_pydantics(cls: Any) -> bool:
    """Whether pydantic makes it from a plain value, as it does a model or a URL."""
    return is_model(cls) or (
        isinstance(cls, type)
        and "pydantic" in sys.modules
        and not issubclass(cls, str | int | float | bytes | list | dict)
        and (hasattr(cls, "__get_pydantic_core_schema__") or cls.__module__.startswith("pydantic_core"))
    )


def is_attrs(cls: Any) -> bool:
    return isinstance(cls, type) and hasattr(cls, "__attrs_attrs__")


def validator_of(cls: Any) -> Callable[[Any], Any]:
    """It raises a ValueError that ends with the field's path, as msgspec's do."""
    pydantic = sys.modules["pydantic"]
    validate = (_completed(cls).__pydantic_validator__ if is_model(cls) else pydantic.TypeAdapter(cls)).validate_python

    def validated(value: Any) -> Any:
        try:
            return validate(value)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"])
        if first["type"] == "missing":
            raise ValueError(f"Object missing required field `{path.removeprefix('.')}`")
        raise ValueError(first["msg"].removeprefix("Value error, ") + (f" - at `${path}`" if path else ""))

    return validated


def dumper_of(cls: Any) -> Callable[[Any], Any]:
    """As `model_dump(by_alias=True)`, but that would take its names from a NamedTuple."""
    dump = partial(_completed(cls).__pydantic_serializer__.to_python, by_alias=True, warnings=False)
    kept = [member for member in model_members(cls, sent=True) or () if _holds(member.annotation, _is_tuple, [])]
    if not kept:
        return dump
    return lambda model: dump(model) | {member.name: getattr(model, member.attribute) for member in kept}


def wants_instances(cls: Any, member: RecordField) -> bool:
    """Whether pydantic would not make this field, or a part of it, from plain values."""
    return _is_strict(cls, fields_of(cls)[member.attribute]) or _holds(member.annotation, _has_strict_field, [])


def _is_strict(cls: Any, field: Any) -> bool:
    settings = settings_of(cls)
    is_marked = any(getattr(it, "strict", False) for it in field.metadata)
    return bool(is_marked or settings.get("strict") or settings.get("arbitrary_types_allowed"))


def _has_strict_field(cls: type) -> bool:
    return is_model(cls) and any(_is_strict(cls, field) for field in fields_of(cls).values())


def _is_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def _holds(annotation: Any, test: Callable[[type], bool], seen: list[Any]) -> bool:
    """Whether a class anywhere within the annotation passes the test."""
    if annotation in seen:
        return False
    seen.append(annotation)
    cls = get_origin(annotation) or annotation
    if isinstance(cls, type) and test(cls):
        return True
    parts = [*get_args(annotation), getattr(cls, "__value__", None)]
    if is_model(cls):
        parts += [field.annotation for field in fields_of(cls).values()]
    elif isinstance(cls, type):
        with suppress(RunError):
            parts += hints_of(cls).values()
    return any(_holds(part, test, seen) for part in parts)


def settings_of(cls: Any) -> dict[str, Any]:
    return getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", None) or {}


def fields_of(cls: Any) -> dict[str, Any]:
    return getattr(_completed(cls), "__pydantic_fields__", None) or getattr(cls, "model_fields", {})


def model_members(cls: Any, sent: bool) -> list[RecordField] | None:
    """None where the model's own code decides on its fields, or where it is a RootModel, which has none."""
    members = list(_sent_fields(cls) if sent else taken_fields(cls))
    own = cls.__pydantic_decorators__
    if sent:
        is_opaque = own.model_serializers or settings_of(cls).get("extra") == "allow"
    else:
        is_opaque = any(it.info.mode != "after" for it in own.model_validators.values())
        is_opaque = is_opaque or not all(isinstance(member.name, str) for member in members)
    return None if is_opaque or getattr(cls, "__pydantic_root_model__", False) else members


def _completed(cls: Any) -> Any:
    if not getattr(cls, "__pydantic_complete__", True):
        rebuild = getattr(cls, "model_rebuild", None)
        resolving(cls, rebuild or (lambda: sys.modules["pydantic.dataclasses"].rebuild_dataclass(cls)))
    return cls


def taken_fields(cls: Any) -> Iterator[RecordField]:
    validators = cls.__pydantic_decorators__.field_validators.values()
    raw = {name for it in validators if it.info.mode != "after" for name in it.info.fields}
    by_alias = settings_of(cls).get("validate_by_alias", True)
    for name, field in fields_of(cls).items():
        is_raw = raw & {name, "*"} or _mentions(field, _RAW_INPUT)
        annotation = _before_conversion(field.annotation) if is_raw else field.annotation
        yield RecordField((by_alias and field.validation_alias) or name, name, annotation, field.is_required())


def _sent_fields(cls: Any) -> Iterator[RecordField]:
    own, fields = cls.__pydantic_decorators__, fields_of(cls)
    rewritten = {name for it in own.field_serializers.values() for name in it.info.fields}
    for name, field in fields.items():
        annotation = Any if rewritten & {name, "*"} or _mentions(field, _SERIALIZERS) else field.annotation
        if not (field.exclude or field.init_var):
            yield RecordField(field.serialization_alias or name, name, annotation, field.is_required())
    for name, computed in own.computed_fields.items():
        getter = getattr(computed.info.wrapped_property, "fget", None) or computed.func
        annotation = hints_of(getter).get("return", Any) if inspect.isfunction(getter) else Any
        yield RecordField(computed.info.alias or name, name, Any if name in rewritten else annotation, True)


def _mentions(field: Any, markers: tuple[str, ...]) -> bool:
    def names(annotation: Any) -> Iterator[str]:
        for part in (*getattr(annotation, "__metadata__", ()), *getattr(annotation, "__args__", ())):
            yield from (type(part).__name__, *names(part))

    return not {*(type(it).__name__ for it in field.metadata), *names(field.annotation)}.isdisjoint(markers)


def _before_conversion(annotation: Any) -> Any:
    """The user's code gets what came. Text stays text, as a file's "007" would otherwise be read as a number."""
    return annotation if annotation in (str, str | None) else Any


def attrs_members(cls: Any, sent: bool) -> list[RecordField]:
    hints, members = hints_of(cls, include_extras=True), []
    for field in cls.__attrs_attrs__:
        annotation = hints.get(field.name, field.type or Any)
        annotation = _before_conversion(annotation) if field.converter and not sent else annotation
        required = field.init and field.default is sys.modules["attr"].NOTHING
        members.append(RecordField(field.name, field.name, annotation, required))
    return members


def keywords_of(cls: Any) -> dict[str, str]:
    """Where `__init__` names an attribute otherwise: attrs takes `_secret` as `secret`."""
    fields = cls.__attrs_attrs__ if is_attrs(cls) else ()
    keywords = {it.name: getattr(it, "alias", None) or it.name.lstrip("_") for it in fields if it.init}
    return {name: keyword for name, keyword in keywords.items() if name != keyword}
