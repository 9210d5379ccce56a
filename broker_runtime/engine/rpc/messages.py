"""Packets to and from the messages of a generated .proto file. A value that does not fit raises ValueError."""

import functools
import itertools
import struct
from collections.abc import Callable
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec
from msgspec.structs import replace

from broker_runtime.api.types import ANY, Type
from broker_runtime.data import arrays
from broker_runtime.data.convert import LINK, MISSING, Unreadable, converter
from broker_runtime.data.schema.annotations import SCALARS
from broker_runtime.data.schema.records import is_instance
from broker_runtime.encoding import json_text
from broker_runtime.engine.rpc.layout import AS_TEXT, expressible, is_boxed_field, is_boxed_item, is_message

_LIST = Type("list")
_MISFITS = (TypeError, ValueError, OverflowError, struct.error, msgspec.MsgspecError)
_converter = functools.lru_cache(maxsize=256)(functools.partial(converter, policy=LINK))


def read_packet(message: Any, type: Type) -> Any:
    laid_out = expressible(type)
    try:
        return _converter(type)(_read_item(message, laid_out, boxed=not is_message(laid_out)))
    except _MISFITS as error:
        raise ValueError(_unreadable(error).sentence("The packet")) from None


def write_packet(message: Any, type: Type, packet: Any) -> Any:
    laid_out = expressible(type)
    try:
        _write_item(message, laid_out, _converter(type)(packet), boxed=not is_message(laid_out))
    except _MISFITS as error:
        raise ValueError(_unreadable(error).sentence("The packet")) from None
    return message


def _unreadable(error: Exception) -> Unreadable:
    return error if isinstance(error, Unreadable) else Unreadable(MISSING, f"{str(error).rstrip('.')}.")


