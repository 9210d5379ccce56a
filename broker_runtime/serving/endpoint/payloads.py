"""From a caller's body to a packet, or to a refusal that names the field."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from broker_runtime.api.types import ANY, Field, Type
from broker_runtime.data.codec.packets import Unencodable, encode
from broker_runtime.data.convert import CELL, REQUEST, Notation, Unreadable, converter
from broker_runtime.encoding.json_values import decode_json
from broker_runtime.mapping import REST, Mapper, as_rows
from broker_runtime.serving.endpoint.framing import JSON
from broker_runtime.serving.endpoint.refusal import Refusal
from broker_runtime.serving.endpoint.uploads import Uploads
from broker_runtime.system.text import without_mark

FORM_TEXT = Notation(holds="str")  # text stays text wherever no other type is declared
MAX_DEPTH = 64
TOO_DEEP = f"The JSON is nested more than {MAX_DEPTH} deep."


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
        self.uploads = Uploads(self.type)
        self._read, self._read_cells = converter(self.type, REQUEST), converter(self.type, CELL, FORM_TEXT)
        # Keeping every digit takes fifty times as long for a vector of floats.
        self._decode: Callable[[bytes], Any] = decode_json if _may_hold_decimals(self.type) else msgspec.json.decode
        self._mapper = Mapper(target, mapping) if mapping else None

    def packet(self, body: bytes, content_type: bytes = JSON, target: bytes = b"") -> bytes:
        if content_type != JSON and (cells := self.uploads.read(content_type, target, body)) is not None:
            return self.packet_of(cells, are_cells=True)
        return self.packet_of(self.parsed(body))

    def parsed(self, body: bytes) -> Any:
        try:
            value = self._decode(without_mark(body))
        except RecursionError:
            raise Refusal(400, TOO_DEEP) from None
        except (ValueError, ArithmeticError) as error:
            mend = ' To send a file as it is, give its "Content-Type".' if self.uploads.takes_raw else ""
            raise Refusal(400, f"The body is not JSON in UTF-8 ({error}).{mend}") from None
        if len(body) > 2 * MAX_DEPTH and body.count(b"[") + body.count(b"{") > MAX_DEPTH and _is_too_deep(value):
            raise Refusal(400, TOO_DEEP)
        return value

    def packet_of(self, value: Any, are_cells: bool = False) -> bytes:
        try:
            value = self._read_cells(value) if are_cells else self._read(value)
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


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        inner = (item for outer in level for item in (outer.values() if type(outer) is dict else _items(outer)))
        level = [item for item in inner if type(item) in (dict, list)]
    return bool(level)


def _items(value: Any) -> list[Any]:
    return value if type(value) is list else []
