"""From a caller's JSON to a packet, or to a refusal that names the field."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec
from msgspec.structs import replace

from broker_runtime.api.types import ANY, Field, Type
from broker_runtime.data.codec.packets import Unencodable, encode
from broker_runtime.data.convert import Unreadable
from broker_runtime.data.convert.values import field_reader
from broker_runtime.encoding.json_values import decode_json
from broker_runtime.mapping import REST, Mapper, Notation, as_rows
from broker_runtime.serving.endpoint.desk import Refusal
from broker_runtime.system.text import without_mark

MAX_DEPTH = 64

_NAMES: dict[type, str] = {
    dict: "an object", list: "an array", str: "a string", bool: "true or false", type(None): "null",
    int: "a number", float: "a number", Decimal: "a number",
}  # fmt: skip
_NUMBER = (int, float, Decimal, str)  # a string holds what JSON's numbers cannot, such as NaN
_WRITTEN_AS: dict[str, tuple[type, ...]] = {
    "record": (dict,), "map": (dict,), "list": (list,), "array": (list,), "bool": (bool,), "enum": (str, int),
    "int": _NUMBER, "float": _NUMBER, "decimal": _NUMBER,
}  # fmt: skip
_READY: dict[str, type] = {"str": str, "bool": bool, "int": int, "float": float}

Read = Callable[[Any], Any]


class _Misfit(Exception):
    def __init__(self, problem: str, path: str = "") -> None:
        self.problem, self.path = problem, path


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
        self._read = _reader(self.type)
        # Keeping every digit takes fifty times as long for a vector of floats.
        self._decode: Read = decode_json if _may_hold_decimals(self.type) else msgspec.json.decode
        self._mapper = Mapper(target, mapping) if mapping else None

    def packet(self, body: bytes) -> bytes:
        try:
            value = self._read(_parsed(body, self._decode))
        except _Misfit as misfit:
            field = misfit.path.removeprefix(".")
            subject = f'The field "{field}"' if field else "The request"
            raise Refusal(422, f"{subject} {misfit.problem}", field) from None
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


def _parsed(body: bytes, decode: Read) -> Any:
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


def _reader(type_: Type) -> Read:
    """Stricter than a file's reader, which takes a number for text and an item for a list: callers have a contract."""
    if type_.kind == "any":
        return lambda value: value
    written_as, ready = _WRITTEN_AS.get(type_.kind, (str,)), _ready_class(type_)
    convert = _CONTAINERS.get(type_.kind, _scalar_reader)(type_)

    def read(value: Any) -> Any:
        if type(value) is ready or (value is None and type_.nullable):
            return value
        if type(value) not in written_as:
            raise _Misfit(f"must be {_NAMES[written_as[0]]}, but is {_NAMES[type(value)]}.")
        return convert(value)

    return read


def _ready_class(type_: Type) -> type | None:
    return None if type_.proto else _READY.get(type_.kind)


def _scalar_reader(type_: Type) -> Read:
    convert = field_reader(replace(type_, nullable=False), Notation())

    def read(value: Any) -> Any:
        try:
            return convert(value)
        except Unreadable as error:
            raise _Misfit(f"does not fit: {error}") from None

    return read


def _within(step: str, read: Read, value: Any) -> Any:
    try:
        return read(value)
    except _Misfit as misfit:
        raise _Misfit(misfit.problem, step + misfit.path) from None


def _list_reader(type_: Type) -> Read:
    item = type_.item or ANY
    read_item, ready = _reader(item), _ready_class(item)

    def read(items: list[Any]) -> list[Any]:
        classes = set(map(type, items))
        if item.kind == "any" or classes <= {ready}:
            return items
        if ready is float and classes <= {int, float}:
            with suppress(OverflowError):
                return list(map(float, items))
        return [_within(f"[{index}]", read_item, each) for index, each in enumerate(items)]

    return read


def _map_reader(type_: Type) -> Read:
    read_key, read_item = _scalar_reader(type_.key or ANY), _reader(type_.item or ANY)
    return lambda given: {
        _within(f".{key}", read_key, key): _within(f".{key}", read_item, item) for key, item in given.items()
    }


def _record_reader(type_: Type) -> Read:
    fields = [(field, f".{field.name}", _reader(field.type)) for field in type_.fields if field.name != REST]
    keeps_others = len(fields) < len(type_.fields)

    def read(given: dict[str, Any]) -> dict[str, Any]:
        record = given if keeps_others else {}
        for field, step, read_field in fields:
            if field.name in given:
                record[field.name] = _within(step, read_field, given[field.name])
            elif field.required and field.type.nullable:
                record[field.name] = None
            elif field.required:
                raise _Misfit("is missing.", step)
        return record

    return read


_CONTAINERS = {"list": _list_reader, "map": _map_reader, "record": _record_reader}
