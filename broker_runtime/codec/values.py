"""One value as MessagePack, with nothing lost.

msgspec is the faster encoder, but it writes decimals, times and UUIDs as text and cannot be told otherwise. So it gets
only values that have been seen to hold none, and ormsgpack gets the rest.
"""

import functools
from collections.abc import Callable
from typing import Any

import msgspec
import ormsgpack
from ormsgpack import packb

from broker_runtime.codec.extensions import restore, simplify
from broker_runtime.schema.records import attributes_of, is_named_tuple

MAX_DEPTH = 200

_OPTIONS = (
    ormsgpack.OPT_PASSTHROUGH_BIG_INT
    | ormsgpack.OPT_PASSTHROUGH_DATACLASS  # it would drop fields whose names start with an underscore
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS  # it would read an OrderedDict in the wrong order
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
PLAIN = frozenset({type(None), bool, int, float, str, bytes})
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
    attributes = attributes_of(cls)
    return _record_encoder(cls, attributes) if attributes else encode


def array_header(count: int) -> bytes:
    return _header(count, 0x90, b"\xdc", b"\xdd")


def _header(count: int, tiny: int, short: bytes, long: bytes) -> bytes:
    if count < 16:
        return bytes((tiny | count,))
    return short + count.to_bytes(2) if count < 2**16 else long + count.to_bytes(4)


def _record_encoder(cls: type, attributes: dict[str, str]) -> Callable[[Any], bytes]:
    """Straight-line code that hands a record of plain values to msgspec. Annotations are not trusted for that."""
    checks = " and ".join(f"type(record.{attribute}) in PLAIN" for attribute in attributes.values())
    items = ", ".join(f"{name!r}: record.{attribute}" for name, attribute in attributes.items())
    config = getattr(cls, "__struct_config__", None)
    if config and (config.array_like or config.omit_defaults):
        return encode
    plain = f"{{{items}}}" if is_named_tuple(cls) else "record"
    source = f"lambda record: encode_plain({plain}) if {checks} else encode(record)"
    encoder: Callable[[Any], bytes] = eval(source, {"PLAIN": PLAIN, "encode_plain": _encode_plain, "encode": encode})
    return encoder


def _encode_stepwise(value: Any, path: tuple[Any, ...]) -> bytes:
    """The slow way, which takes any map key and knows where a fault lies."""
    cls = type(value)
    if len(path) > MAX_DEPTH:
        raise Unencodable(f"{_place(path[:3])} contains itself, or is nested more than {MAX_DEPTH} deep.")
    if cls is dict:
        parts = [_header(len(value), 0x80, b"\xde", b"\xdf")]
        for key, item in value.items():
            parts += _encode_stepwise(key, (*path, key)), _encode_stepwise(item, (*path, key))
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


def _place(path: tuple[Any, ...]) -> str:
    steps = "".join(f".{step}" if isinstance(step, str) else f"[{step!r}]" for step in path)
    return f'The field "{steps.removeprefix(".").encode(errors="replace").decode()}"' if path else "The packet"
