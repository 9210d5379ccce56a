"""A packet as a person reads it: each large array or run of bytes stands as a short outline."""

from typing import Any

import msgspec
from ormsgpack import Ext

from broker_runtime.data.codec.extensions import ARRAY, array_parts, restore

LARGE = 4096  # bytes
_KINDS = {"b": "bool", "i": "int", "u": "uint", "f": "float", "c": "complex"}


class Bulk:
    def __init__(self, outline: dict[str, Any], value: Ext | bytes) -> None:
        self.outline = outline
        self.value = value

    def __repr__(self) -> str:
        return repr(self.outline)


def outlined(packet: bytes) -> Any:
    """The decoded packet, with a Bulk for each large value. It needs no NumPy for those."""
    return _with_bulk(msgspec.msgpack.decode(packet, ext_hook=_extension))


def has_bulk(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(has_bulk, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Bulk)


def filled_in(shown: Any, original: Any) -> Any:
    """What a person has edited, with each outline that they left alone made whole again."""
    if isinstance(original, Bulk):
        return original.value if shown == original.outline else shown
    if isinstance(shown, dict) and isinstance(original, dict):
        by_name = {str(key): value for key, value in original.items()}
        if shown.keys() - by_name.keys() and has_bulk([by_name[key] for key in by_name.keys() - shown.keys()]):
            raise ValueError("the outline of a large value must stay in its field")
        return {key: filled_in(value, by_name.get(key)) for key, value in shown.items()}
    if isinstance(shown, list) and isinstance(original, list) and has_bulk(original):
        if len(shown) != len(original):
            raise ValueError("a list that holds outlines of large values must keep its length")
        return list(map(filled_in, shown, original))
    return shown


def _extension(code: int, data: memoryview) -> Any:
    if code != ARRAY or data.nbytes <= LARGE:
        return restore(code, data)
    dtype, shape, _ = array_parts(data)
    return Bulk({"dtype": _name_of(dtype), "shape": shape}, Ext(code, bytes(data)))


def _name_of(dtype: str) -> str:
    """As NumPy prints it: "<f4" is "float32"."""
    kind = _KINDS.get(dtype[1], dtype)
    return kind if kind in ("bool", dtype) else f"{kind}{int(dtype[2:]) * 8}"


def _with_bulk(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_bulk(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_bulk, value))
    return Bulk({"bytes": len(value)}, value) if isinstance(value, bytes) and len(value) > LARGE else value
