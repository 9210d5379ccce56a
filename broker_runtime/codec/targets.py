"""Rewrites an annotation as one that msgspec can decode to.

msgspec builds most annotations by itself, in C. Each part that it cannot is replaced with a Custom class, for which
msgspec calls `build_custom`.
"""

import dataclasses
import enum
import functools
import operator
import re
from collections import abc
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

import msgspec

from broker_runtime.codec.arrays import values_of
from broker_runtime.schema import protobuf, records
from broker_runtime.schema.annotations import SCALARS
from broker_runtime.schema.records import Member, alternatives, bare, is_array, is_instance, members_of
from broker_runtime.schema.types import ANY, Type

_CLASSES = {kind: cls for cls, kind in reversed(SCALARS.items())}
_NATIVE_CONTAINERS = (list, tuple, set, frozenset, dict, abc.Sequence, abc.Collection, abc.Mapping, abc.Set)
_UNSET = msgspec.UNSET


class Custom(type):
    """A class that stands for a function from a plain value to what the annotation wants."""

    build: Callable[[Any], Any]
    record: "Record | None"

    def __instancecheck__(cls, instance: Any) -> bool:
        return True


class Record(NamedTuple):
    """A record that is decoded to a Struct that stands in for it, and then made from that."""

    stand_in: Callable[[], Any]  # lazy, as a record may contain itself
    finish: Callable[[Any], Any]


def convert(value: Any, target: Any) -> Any:
    # Without builtin_types, text would be read as Base64 where bytes are wanted.
    return msgspec.convert(value, target, dec_hook=build_custom, builtin_types=(bytes, bytearray))


def build_custom(custom: Any, value: Any) -> Any:
    try:
        return custom.build(value)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None  # msgspec adds the outer path to this, but not to its own errors


def cause_of(error: Exception) -> str:
    """msgspec's message, as a sentence that starts with the field."""
    if not isinstance(error, msgspec.ValidationError):
        return f"{type(error).__name__}: {error}"
    problem, *paths = re.split(r" - at (?:`key` in )?`\$", str(error))
    path = "".join(part.removesuffix("`") for part in reversed(paths))
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return f'The field "{f"{path}.{missing[1]}".removeprefix(".")}" is missing.'
    problem = problem.replace("`null`", "None").replace("`object`", "a record").replace("`array`", "a list")
    place = f'The field "{path.removeprefix(".")}"' if path else "The packet"
    return f"{place} does not fit: {problem.replace('`', '').rstrip('.')}."


def target_of(annotation: Any, careful: bool = False, within: tuple[Any, ...] = ()) -> Any:
    """`careful` is slower, and takes what msgspec refuses: arrays as lists, and times with nanoseconds."""
    if get_origin(annotation) is Annotated:
        inner = target_of(annotation.__origin__, careful, within)
        return annotation if inner == annotation.__origin__ else _checked(annotation, inner)
    if annotation in within:
        return annotation if _is_record(annotation) else Any
    members = alternatives(annotation)
    targets = [_single(member, careful, (*within, annotation)) for member in members]
    if len(members) == 1:
        return targets[0]
    union = functools.reduce(operator.or_, targets)
    return union if _is_supported(union) else _custom(functools.partial(_first_fitting, targets))


def declared_target(type: Type, careful: bool = False) -> Any:
    """The target that checks plain data against a Type, and fills in the defaults of a .proto file."""
    target = _declared(type, careful)
    return target | None if type.nullable and target is not Any else target


