"""One value as MessagePack, with nothing lost.

msgspec is the faster encoder, but it writes decimals, times and UUIDs as text and cannot be told otherwise. So it gets
only values that have been seen to hold none, and ormsgpack gets the rest.
"""

import dataclasses
import functools
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec
import ormsgpack
from ormsgpack import packb

from broker_runtime.data.codec.extensions import restore, simplifier_of, simplify
from broker_runtime.data.schema.models import is_model
from broker_runtime.data.schema.records import alternatives, attributes_of, is_named_tuple, members_of
from broker_runtime.errors import RunError

MAX_DEPTH = 200
WIDE = 8  # fields, above which code for each costs more than it saves
_DEEPEST_CHECK, _MOST_CHECKED = 3, 20  # nested records that an encoder's own code looks into

_OPTIONS = (
    ormsgpack.OPT_PASSTHROUGH_BIG_INT
    | ormsgpack.OPT_PASSTHROUGH_DATACLASS  # it would drop fields whose names start with an underscore
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS  # it would read an OrderedDict in the wrong order
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
PLAIN = frozenset({type(None), bool, int, float, str, bytes})
EXTENDED = frozenset({date, datetime, Decimal, UUID})  # the usual values that MessagePack lacks
_encode_plain = msgspec.msgpack.Encoder().encode

decode: Callable[[bytes | memoryview], Any] = msgspec.msgpack.Decoder(ext_hook=restore).decode


class Unencodable(ValueError):
    """A packet holds a value that cannot travel."""


def encode(value: Any) -> bytes:
    try:
        return packb(value, simplify, _OPTIONS)
    except Exception:
        return _encode_stepwise(value, ())


@functools.lru_cache(maxsize=1024)
def encoder_for(cls: type) -> Callable[[Any], bytes]:
    """The fastest encoder for instances of exactly `cls`. Where it raises, `encode` succeeds or says why not."""
    if cls in PLAIN:
        return _encode_plain
    return _record_encoder(cls) if _is_written_whole(cls) or is_named_tuple(cls) else encode


def array_header(count: int) -> bytes:
    return _header(count, 0x90, b"\xdc", b"\xdd")


def map_header(count: int) -> bytes:
    return _header(count, 0x80, b"\xde", b"\xdf")


def _header(count: int, tiny: int, short: bytes, long: bytes) -> bytes:
    if count < 16:
        return bytes((tiny | count,))
    return short + count.to_bytes(2) if count < 2**16 else long + count.to_bytes(4)


def _record_encoder(cls: type) -> Callable[[Any], bytes]:
    """Straight-line code that hands a record of plain values to msgspec. Annotations guide it, but are not trusted."""
    attributes = attributes_of(cls) or {}
    scope = {"PLAIN": PLAIN, "encode_plain": _encode_plain, "packb": packb, "simplify": simplify, "encode": encode}
    annotations = _annotations(cls)
    items = (f"{name!r}: {_simplified(it, annotations.get(it, Any), scope)}" for name, it in attributes.items())
    fields = "{" + ", ".join(items) + "}"
    if (
        dataclasses.is_dataclass(cls)
        and len(attributes) > WIDE
        and not any("__slots__" in vars(c) for c in cls.__mro__)
    ):
        body = (
            f"packb(record.__dict__ if len(record.__dict__) == {len(attributes)} else {fields}, simplify, {_OPTIONS})"
        )
    else:
        plain, other = "encode_plain(record)", "encode(record)"
        if not issubclass(cls, msgspec.Struct):
            # Making a Struct and writing that is quicker than msgspec's way with any other record.
            names = {f"f{index}": name for index, name in enumerate(attributes)}
            scope["Twin"] = msgspec.defstruct("Twin", list(names), rename=names, gc=False)
            values = ", ".join(f"record.{attribute}" for attribute in attributes.values())
            plain, other = f"encode_plain(Twin({values}))", f"packb({fields}, simplify, {_OPTIONS})"
        body = f"{plain} if {_plainness('record', cls, scope, depth=0)} else {other}"
    encoder: Callable[[Any], bytes] = eval(f"lambda record: {body}", scope)
    return encoder


def _simplified(attribute: str, annotation: Any, scope: dict[str, Any]) -> str:
    """The expression for a field. It spares the encoder's call back, where the value is as annotated."""
    value = f"record.{attribute}"
    for cls in (it for it in EXTENDED if it in alternatives(annotation)):
        scope[cls.__name__], scope[f"simplify_{cls.__name__}"] = cls, simplifier_of(cls)
        return f"simplify_{cls.__name__}({value}) if type({value}) is {cls.__name__} else {value}"
    return value


def _annotations(cls: type) -> dict[str, Any]:
    """By attribute."""
    try:
        return {member.attribute: member.annotation for member in members_of(cls) or ()}
    except RunError:
        return dict.fromkeys((attributes_of(cls) or {}).values(), Any)


def _plainness(record: str, cls: type, scope: dict[str, Any], depth: int) -> str:
    """The expression that tells whether msgspec would lose nothing of `record`."""
    checks = []
    for attribute, annotation in _annotations(cls).items():
        value = f"{record}.{attribute}"
        ways = []
        for expected in alternatives(annotation):
            if expected in (int, float, str, bool, bytes):
                ways.append(f"type({value}) is {expected.__name__}")  # quicker than a look into PLAIN
            elif _is_written_whole(expected) and depth < _DEEPEST_CHECK and len(scope) < _MOST_CHECKED:
                scope[name := f"Class{len(scope)}"] = expected
                ways.append(f"type({value}) is {name} and {_plainness(value, expected, scope, depth + 1)}")
        checks.append(f"({' or '.join([*ways, f'type({value}) in PLAIN'])})")
    return " and ".join(checks) or "True"


def _is_written_whole(cls: Any) -> bool:
    """Whether msgspec writes this class as a map of all its fields."""
    if isinstance(cls, type) and issubclass(cls, msgspec.Struct):
        return not (cls.__struct_config__.array_like or cls.__struct_config__.omit_defaults)
    is_dataclass = isinstance(cls, type) and dataclasses.is_dataclass(cls) and not is_model(cls)
    return is_dataclass and all(field.init for field in dataclasses.fields(cls))


def _encode_stepwise(value: Any, path: tuple[Any, ...]) -> bytes:
    """The slow way, which takes any map key and knows where a fault lies."""
    cls = type(value)
    if len(path) > MAX_DEPTH:
        raise Unencodable(f"{_place(path[:3])} contains itself, or is nested more than {MAX_DEPTH} deep.")
    if cls is dict:
        parts = [map_header(len(value))]
        for key, item in value.items():
            parts += _encode_stepwise(_as_key(key), (*path, key)), _encode_stepwise(item, (*path, key))
        return b"".join(parts)
    if cls is list or cls is tuple:
        items = [_encode_stepwise(item, (*path, index)) for index, item in enumerate(value)]
        return b"".join([array_header(len(items)), *items])
    try:
        if cls in PLAIN or cls is ormsgpack.Ext:
            return packb(value, simplify, _OPTIONS)
        simpler = simplify(value)
    except Exception as error:
        name = cls.__qualname__ if cls.__module__ == "builtins" else f"{cls.__module__}.{cls.__qualname__}"
        raise Unencodable(f"{_place(path)} has the type {name}: {error}.") from None
    return _encode_stepwise(simpler, path)


def _as_key(key: Any) -> Any:
    """A map is no key in Python, so a record in that place travels as its values."""
    if (attributes := attributes_of(type(key))) is not None:
        key = tuple(getattr(key, attribute) for attribute in attributes.values())
    elif isinstance(key, frozenset):
        key = tuple(simplify(key))
    return tuple(map(_as_key, key)) if isinstance(key, tuple) else key


def _place(path: tuple[Any, ...]) -> str:
    steps = "".join(f".{step}" if isinstance(step, str) else f"[{step!r}]" for step in path)
    return f'The field "{steps.removeprefix(".").encode(errors="replace").decode()}"' if path else "The packet"
