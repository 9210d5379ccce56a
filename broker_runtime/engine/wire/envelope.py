"""The protobuf message `Envelope` of protos/composer.proto.

A protobuf library would copy the body twice in each direction, and would have to agree with the brick's own version.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

_HEAD, _BODY = b"\x0a", b"\x12"
_encode = msgspec.msgpack.Encoder().encode


def seal(head: msgspec.Struct, body: Sequence[bytes] = ()) -> bytes:
    packed = _encode(head)
    return b"".join([_HEAD, _varint(len(packed)), packed, _BODY, _varint(sum(map(len, body))), *body])


def unseal(data: bytes, heads: msgspec.msgpack.Decoder[Any]) -> tuple[Any, memoryview]:
    head, rest = _field(memoryview(data))
    return heads.decode(head), _field(rest)[0] if rest else rest


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    digits.append(number)
    return bytes(digits)


def _field(data: memoryview) -> tuple[memoryview, memoryview]:
    size, at = 0, 1
    while True:
        size |= (data[at] & 0x7F) << 7 * (at - 1)
        at += 1
        if data[at - 1] < 0x80:
            return data[at : at + size], data[at + size :]
