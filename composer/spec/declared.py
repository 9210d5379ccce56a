"""Converts values to declared settings key by key, so that one mistake does not hide the next."""

import functools
import re
from collections.abc import Collection
from typing import Any, TypeVar

import msgspec
from msgspec import inspect as kinds

from broker_runtime.variables import references
from composer.errors import Mistake
from composer.spec.document import Location
from composer.spec.units import Quantity
from composer.spec.wording import closest, listed, quoted, suggestion

S = TypeVar("S", bound=msgspec.Struct)
_REFUSED = object()
_WORDS: dict[type, str] = {
    kinds.BoolType: "true or false",
    kinds.IntType: "a whole number",
    kinds.FloatType: "a number",
    kinds.StrType: "text",
    kinds.DictType: "an object",
    kinds.StructType: "an object",
    kinds.ListType: "a list",
    kinds.VarTupleType: "a list",
}
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


@functools.cache
def fields_of(declared: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(declared)}


def from_unit(declared: type, value: Any) -> Any:
    if isinstance(declared, type) and issubclass(declared, Quantity):
        return declared.parse(value)
    raise NotImplementedError


class Converter:
    """Collects mistakes as it goes. With `variables`, a value that holds ${NAME} is left to be checked at start."""

    def __init__(self, mistakes: list[Mistake], variables: bool = False) -> None:
        self.mistakes = mistakes
        self.variables = variables

    def struct(self, declared: type[S], given: Any, at: Location, what: str) -> S | None:
        """Defaults stand in for refused values. None, where a required one is refused or missing."""
        return build(declared, self.entries(declared, given, at, what))

    def entries(
        self, declared: type[msgspec.Struct], given: Any, at: Location, what: str, also: Collection[str] = ()
    ) -> dict[str, Any]:
        """The accepted values by key. The keys in `also` are someone else's to convert."""
        if not isinstance(given, dict):
            self.mistakes.append(at.mistake(f"Expected an object, but got {quoted(given)}."))
            return {}
        fields = fields_of(declared)
        unknown = [key for key in given if key not in fields and key not in also]
        for key in unknown:
            mend = suggestion(key, [*fields, *also], "Its keys are")
            self.mistakes.append(at.key_mistake(key, f"{quoted(key)} is not a key of {what}.{mend}"))
        misspelt = {closest(key, [*fields, *also]) for key in unknown}
        for key, field in fields.items():
            if field.required and key not in given and key not in misspelt:
                self.mistakes.append(at.mistake(f"{what[0].upper()}{what[1:]} needs {quoted(key)}. Add it."))
        values = {key: self.value(fields[key].type, value, at / key) for key, value in given.items() if key in fields}
        return {key: value for key, value in values.items() if value is not _REFUSED}

    def value(self, declared: Any, given: Any, at: Location) -> Any:
        choices = _choices(_kind_of(declared))
        given = _as_spelled(choices, given, at)
        if self.variables and any(references(given)):
            return given
        nested = next((kind.cls for kind in choices if isinstance(kind, kinds.StructType) and not kind.tag), None)
        if nested and isinstance(given, dict):
            return self.struct(nested, given, at, quoted(at.path[-1])) or _REFUSED
        try:
            return msgspec.convert(given, declared, dec_hook=from_unit)
        except msgspec.ValidationError as error:
            self.mistakes.extend(_refusals(_kind_of(declared), given, at, str(error)))
            return _REFUSED


def build(declared: type[S], values: dict[str, Any]) -> S | None:
    fields = fields_of(declared)
    if any(field.required and key not in values for key, field in fields.items()):
        return None
    return declared(**{fields[key].name: value for key, value in values.items()})


@functools.cache
def _cached_kind(declared: Any) -> kinds.Type:
    return kinds.type_info(declared)


def _kind_of(declared: Any) -> kinds.Type:
    try:
        return _cached_kind(declared)
    except TypeError:  # an annotation that cannot be hashed
        return kinds.type_info(declared)