def _within(step: str | int, work: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except _MISFITS as error:
        raise _unreadable(error).within(step) from None


def _read(value: Any, type: Type) -> Any:
    """From a message, or from a scalar that a message held."""
    if type.kind == "record":
        return _read_record(value, type)
    if type.kind == "array":
        return arrays.from_buffer(value.dtype, list(value.shape), memoryview(value.data))
    return _read_any(value) if type.kind == "any" else value


def _read_record(message: Any, type: Type) -> dict[str, Any]:
    record = {}
    for field, slot in zip(type.fields, message.DESCRIPTOR.fields, strict=True):
        item = _within(field.name, _get, message, slot.name, expressible(field.type))
        is_empty = field.type.kind in ("list", "map") and not field.type.nullable and not item
        if field.required or not (item is None or is_empty):  # or else the receiver's default applies
            record[field.name] = item
    return record


def _get(message: Any, name: str, type: Type) -> Any:
    value, item = getattr(message, name), expressible(type.item or ANY)
    if is_boxed_field(type):
        return _get(value, "value", replace(type, nullable=False)) if message.HasField(name) else None
    if type.kind == "list":
        return [_within(index, _read_item, each, item, is_boxed_item(item)) for index, each in enumerate(value)]
    if type.kind == "map":
        return {key: _within(str(key), _read_item, value[key], item, is_boxed_item(item)) for key in sorted(value)}
    can_be_unset = is_message(type) or message.DESCRIPTOR.fields_by_name[name].containing_oneof is not None
    return None if can_be_unset and not message.HasField(name) else _read(value, type)


def _read_item(value: Any, type: Type, boxed: bool) -> Any:
    return _get(value, "value", type) if boxed else _read(value, type)


def _read_any(message: Any) -> Any:
    slot = message.WhichOneof("kind")
    if slot is None:
        return None
    value = getattr(message, slot)
    match slot.removesuffix("_value"):
        case "list":
            return _get(value, "items", _LIST)
        case "record":
            return _get(value, "fields", Type("map"))
        case "map":
            return dict(zip(map(_hashable, _get(value, "keys", _LIST)), _get(value, "items", _LIST), strict=True))
        case "big_int":
            return int(value)
        case "json":
            return msgspec.json.decode(value)
        case kind:
            return _converter(Type(kind))(value) if kind in AS_TEXT else _read(value, Type(kind))


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def _write(message: Any, type: Type, value: Any) -> None:
    message.SetInParent()
    if type.kind == "any":
        _write_any(message, value)
    elif type.kind == "array":
        _write_array(message, value)
    else:
        for field, slot in zip(type.fields, message.DESCRIPTOR.fields, strict=True):
            _within(field.name, _set, message, slot.name, expressible(field.type), value.get(field.name))


def _set(message: Any, name: str, type: Type, value: Any) -> None:
    if value is None:
        return
    target = getattr(message, name)
    if is_boxed_field(type):
        target.SetInParent()
        _set(target, "value", replace(type, nullable=False), value)
    elif type.kind in ("list", "map"):
        (_set_list if type.kind == "list" else _set_map)(target, expressible(type.item or ANY), value)
    elif is_message(type):
        _write(target, type, value)
    else:
        setattr(message, name, _scalar(value))


def _set_list(target: Any, item: Type, values: list[Any]) -> None:
    if is_boxed_item(item) or is_message(item):
        for index, value in enumerate(values):
            _within(index, _write_item, target.add(), item, value, is_boxed_item(item))
    else:
        target.extend(map(_scalar, values) if item.kind in AS_TEXT else values)


def _set_map(target: Any, item: Type, values: dict[Any, Any]) -> None:
    for key, value in values.items():
        if is_boxed_item(item) or is_message(item):
            _within(str(key), _write_item, target[key], item, value, is_boxed_item(item))
        else:
            target[key] = _scalar(value)


def _write_item(message: Any, type: Type, value: Any, boxed: bool) -> None:
    if boxed:
        _set(message, "value", type, value)
    else:
        _write(message, type, value)


def _scalar(value: Any) -> Any:
    if isinstance(value, timedelta):
        has_nanoseconds = getattr(value, "nanoseconds", 0)
        plain = value if has_nanoseconds else timedelta(value.days, value.seconds, value.microseconds)
        return msgspec.json.decode(json_text.encode(plain))
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value) if isinstance(value, Decimal | UUID) else value


def _write_any(message: Any, value: Any) -> None:
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        message.record_value.SetInParent()
        _set_map(message.record_value.fields, ANY, value)
    elif isinstance(value, dict):
        _set_list(message.map_value.keys, ANY, list(value))
        _set_list(message.map_value.items, ANY, list(value.values()))
    elif isinstance(value, list | tuple):
        message.list_value.SetInParent()
        _set_list(message.list_value.items, ANY, list(value))
    elif is_instance(value, "numpy", "ndarray"):
        _write_array(message.array_value, value)
    elif value is not None:
        setattr(message, *_slot_for(value))


def _slot_for(value: Any) -> tuple[str, Any]:
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return "big_int_value", str(value)
    for cls, kind in SCALARS.items():
        if isinstance(value, cls):
            return f"{kind}_value", _scalar(value)
    raise ValueError(f"the RPC has no form for the type {type(value).__name__}")


def _write_array(message: Any, value: Any) -> None:
    if is_instance(value, "numpy", "ndarray"):
        message.dtype, message.data = value.dtype.str, bytes(arrays.buffer_of(value))
        message.shape.extend(value.shape)
        return
    # A broker that feeds a NumPy brick has lists, and no NumPy.
    items = [value]
    while items and isinstance(items[0], list):
        if len({len(row) if isinstance(row, list) else None for row in items}) > 1:
            raise ValueError("the rows of an array must be of one length")
        message.shape.append(len(items[0]))
        items = list(itertools.chain.from_iterable(items))
    message.dtype, code = ("<i8", "q") if items and all(isinstance(item, int) for item in items) else ("<f8", "d")
    message.data = struct.pack(f"<{len(items)}{code}", *items)
