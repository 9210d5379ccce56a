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
from broker_runtime.data.codec.extensions import is_written_as_text
from broker_runtime.data.codec.rounding import is_delicate
from broker_runtime.data.schema import models, protobuf, records
from broker_runtime.data.schema.annotations import SCALARS, type_of
from broker_runtime.data.schema.hints import hints_of
from broker_runtime.data.schema.records import RecordField, alternatives, members_of

_NATIVE_CONTAINERS = (list, tuple, set, frozenset, dict, abc.Sequence, abc.Collection, abc.Mapping, abc.Set)


def packet_target(annotation: Any, careful: bool) -> Any:
    """The target of a whole packet."""
    is_dataclass = dataclasses.is_dataclass(annotation) and not models.is_model(annotation)
    members = members_of(annotation) if is_dataclass else None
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
        if len(members) == 1 or (_is_supported(union) and not self._has_rivals(members)):
            return union
        names = [{field.name for field in members_of(records.bare(member)) or ()} for member in members]
        if not self.careful:
            return custom(functools.partial(_best_fitting, targets, names))
        fast = list(map(_Rewriter(False, self.containers).target, members))
        return custom(functools.partial(_best_fitting_carefully, fast, targets, names))

    def _has_rivals(self, members: list[Any]) -> bool:
        return self.careful and len([member for member in members if member is not type(None)]) > 1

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
        if not isinstance(cls, type) or cls is Any or cls is object or getattr(cls, "_is_protocol", False):
            return Any
        if annotation in self.containers:
            again = functools.cache(lambda: target_of(annotation, self.careful))
            return custom(lambda value: convert(value, again()))
        if models.is_pydantics(cls):
            return _model(cls, self.careful)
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
            target = careful_list(fast, target, type_of(annotation, batch=False), annotation)
        if cls in (abc.Iterator, abc.Generator):
            return custom(lambda value: (item for item in convert(value, target)))
        if cls is abc.MutableSet:
            return custom(lambda value: set(convert(value, target)))
        if cls in _NATIVE_CONTAINERS or cls.__module__ == "collections.abc":
            return target
        make = functools.partial(cls, None) if cls.__name__ == "defaultdict" else cls
        return custom(lambda value: make(convert(value, target)))

    def _native_container(self, annotation: Any) -> Any:
        """The container itself, or else the dict or list that it is made from."""
        cls: Any = get_origin(annotation) or annotation
        inner = dataclasses.replace(self, containers=(*self.containers, annotation))
        targets = tuple(item if item is Ellipsis else inner.target(item) for item in get_args(annotation))
        if issubclass(cls, abc.Mapping) and targets and (key := _record_key(get_args(annotation)[0], targets[0])):
            targets = (key, *targets[1:])
        if cls in _NATIVE_CONTAINERS:
            return annotation if targets == get_args(annotation) else cls[targets]
        if issubclass(cls, abc.Mapping):
            return dict[(*targets, Any, Any)[:2]]  # type: ignore[misc]
        return list[(*targets, Any)[0]]  # type: ignore[misc]

    def _scalar(self, cls: type) -> Any:
        if cls in (type(None), msgspec.UnsetType) or (cls in SCALARS and cls is not memoryview):
            return careful_scalar(cls, type_of(cls)) if self.careful else cls
        if is_written_as_text(cls):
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
    late, keywords = late_fields(cls), models.keywords_of(cls)
    make = functools.partial(_with_late_fields, cls, late, keywords) if late or keywords else cls
    config = getattr(cls, "__struct_config__", None)
    target = functools.partial(target_of, careful=careful)
    return custom_record(dict if records.is_typed_dict(cls) else make, members_of(annotation) or [], target, {}, config)


def _record_key(annotation: Any, target: Any) -> Any:
    """As a map's key, a record has travelled as its values."""
    names = [member.name for member in members_of(records.bare(annotation), sent=True) or ()]
    return names and custom(lambda key: convert(dict(zip(names, key, strict=True)), target))


@functools.lru_cache(maxsize=1024)
def _model(cls: Any, careful: bool) -> Any:
    """pydantic makes it, by its own rules. A field is made beforehand where those would round, or want an instance."""
    validate = models.validator_of(cls)
    is_root = getattr(cls, "__pydantic_root_model__", False)

    @functools.cache
    def prepared() -> list[tuple[str, Any, bool]]:
        members = [it for it in models.taken_fields(cls) if isinstance(it.name, str)] if models.is_model(cls) else []
        judged = ((member, models.wants_instances(cls, member)) for member in members)
        return [(it.name, target_of(it.annotation, careful), always) for it, always in judged if always or careful]

    def build(value: Any) -> Any:
        given = {"root": value} if is_root else value
        for name, target, always in prepared() if type(given) is dict else ():
            if name in given and (always or _needs_care(given[name])):
                try:
                    given = given | {name: convert(given[name], target)}
                except msgspec.ValidationError as error:
                    if _needs_care(given[name]):
                        raise ValueError(f"{error}" if is_root else f"{error} - at `$.{name}`") from None
        return validate(given["root"] if is_root else given)

    return custom(build)


def _needs_care(value: Any) -> bool:
    return records.is_instance(value, "numpy", "ndarray") or is_delicate([value])


def late_fields(cls: Any) -> list[str]:
    """Those that its `__init__` does not take."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else getattr(cls, "__attrs_attrs__", ())
    return [field.name for field in fields if not field.init]


def _with_late_fields(cls: Any, late: list[str], keywords: dict[str, str], /, **fields: Any) -> Any:
    afterwards = {name: fields.pop(name) for name in late if name in fields}
    record = cls(**{keywords.get(name, name): value for name, value in fields.items()})
    for name, value in afterwards.items():
        object.__setattr__(record, name, value)
    return record


def _is_native(record: Any) -> bool:
    cls = get_origin(record) or record
    if models.is_attrs(cls) or late_fields(cls):  # msgspec would run no converter of attrs
        return False
    if any(word in repr(hints_of(cls)) for word in ("Self", "~")) and not get_args(record):
        return False  # msgspec would leave those parts as they came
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


def _best_fitting_carefully(fast: list[Any], careful: list[Any], names: list[set[str]], value: Any) -> Any:
    """A member that takes the value as it is comes before one that would convert it, unless it may round."""
    if type(value) in fast:
        return value
    if is_delicate([value]):
        return _best_fitting(careful, names, value)
    return _best_fitting([*fast, *careful], names * 2, value)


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
    array = numpy.asarray(value)
    if isinstance(value, list) and array.dtype.kind == "f" and is_delicate(value):
        array = tables.cast(
            numpy.asarray(value, object), dtype if dtype and dtype(0).dtype.kind in "iu" else numpy.float64
        )
    return tables.cast(array, dtype)