def _single(annotation: Any, careful: bool, within: tuple[Any, ...]) -> Any:
    cls, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if cls is Literal:
        return annotation if _is_supported(annotation) else _custom(functools.partial(_one_of, arguments))
    if not isinstance(cls, type) or cls is Any or cls is object:
        return Any
    if is_array(cls):
        return _custom(functools.partial(_array, records.dtype_of(annotation)))
    if records.is_message(cls):
        from broker_runtime.schema.protobuf import descriptor_type

        checked = declared_target(descriptor_type(cls.DESCRIPTOR), careful)  # type: ignore[attr-defined]
        return _custom(lambda value: protobuf.fill(cls(), convert(value, checked)))
    if (members := members_of(cls)) is not None:
        within = (*within, annotation)
        same = all(target_of(member.annotation, careful, within) == member.annotation for member in members)
        return annotation if same and _is_native(cls) else _record(cls, members, careful)
    if issubclass(cls, enum.Enum):
        return cls if _is_supported(cls) else _custom(cls)
    if issubclass(cls, abc.Collection | abc.Iterable) and not issubclass(cls, str | bytes | bytearray | memoryview):
        return _container(annotation, careful, within)
    return _scalar(cls, careful)


def _container(annotation: Any, careful: bool, within: tuple[Any, ...]) -> Any:
    cls: Any = get_origin(annotation) or annotation
    arguments = get_args(annotation)
    targets = tuple(item if item is Ellipsis else target_of(item, careful, within) for item in arguments)
    is_map = issubclass(cls, abc.Mapping)
    if cls in _NATIVE_CONTAINERS:
        target = annotation if targets == arguments else cls[targets]
        return _custom(lambda value: convert(_listed(value), target)) if careful and not is_map else target
    plain: Any = dict[(*targets, Any, Any)[:2]] if is_map else list[(*targets, Any)[0]]  # type: ignore[misc]
    if cls.__module__ == "collections.abc":
        return plain
    make = functools.partial(cls, None) if cls.__name__ == "defaultdict" else cls
    return _custom(lambda value: make(convert(_listed(value), plain)))


def _scalar(cls: type, careful: bool) -> Any:
    if careful and cls in (datetime, timedelta):
        return _custom(lambda value: value if isinstance(value, cls) else convert(value, cls))
    if cls in (type(None), msgspec.UnsetType) or (cls in SCALARS and cls is not memoryview):
        return cls
    if records.is_subclass(cls, "pandas", "Timestamp") or records.is_subclass(cls, "pandas", "Timedelta"):
        from broker_runtime.codec.tables import to_pandas_time

        return _custom(lambda value: cls(to_pandas_time(value)))
    if cls.__module__ in ("numpy", "pathlib", "pathlib._local") or issubclass(cls, (*SCALARS, complex)):
        return _custom(cls)
    return _custom(functools.partial(_instance, cls))


def _declared(type: Type, careful: bool) -> Any:
    if type.kind == "record":
        defaults: dict[str, Callable[[], Any]] = {
            field.name: {"list": list, "map": dict}.get(field.type.kind, lambda: None)
            for field in type.fields
            if not field.required and (type.proto or field.type.nullable or field.type.kind in ("list", "map"))
        }
        members = [Member(f.name, f.name, declared_target(f.type, careful), f.required) for f in type.fields]
        return _stood_in(lambda: members, [member.name for member in members], dict, defaults)
    if type.kind == "list":
        items: Any = list[declared_target(type.item or ANY, careful)]  # type: ignore[misc]
        return _custom(lambda value: convert(_listed(value), items)) if careful else items
    if type.kind == "map":
        return dict[declared_target(type.key or ANY, careful), declared_target(type.item or ANY, careful)]  # type: ignore[misc]
    if type.kind == "enum":
        values = Literal[tuple(value for _, value in type.choices)]  # type: ignore[valid-type]
        names = dict(type.choices) if type.proto else {}
        return _custom(lambda value: convert(names.get(value, value) if isinstance(value, str) else value, values))
    if type.kind == "int" and type.proto:
        least, most = protobuf.bounds(type.proto)
        return Annotated[int, msgspec.Meta(ge=least, le=most if most < 2**63 else None)]
    return _scalar(_CLASSES[type.kind], careful) if type.kind in _CLASSES else Any


