"""Packets in rows: each is one MessagePack value, and a frame's body is an array of them."""

from typing import Any

import msgspec

from broker_runtime.data.codec.reader import Reader
from broker_runtime.data.codec.values import Unencodable, array_header, decode, encode, encoder_for

__all__ = ["Reader", "Unencodable", "as_it_travels", "decode", "encode", "encoder_for", "join", "split"]

_raw_items = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


def join(packets: list[bytes]) -> list[bytes]:
    """The parts of a frame's body, which the caller joins to its own header in one copy."""
    return [array_header(len(packets)), *packets]


def split(body: bytes | memoryview) -> list[bytes]:
    return list(map(bytes, _raw_items(body)))


def as_it_travels(value: Any) -> Any:
    return decode(encode(value))
