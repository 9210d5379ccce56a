"""From a caller's JSON to a packet, or to a refusal that names the field."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from broker_runtime.api.types import ANY, Field, Type
from broker_runtime.data.codec.packets import Unencodable, encode
from broker_runtime.data.convert import REQUEST, Unreadable, converter
from broker_runtime.encoding.json_values import decode_json
from broker_runtime.mapping import REST, Mapper, as_rows
from broker_runtime.serving.endpoint.pending import Refusal
from broker_runtime.system.text import without_mark

MAX_DEPTH = 64


def request_type(target: Type, mapping: Mapping[str, str | int]) -> Type:
    """The target as callers spell it. A field that the mapping fills from or into a nested place is left open."""
    if not mapping:
        return target
    if target.kind != "record":
        return ANY
    fields = []
    for field in target.fields:
        names = (field.name, str(field.tag))
        sources = [source if key in names else 0 for key, source in mapping.items() if key.split(".")[0] in names]
        name = sources[0] if sources else field.name
        if isinstance(name, str) and name != REST and not (sources and "." in name):
            fields.append(replace(field, name=name))
    return replace(target, fields=(*fields, Field(REST, ANY, 0)))


class Payloads:
    def __init__(self, target: Type, mapping: Mapping[str, str | int]) -> None:
        self.type = request_type(target, mapping)
        self._read = converter(self.type, REQUEST)
        # Keeping every digit takes fifty times as long for a vector of floats.
        self._decode: Callable[[bytes], Any] = decode_json if _may_hold_decimals(self.type) else msgspec.json.decode
        self._mapper = Mapper(target, mapping) if mapping else None

    def packet(self, body: bytes) -> bytes:
        try:
            value = self._read(_parsed(body, self._decode))
        except Unreadable as error:
            raise Refusal(422, error.sentence("The request"), error.field) from None
        if self._mapper:
            chunk = self._mapper.records([value])
            for rejected in chunk.rejected:
                field = rejected.where.removeprefix("column ")
                raise Refusal(422, f'The field "{field}": {rejected.cause}' if field else rejected.cause, field)
            [value] = as_rows(chunk.packets)
        return encoded(value)


def encoded(packet: Any) -> bytes:
    if packet is None:
        raise Refusal(422, "The request is null, which no packet can be.")
    try:
        return encode(packet)
    except Unencodable as error:
        raise Refusal(422, str(error)) from None


def _may_hold_decimals(type_: Type) -> bool:
    inner = [field.type for field in type_.fields] + ([type_.item or ANY] if type_.kind in ("list", "map") else [])
    return type_.kind in ("any", "decimal") or any(map(_may_hold_decimals, inner))


def _parsed(body: bytes, decode: Callable[[bytes], Any]) -> Any:
    too_deep = Refusal(400, f"The JSON is nested more than {MAX_DEPTH} deep.")
    try:
        value = decode(without_mark(body))
    except RecursionError:
        raise too_deep from None
    except (ValueError, ArithmeticError) as error:
        raise Refusal(400, f"The body is not JSON in UTF-8 ({error}).") from None
    level = [value] if body.count(b"[") + body.count(b"{") > MAX_DEPTH else []
    for _ in range(MAX_DEPTH):
        if not level:
            return value
        inner = (item for outer in level for item in (outer.values() if type(outer) is dict else _items(outer)))
        level = [item for item in inner if type(item) in (dict, list)]
    if level:
        raise too_deep
    return value


def _items(value: Any) -> list[Any]:
    return value if type(value) is list else []
