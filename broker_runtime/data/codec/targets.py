"""Rewrites an annotation as a target: one that msgspec can decode to.

msgspec builds most annotations by itself, in C. Each part that it cannot is replaced with a Custom class.
A careful target is slower, and takes what msgspec refuses: arrays as lists, and scalars that the converter takes.
"""

import dataclasses
import enum
import functools
import operator
import sys
from collections import abc
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from broker_runtime.api.types import ANY
from broker_runtime.data.codec import tables
from broker_runtime.data.codec.converting import careful_list, careful_scalar, convert, custom, custom_record
from broker_runtime.data.codec.declared import declared_target
from broker_runtime.data.schema import protobuf, records
from broker_runtime.data.schema.annotations import SCALARS, type_of
from broker_runtime.data.schema.records import RecordField, alternatives, is_subclass, members_of

_NATIVE_CONTAINERS = (list, tuple, set, frozenset, dict, abc.Sequence, abc.Collection, abc.Mapping, abc.Set)


def packet_target(annotation: Any, careful: bool) -> Any:
    """The target of a whole packet."""
    members = members_of(annotation) if dataclasses.is_dataclass(annotation) else None
    if members and records.positional_of(annotation) == [member.attribute for member in members]:
        # A dataclass that its own __init__ made is faster to make, to use and to encode than one that msgspec made.
        return _record(annotation, careful)
    return target_of(annotation, careful)


def target_of(annotation: Any, careful: bool = False) -> Any:
    return _Rewriter(careful).target(annotation)


@dataclasses.dataclass(frozen=True)
class _Rewriter:
    careful: bool
    containers: tuple[Any, ...] = ()  # those around this annotation; an alias may contain itself
    checked: set[Any] | None = None  # while asking whether a record can stay as it is: the records met so far

    def target(self, annotation: Any) -> Any:
        if get_origin(annotation) is Annotated:
            return self._constrained(annotation.__origin__, annotation.__metadata__)
        members = alternatives(annotation, constrained=True)
        targets = [self.target(it) if get_origin(it) is Annotated else self._single(it) for it in members]
        union = functools.reduce(operator.or_, targets)
        if len(members) == 1 or _is_supported(union):
            return union
        if self.careful:  # a member that takes the value as it is comes before one that would convert it
            members, targets = members * 2, [*map(_Rewriter(False, self.containers).target, members), *targets]
        names = [{field.name for field in members_of(records.bare(member)) or ()} for member in members]
        return custom(functools.partial(_best_fitting, targets, names))

    def _constrained(self, annotation: Any, metadata: tuple[Any, ...]) -> Any:
        target = self.target(annotation)
        if _is_supported(constrained := Annotated[(target, *metadata)]):
            return constrained
        if len(members := alternatives(annotation, constrained=True)) > 1:  # msgspec constrains no union
            return self.target(functools.reduce(operator.or_, [Annotated[(it, *metadata)] for it in members]))
        # msgspec constrains no Custom class, so what that builds is checked afterwards.
        outer = get_origin(annotation) if get_origin(annotation) in _NATIVE_CONTAINERS else annotation
        outline = Annotated[(outer, *metadata)]  # type: ignore[valid-type]
        return custom(functools.partial(_checked, target, outline)) if _is_supported(outline) else target

    def _single(self, annotation: Any) -> Any:
        cls = get_origin(annotation) or annotation
        if cls is Literal:
            return annotation if _is_supported(annotation) else custom(functools.partial(_one_of, get_args(annotation)))
        if not isinstance(cls, type) or cls is Any or cls is object or annotation in self.containers:
            return Any
        if records.is_array(cls):
            return custom(functools.partial(_array, records.dtype_of(annotation)))
        if records.is_tensor(cls):
            return custom(_tensor)
        if records.is_message(cls):
            checked = declared_target(type_of(cls), self.careful)
            return custom(lambda value: protobuf.fill(cls(), convert(value, checked)))
        if (members := members_of(annotation)) is not None:
            return annotation if self._stays(annotation, members) else _record(annotation, self.careful)
        if issubclass(cls, enum.Enum):
            return cls if _is_supported(cls) else custom(cls)
        if issubclass(cls, abc.Iterable) and not issubclass(cls, tuple(SCALARS)):
            return self._container(annotation)
        return self._scalar(cls)

    def _stays(self, record: Any, members: list[RecordField]) -> bool:
        checked = set() if self.checked is None else self.checked
        if record in checked:
            return True
        checked.add(record)
        inner = _Rewriter(self.careful, checked=checked)
        return _is_native(record) and all(inner.target(member.annotation) == member.annotation for member in members)

    def _container(self, annotation: Any) -> Any:
        cls: Any = get_origin(annotation) or annotation
        target = self._native_container(annotation)
        if self.careful and not issubclass(cls, abc.Mapping):
            fast = _Rewriter(False, self.containers)._native_container(annotation)
            target = careful_list(fast, target, type_of(annotation, batch=False))
        if cls in _NATIVE_CONTAINERS or cls.__module__ == "collections.abc":
            return target
        make = functools.partial(cls, None) if cls.__name__ == "defaultdict" else cls
        return custom(lambda value: make(convert(value, target)))

    def _native_container(self, annotation: Any) -> Any:
        """The container itself, or else the dict or list that it is made from."""
        cls: Any = get_origin(annotation) or annotation
        inner = dataclasses.replace(self, containers=(*self.containers, annotation))
        targets = tuple(item if item is Ellipsis else inner.target(item) for item in get_args(annotation))
        if cls in _NATIVE_CONTAINERS:
            return annotation if targets == get_args(annotation) else cls[targets]
        if issubclass(cls, abc.Mapping):
            return dict[(*targets, Any, Any)[:2]]  # type: ignore[misc]
        return list[(*targets, Any)[0]]  # type: ignore[misc]

    def _scalar(self, cls: type) -> Any:
        if cls in (type(None), msgspec.UnsetType) or (cls in SCALARS and cls is not memoryview):
            return careful_scalar(cls, type_of(cls)) if self.careful else cls
        if is_subclass(cls, "pathlib", "PurePath"):
            return custom(lambda value: cls(convert(value, str)))
        if type_of(cls) == ANY:
            return custom(functools.partial(_instance, cls))
        # Such as numpy.int64 or pandas.Timestamp: checked as the plain type, and then made from it.
        plain = declared_target(type_of(cls), careful=True)
        if cls.__module__.startswith("pandas"):
            return custom(lambda value: cls(tables.to_pandas_time(convert(value, plain))))
        return custom(lambda value: cls(convert(value, plain)))


