"""Packets to and from the messages of a generated .proto file. A value that does not fit raises ValueError."""

import itertools
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, time, timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from broker_runtime.api.types import ANY, Type
from broker_runtime.data import arrays
from broker_runtime.data.schema.annotations import SCALARS
from broker_runtime.data.schema.records import is_instance
from broker_runtime.engine.rpc.layout import AS_TEXT, expressible, is_boxed_field, is_boxed_item, is_message

_ARRAY = Type("array")


def read_packet(message: Any, type: Type) -> Any:
    type = expressible(type)
    return _read(message, type, "") if is_message(type) else _get(message, "value", type, "")


def write_packet(message: Any, type: Type, packet: Any) -> Any:
    type = expressible(type)
    if is_message(type):
        _write(message, type, packet, "")
    else:
        _set(message, "value", type, packet, "")
    return message


class _Misfit(ValueError):
    """One that already names its field."""


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except _Misfit:
        raise
    except (TypeError, ValueError, OverflowError, struct.error, msgspec.MsgspecError) as error:
        subject = f'The field "{place.removeprefix(".")}"' if place else "The packet"
        raise _Misfit(f"{subject} does not fit: {str(error).rstrip('.')}.") from None


def _read(value: Any, type: Type, place: str) -> Any:
    """From a message, or from a scalar that a message held."""
    if type.kind == "record":
        record = {}
        for field, slot in zip(type.fields, value.DESCRIPTOR.fields, strict=True):
            item = _get(value, slot.name, expressible(field.type), f"{place}.{field.name}")
            is_empty = field.type.kind in ("list", "map") and not field.type.nullable and not item
            if field.required or not (item is None or is_empty):  # or else the receiver's default applies
                record[field.name] = item
        return record
    if type.kind == "any":
        return _read_any(value, place)
    if type.kind == "array":
        with _naming(place):
            return arrays.from_buffer(value.dtype, list(value.shape), memoryview(value.data))
    if type.kind in AS_TEXT:
        with _naming(place):
            return msgspec.convert(value, AS_TEXT[type.kind])
    return value


def _get(message: Any, name: str, type: Type, place: str) -> Any:
    value, item = getattr(message, name), expressible(type.item or ANY)
    if is_boxed_field(type):
        return _get(value, "value", replace(type, nullable=False), place) if message.HasField(name) else None
    if type.kind == "list":
        return [_read_item(each, item, f"{place}[{index}]") for index, each in enumerate(value)]
    if type.kind == "map":
        return {key: _read_item(value[key], item, f"{place}[{key!r}]") for key in sorted(value)}
    can_be_unset = is_message(type) or message.DESCRIPTOR.fields_by_name[name].containing_oneof is not None
    return None if can_be_unset and not message.HasField(name) else _read(value, type, place)


def _read_item(value: Any, type: Type, place: str) -> Any:
    return _get(value, "value", type, place) if is_boxed_item(type) else _read(value, type, place)


def _read_any(message: Any, place: str) -> Any:
    slot = message.WhichOneof("kind")
    if slot is None:
        return None
    value = getattr(message, slot)
    with _naming(place):
        match slot.removesuffix("_value"):
            case "list":
                return _get(value, "items", Type("list"), place)
            case "record":
                return {key: _read_any(value.fields[key], f"{place}.{key}") for key in sorted(value.fields)}
            case "map":
                keys = map(_hashable, _get(value, "keys", Type("list"), place))
                return dict(zip(keys, _get(value, "items", Type("list"), place), strict=True))
            case "big_int":
                return int(value)
            case "json":
                return msgspec.json.decode(value)
            case kind:
                return _read(value, Type(kind), place)


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def _write(message: Any, type: Type, value: Any, place: str) -> None:
    message.SetInParent()
    with _naming(place):
        if type.kind == "any":
            _write_any(message, value, place)
        elif type.kind == "array":
            _write_array(message, value)
        else:
            _expect(value, dict)
            for field, slot in zip(type.fields, message.DESCRIPTOR.fields, strict=True):
                if field.required or value.get(field.name) is not None:
                    _set(message, slot.name, expressible(field.type), value.get(field.name), f"{place}.{field.name}")