def _record(cls: Any, members: list[Member], careful: bool) -> Any:
    late = [field.name for field in dataclasses.fields(cls) if not field.init] if dataclasses.is_dataclass(cls) else []

    def make(fields: dict[str, Any]) -> Any:
        afterwards = [(name, fields.pop(name)) for name in late if name in fields]
        record = cls(**fields)
        for name, value in afterwards:
            object.__setattr__(record, name, value)
        return record

    def targets() -> list[Member]:
        return [member._replace(annotation=target_of(member.annotation, careful)) for member in members]

    return _stood_in(
        targets, [member.attribute for member in members], make, {}, getattr(cls, "__struct_config__", None)
    )


def _stood_in(
    members: Callable[[], list[Member]],
    attributes: list[str],
    make: Callable[[dict[str, Any]], Any],
    defaults: dict[str, Callable[[], Any]],
    config: Any = None,
) -> Custom:
    def default(member: Member) -> Any:
        if member.name in defaults:
            return msgspec.field(name=member.name, default_factory=defaults[member.name])
        return msgspec.field(name=member.name, default=msgspec.NODEFAULT if member.required else _UNSET)

    @functools.cache
    def stand_in() -> Any:
        fields = [(f"f{index}", member.annotation, default(member)) for index, member in enumerate(members())]
        tag = {"tag": config.tag, "tag_field": config.tag_field} if config else {}
        return msgspec.defstruct("Record", fields, kw_only=True, **tag)

    def finish(struct: Any) -> Any:
        values = zip(attributes, msgspec.structs.astuple(struct), strict=True)
        return make({attribute: value for attribute, value in values if value is not _UNSET})

    return _custom(lambda value: finish(convert(value, stand_in())), Record(stand_in, finish))


def _custom(build: Callable[[Any], Any], record: Record | None = None) -> Custom:
    return Custom("Custom", (), {"build": staticmethod(build), "record": record})


def _checked(annotation: Any, inner: Any) -> Any:
    """Keeps the constraints of msgspec.Meta, where what they constrain has been replaced."""
    constrained = Annotated[(inner, *annotation.__metadata__)]
    return constrained if _is_supported(constrained) else inner


def _is_record(annotation: Any) -> bool:
    return any(records.attributes_of(member) or records.is_typed_dict(member) for member in alternatives(annotation))


def _is_native(cls: Any) -> bool:
    if dataclasses.is_dataclass(cls):
        return all(field.init for field in dataclasses.fields(cls)) and _is_supported(cls)
    array_like = records.is_named_tuple(cls) or (issubclass(cls, msgspec.Struct) and cls.__struct_config__.array_like)
    return not array_like and _is_supported(cls)


def _is_supported(annotation: Any) -> bool:
    try:
        msgspec.msgpack.Decoder(annotation)
    except (TypeError, NameError):
        return False
    return True


def _first_fitting(targets: list[Any], value: Any) -> Any:
    if type(value) in targets:
        return value
    errors = []
    for target in targets:
        try:
            return convert(value, target)
        except msgspec.ValidationError as error:
            errors.append(error)
    raise errors[0]


def _one_of(choices: tuple[Any, ...], value: Any) -> Any:
    for choice in choices:
        plain = choice.value if isinstance(choice, enum.Enum) else choice
        if type(plain) is type(value) and plain == value:
            return choice
    raise ValueError(f"Invalid enum value {value!r}")


def _instance(cls: type, value: Any) -> Any:
    if not isinstance(value, bare(cls)):
        raise ValueError(f"Expected `{cls.__name__}`, got `{type(value).__name__}`")
    return value


def _listed(value: Any) -> Any:
    return values_of(value) if is_instance(value, "numpy", "ndarray") else value


def _array(dtype: Any, value: Any) -> Any:
    import numpy

    from broker_runtime.codec.tables import cast

    if not isinstance(value, list | numpy.ndarray):
        raise ValueError(f"Expected `array`, got `{type(value).__name__}`")
    return cast(numpy.asarray(value), dtype)