@functools.lru_cache(maxsize=1024)
def _record(annotation: Any, careful: bool) -> Any:
    cls = get_origin(annotation) or annotation
    late = [field.name for field in dataclasses.fields(cls) if not field.init] if dataclasses.is_dataclass(cls) else []
    make = dict if records.is_typed_dict(cls) else functools.partial(_with_late_fields, cls, late) if late else cls
    config = getattr(cls, "__struct_config__", None)
    return custom_record(make, members_of(annotation) or [], lambda field: target_of(field, careful), {}, config)


def _with_late_fields(cls: Any, late: list[str], /, **fields: Any) -> Any:
    """A dataclass with fields that its `__init__` does not take."""
    afterwards = {name: fields.pop(name) for name in late if name in fields}
    record = cls(**fields)
    for name, value in afterwards.items():
        object.__setattr__(record, name, value)
    return record


def _is_native(record: Any) -> bool:
    cls = get_origin(record) or record
    if dataclasses.is_dataclass(cls):
        return all(field.init for field in dataclasses.fields(cls)) and _is_supported(record)
    array_like = records.is_named_tuple(cls) or (issubclass(cls, msgspec.Struct) and cls.__struct_config__.array_like)
    return not array_like and _is_supported(record)


def _is_supported(annotation: Any) -> bool:
    try:
        msgspec.msgpack.Decoder(annotation)
    except (TypeError, NameError):
        return False
    return True


def _best_fitting(targets: list[Any], names: list[set[str]], value: Any) -> Any:
    """The value as one member of a union; of several records, as the one that keeps the most fields."""
    if type(value) in targets:
        return value
    keys = value.keys() if isinstance(value, dict) else set()
    ranked = sorted(zip(targets, names, strict=True), key=lambda pair: (-len(pair[1] & keys), len(pair[1])))
    for target, _ in ranked:
        with suppress(msgspec.ValidationError):
            return convert(value, target)
    return convert(value, ranked[0][0])


def _checked(target: Any, outline: Any, value: Any) -> Any:
    built = convert(value, target)
    convert(datetime.combine(built, built.timetz()) if isinstance(built, datetime) else built, outline)
    return built


def _one_of(choices: tuple[Any, ...], value: Any) -> Any:
    for choice in choices:
        plain = choice.value if isinstance(choice, enum.Enum) else choice
        if type(plain) is type(value) and plain == value:
            return choice
    raise ValueError(f"Invalid enum value {value!r}")


def _instance(cls: type, value: Any) -> Any:
    if not isinstance(value, cls):
        raise ValueError(f"Expected `{cls.__name__}`, got `{type(value).__name__}`")
    return value


def _tensor(value: Any) -> Any:
    """It shares the memory of the array that came. Numbers and lists get PyTorch's own default types."""
    return sys.modules["torch"].as_tensor(value)


def _array(dtype: Any, value: Any) -> Any:
    import numpy

    if not isinstance(value, list | numpy.ndarray):
        raise ValueError(f"Expected `array`, got `{type(value).__name__}`")
    return tables.cast(numpy.asarray(value), dtype)
