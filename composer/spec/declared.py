"""Converts values to declared settings key by key, so that one mistake does not hide the next."""

import functools
import sys
from collections.abc import Collection
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import inspect as kinds

from broker_runtime.system.variables import references
from broker_runtime.system.wording import closest, listed, quoted, suggestion
from broker_runtime.units import from_unit
from composer.errors import Mistake
from composer.spec.document import Location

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
        stated = {key: value for key, value in given.items() if key in fields and not _is_blank(fields[key], value)}
        values = {key: self.value(fields[key].type, value, at / key) for key, value in stated.items()}
        return {key: value for key, value in values.items() if value is not _REFUSED}

    def value(self, declared: Any, given: Any, at: Location) -> Any:
        choices = _choices(declared)
        nested = next((choice for choice in choices if _is_struct(choice)), None)
        if nested and isinstance(given, dict):
            return self.struct(nested, given, at, quoted(at.path[-1])) or _REFUSED
        may_wait = self.variables and isinstance(given, str)
        if isinstance(given, dict | list):
            if (items := self.items(choices, given, at)) is not None:
                given, may_wait = items, self.variables
        elif str in choices and not {int, float, bool, Any} & set(choices):
            given = at.spelling(given)
        elif int in choices and isinstance(given, int) and abs(given) > sys.maxsize:
            self.mistakes.append(at.mistake("This number is too large. Write a smaller one."))
            return _REFUSED
        if given is _REFUSED or (may_wait and any(references(given))):
            return given
        try:
            return msgspec.convert(given, declared, dec_hook=from_unit)
        except msgspec.ValidationError as error:
            self.mistakes.append(at.mistake(_refusal(declared, given, str(error))))
            return _REFUSED

    def items(self, choices: list[Any], given: dict[str, Any] | list[Any], at: Location) -> Any:
        """Converted one by one; None where no such collection is declared."""
        for origin, arguments in ((get_origin(choice), get_args(choice)) for choice in choices):
            if origin is dict and isinstance(given, dict):
                keys = [self.value(arguments[0], key, at.called(at.place) / key) for key in given]
                values = [self.value(arguments[1], value, at / key) for key, value in given.items()]
                return _REFUSED if _REFUSED in keys + values else dict(zip(keys, values, strict=True))
            if (origin is list or arguments[1:] == (...,)) and isinstance(given, list):
                values = [self.value(arguments[0], value, at / index) for index, value in enumerate(given)]
                return _REFUSED if _REFUSED in values else values
        return None


def build(declared: type[S], values: dict[str, Any]) -> S | None:
    fields = fields_of(declared)
    if any(field.required and key not in values for key, field in fields.items()):
        return None
    return declared(**{fields[key].name: value for key, value in values.items()})


def _is_blank(field: msgspec.structs.FieldInfo, value: Any) -> bool:
    """In YAML, a list or an object whose entries are all commented out is null."""
    return value is None and (
        field.default_factory is not msgspec.NODEFAULT or isinstance(field.default, msgspec.Struct)
    )


def _choices(declared: Any) -> list[Any]:
    if get_origin(declared) is Annotated:
        return _choices(get_args(declared)[0])
    if get_origin(declared) in (Union, UnionType):
        return [choice for member in get_args(declared) for choice in _choices(member)]
    return [declared]


def _is_struct(declared: Any) -> bool:
    return isinstance(declared, type) and issubclass(declared, msgspec.Struct) and not declared.__struct_config__.tag


def _refusal(declared: Any, given: Any, error: str) -> str:
    """Our words for what msgspec refused."""
    if " - at `" in error:
        return f"{error}."
    words = [str(word) for choice in _choices(declared) if get_origin(choice) is Literal for word in get_args(choice)]
    meant = closest(given, words) if isinstance(given, str) else None
    mend = f" Did you mean {quoted(meant)}?" if meant else ""
    if isinstance(given, str) and any(references(given)):
        mend = " This key is fixed when the solution is built, so it cannot hold a variable."
    return f"Expected {_wanted(kinds.type_info(declared))}, but got {quoted(given)}.{mend}"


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
