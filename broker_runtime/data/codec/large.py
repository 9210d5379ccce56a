"""A packet with large buffers, encoded in pieces, so that each buffer is copied once: to where the packet is to lie."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from broker_runtime.data import arrays
from broker_runtime.data.codec.extensions import ARRAY, array_head, array_parts, restore, simplify
from broker_runtime.data.codec.values import array_header, encode, map_header
from broker_runtime.data.schema.records import attributes_of, is_tensor

LARGE = 1 << 16  # bytes; from here on, MessagePack gives a length in four
MOST_VISITED = 200  # values; Python is far slower at small ones than the encoder is

Piece = bytes | bytearray | memoryview
Join = Callable[[Sequence[Piece]], bytes]


def pieces_of(value: Any) -> list[Piece]:
    """Joined, they are `encode(value)`. Some are the value's own buffers, so copy them before it can change."""
    pieces: list[Piece] = []
    _add(value, pieces, MOST_VISITED)
    return pieces


def _in_place(code: int, data: memoryview) -> Any:
    return arrays.view_of(*array_parts(data)) if code == ARRAY else restore(code, data)


# Its arrays are views of the packet, so no brick may be given one.
decode_in_place: Callable[[Piece], Any] = msgspec.msgpack.Decoder(ext_hook=_in_place).decode


def _add(value: Any, pieces: list[Piece], visits: int) -> int:
    """Returns how many `visits` are left."""
    cls = value.__class__
    if cls in (bytes, bytearray) and len(value) >= LARGE:
        pieces += b"\xc6" + len(value).to_bytes(4), value
    elif cls is dict and len(value) <= visits and all(key.__class__ is str for key in value):
        visits -= len(value)
        pieces.append(map_header(len(value)))
        for key, item in value.items():
            pieces.append(encode(key))
            visits = _add(item, pieces, visits)
    elif cls in (list, tuple) and len(value) <= visits:
        visits -= len(value)
        pieces.append(array_header(len(value)))
        for item in value:
            visits = _add(item, pieces, visits)
    elif cls.__module__ == "builtins":
        pieces.append(encode(value))
    elif _is_large_array(value):
        head, buffer = array_head(value), arrays.buffer_of(value)
        pieces += b"\xc9%b%c%b" % ((len(head) + len(buffer)).to_bytes(4), ARRAY, head), buffer
    elif attributes_of(cls) is not None or is_tensor(cls):
        return _add(simplify(value), pieces, visits)
    else:
        pieces.append(encode(value))
    return visits


def _is_large_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return bool(numpy and value.__class__ is numpy.ndarray and value.nbytes >= LARGE and arrays.is_raw(value))