def _set(message: Any, name: str, type: Type, value: Any, place: str) -> None:
    if value is None and (type.nullable or type.kind == "any"):
        return
    target, item = getattr(message, name), expressible(type.item or ANY)
    nested = is_boxed_item(item) or is_message(item)
    with _naming(place):
        if is_boxed_field(type):
            target.SetInParent()
            _set(target, "value", replace(type, nullable=False), value, place)
        elif type.kind == "list":
            items = _expect(arrays.values_of(value) if is_instance(value, "numpy", "ndarray") else value, list | tuple)
            if not nested:
                target.extend([_scalar(item, each) for each in items])
            for index, each in enumerate(items if nested else ()):
                _write_item(target.add(), item, each, f"{place}[{index}]")
        elif type.kind == "map":
            for key, each in _expect(value, dict).items():
                if nested:
                    _write_item(target[key], item, each, f"{place}[{key!r}]")
                else:
                    target[key] = _scalar(item, each)
        elif is_message(type):
            _write(target, type, value, place)
        else:
            setattr(message, name, _scalar(type, value))


def _write_item(message: Any, type: Type, value: Any, place: str) -> None:
    if is_boxed_item(type):
        _set(message, "value", type, value, place)
    else:
        _write(message, type, value, place)


def _scalar(type: Type, value: Any) -> Any:
    if value is None:
        raise ValueError(f"Expected {type.kind}, got None")
    if type.kind not in AS_TEXT:
        return value
    if not isinstance(value, AS_TEXT[type.kind]):
        value = msgspec.convert(value, AS_TEXT[type.kind])
    if isinstance(value, timedelta):
        return msgspec.to_builtins(timedelta(value.days, value.seconds, value.microseconds))
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _write_any(message: Any, value: Any, place: str) -> None:
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        message.record_value.SetInParent()
        for key, item in value.items():
            _write(message.record_value.fields[key], ANY, item, f"{place}.{key}")
    elif isinstance(value, dict):
        _set(message.map_value, "keys", Type("list"), list(value), place)
        _set(message.map_value, "items", Type("list"), list(value.values()), place)
    elif isinstance(value, list | tuple):
        message.list_value.SetInParent()
        _set(message.list_value, "items", Type("list"), value, place)
    elif is_instance(value, "numpy", "ndarray"):
        _write(message.array_value, _ARRAY, value, place)
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        message.big_int_value = str(value)
    elif value is not None:
        kind = next((kind for cls, kind in SCALARS.items() if isinstance(value, cls)), None)
        if kind is None:
            raise ValueError(f"the RPC has no form for the type {type(value).__name__}")
        setattr(message, f"{kind}_value", _scalar(Type(kind), value))


def _write_array(message: Any, value: Any) -> None:
    if is_instance(value, "numpy", "ndarray"):
        message.dtype, message.data = value.dtype.str, bytes(arrays.buffer_of(value))
        message.shape.extend(value.shape)
        return
    # A broker that feeds a NumPy brick has lists, and no NumPy.
    items = [_expect(value, list)]
    while items and isinstance(items[0], list):
        if len({len(_expect(row, list)) for row in items}) > 1:
            raise ValueError("the rows of an array must be of one length")
        message.shape.append(len(items[0]))
        items = list(itertools.chain.from_iterable(items))
    message.dtype, code = ("<i8", "q") if items and all(isinstance(item, int) for item in items) else ("<f8", "d")
    message.data = struct.pack(f"<{len(items)}{code}", *items)


def _expect(value: Any, cls: Any) -> Any:
    if not isinstance(value, cls):
        wanted = "a record" if cls is dict else "a list"
        raise ValueError(f"Expected {wanted}, got {'None' if value is None else type(value).__name__}")
    return value