def _choices(kind: kinds.Type) -> list[kinds.Type]:
    if isinstance(kind, kinds.Metadata):
        return _choices(kind.type)
    if isinstance(kind, kinds.UnionType):
        return [choice for member in kind.types for choice in _choices(member)]
    return [kind]


def _inner(choices: list[kinds.Type], given: Any) -> kinds.Type | None:
    """The declared type of the items or values of `given`."""
    for kind in choices:
        if isinstance(kind, kinds.DictType) and isinstance(given, dict):
            return kind.value_type
        if isinstance(kind, kinds.CollectionType) and isinstance(given, list):
            return kind.item_type
    return None


def _as_spelled(choices: list[kinds.Type], given: Any, at: Location) -> Any:
    """Where only text will do, `3.10` or `8080` means what it spells."""
    inner = _inner(choices, given)
    if inner and not isinstance(inner, kinds.AnyType):
        if isinstance(given, dict):
            return {key: _as_spelled(_choices(inner), value, at / key) for key, value in given.items()}
        return [_as_spelled(_choices(inner), value, at / index) for index, value in enumerate(given)]
    scalars = {type(kind) for kind in choices if not isinstance(kind, kinds.NoneType | kinds.CollectionType)}
    return at.spelling(given) if scalars == {kinds.StrType} else given


def _refusals(kind: kinds.Type, given: Any, at: Location, error: str) -> list[Mistake]:
    """Our words for what msgspec refused, at the item that it means."""
    choices = _choices(kind)
    inner = _inner(choices, given)
    if inner and (found := re.search(r" - at `\$\[(\d+)\]`$", error)):
        return _refusals(inner, given[int(found[1])], at / int(found[1]), "")
    if inner and given and isinstance(given, dict):
        if " - at `key`" in error:
            keys = next(choice.key_type for choice in choices if isinstance(choice, kinds.DictType))
            pattern = getattr(_choices(keys)[0], "pattern", None) or ""
            wrong = [key for key in given if not re.search(pattern, key)] or list(given)[:1]
            return [at.key_mistake(key, f"Expected {_wanted(keys)}, but got {quoted(key)}.") for key in wrong]
        return [at.mistake(f"Expected {_wanted(inner)} for each key. {error.partition(' - at ')[0]}.")]
    if " - at `" in error or "Object " in error:
        return [at.mistake(f"{error}.")]
    words = [str(value) for choice in choices if isinstance(choice, kinds.LiteralType) for value in choice.values]
    meant = closest(given, words) if isinstance(given, str) else None
    mend = f" Did you mean {quoted(meant)}?" if meant else ""
    if isinstance(given, str) and any(references(given)):
        mend = " This key is fixed when the solution is built, so it cannot hold a variable."
    return [at.mistake(f"Expected {_wanted(kind)}, but got {quoted(given)}.{mend}")]


def _wanted(kind: kinds.Type) -> str:
    if isinstance(kind, kinds.Metadata):
        return str((kind.extra or {}).get("wanted") or _wanted(kind.type))
    if isinstance(kind, kinds.UnionType):
        return " or ".join(_wanted(member) for member in kind.types if not isinstance(member, kinds.NoneType))
    if isinstance(kind, kinds.LiteralType):
        return "one of " + listed(map(quoted, kind.values))
    if isinstance(kind, kinds.CustomType):
        return getattr(kind.cls, "WANTED", kind.cls.__name__)
    limits = [f"{word} {value}" for name, word in _BOUNDS.items() if (value := getattr(kind, name, None)) is not None]
    limits += ["not empty"] if getattr(kind, "min_length", None) else []
    limits += [f"at most {most} long"] if (most := getattr(kind, "max_length", None)) else []
    limits += [f"matching {pattern}"] if (pattern := getattr(kind, "pattern", None)) else []
    word = _WORDS.get(type(kind)) or "a " + type(kind).__name__.removesuffix("Type").lower()
    return f"{word} ({', '.join(limits)})" if limits else word
