"""The values that MessagePack lacks. Each becomes an extension type, or a plain value that says the same."""

import enum
import functools
import sys
from collections import UserString, abc
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec
from ormsgpack import Ext

from broker_runtime.data import arrays
from broker_runtime.data.schema import models, protobuf
from broker_runtime.data.schema.nanoseconds import lasting_nanoseconds, nanoseconds_of, with_nanosecond
from broker_runtime.data.schema.records import attributes_of, is_message, is_subclass, is_tensor

# These numbers are part of the wire format and of stored dead letters.
BIG_INT, DECIMAL, DATE, TIME, DATETIME, RICH_DATETIME, DURATION, UUID_BYTES, COMPLEX, ARRAY = range(1, 11)

Simplifier = Callable[[Any], Any]


def simplify(value: Any) -> Any:
    """One step towards what MessagePack has. This raises TypeError for a value that cannot travel."""
    cls: type = type(value)
    return simplifier_of(cls)(value)


def can_travel(cls: type) -> bool:
    return simplifier_of(cls) is not _refuse


def is_written_as_text(cls: type) -> bool:
    """Whether it travels as its `str`, from which it can be made again."""
    is_url = cls.__module__.startswith("pydantic") and any("Url" in it.__name__ for it in cls.__mro__)
    return is_url or cls.__name__ == "NameEmail" or cls.__module__ == "ipaddress" or issubclass(cls, PurePath)


def restore(code: int, data: memoryview) -> Any:
    if parse := _FROM_TEXT.get(code):
        return parse(data.tobytes().decode())
    if code == ARRAY:
        return arrays.from_buffer(*array_parts(data))
    if code == UUID_BYTES:
        return UUID(bytes=bytes(data))
    raise ValueError(f"unknown MessagePack extension type {code}")


def array_head(array: Any) -> bytes:
    """What comes before its buffer."""
    header = msgspec.msgpack.encode((array.dtype.str, array.shape))
    return len(header).to_bytes(2) + header


def array_parts(data: memoryview) -> tuple[str, list[int], memoryview]:
    """Its dtype, its shape and its buffer."""
    data = data.cast("B")  # msgspec 0.19 leaves the whole frame's shape on this view, which slicing would use
    start = 2 + int.from_bytes(data[:2])
    dtype, shape = msgspec.msgpack.decode(data[2:start])
    return dtype, shape, data[start:]


@functools.lru_cache(maxsize=1024)
def simplifier_of(cls: type) -> Simplifier:
    if issubclass(cls, enum.Enum):
        return lambda member: member.value
    if models.is_model(cls):
        return models.dumper_of(cls)
    if is_written_as_text(cls):
        return str
    if (attributes := attributes_of(cls)) is not None:
        return _record_simplifier(cls, attributes)
    if is_message(cls):
        return protobuf.to_plain
    if is_subclass(cls, "numpy", "ndarray"):
        return _array
    if is_subclass(cls, "numpy", "generic"):
        return _numpy_scalar
    if is_tensor(cls):
        return _torch_tensor
    if hasattr(cls, "__dlpack__") and hasattr(cls, "__array__") and not cls.__module__.startswith("pyarrow"):
        return _other_tensor
    if cls.__name__ in ("NAType", "NaTType") and cls.__module__.startswith("pandas"):
        return lambda _: None
    return next((simplifier for base, simplifier in _BY_BASE.items() if issubclass(cls, base)), _refuse)


def _record_simplifier(cls: type, attributes: dict[str, str]) -> Simplifier:
    items = ", ".join(f"{name!r}: record.{attribute}" for name, attribute in attributes.items())
    as_dict: Simplifier = eval(f"lambda record: {{{items}}}")
    if not issubclass(cls, msgspec.Struct):
        return as_dict
    config = cls.__struct_config__
    tag = {} if config.tag is None else {config.tag_field: config.tag}

    def struct_as_dict(record: Any) -> Any:
        fields = as_dict(record)
        for value in fields.values():
            if value is msgspec.UNSET:
                return tag | {name: value for name, value in fields.items() if value is not msgspec.UNSET}
        return tag | fields if tag else fields

    return struct_as_dict


def _refuse(value: Any) -> Any:
    raise TypeError("Composer has no way to send that; convert it to a dict, a list, text or bytes")


def _array(array: Any) -> Any:
    if arrays.is_raw(array):
        return Ext(ARRAY, b"".join((array_head(array), arrays.buffer_of(array))))
    return _refuse(array) if array.dtype.kind == "V" else array.tolist()


def _torch_tensor(tensor: Any) -> Any:
    tensor = tensor.detach().cpu().to_dense().resolve_conj().resolve_neg()
    # NumPy lacks bfloat16 and the 8-bit floats, and float32 holds each of their values.
    is_narrow = tensor.is_floating_point() and str(tensor.dtype) not in ("torch.float16", "torch.float64")
    return (tensor.float() if is_narrow else tensor).numpy()[()]


def _other_tensor(tensor: Any) -> Any:
    """Such as JAX's. One with no dimensions is a number."""
    array = tensor.__array__()
    return (array.astype("float32") if array.dtype.name.startswith(("bfloat", "float8")) else array)[()]


def _numpy_scalar(scalar: Any) -> Any:
    if scalar.dtype.kind in "Mm":
        return arrays.values_of(sys.modules["numpy"].asarray(scalar))
    if scalar.dtype.kind == "V" and scalar.dtype.names:
        return {name: scalar[name] for name in scalar.dtype.names}
    return _refuse(scalar) if scalar.dtype.char in "gG" else scalar.item()


def _integer(number: int) -> Any:
    number = int.__index__(number) + 0
    return number if -(2**63) <= number < 2**64 else Ext(BIG_INT, b"%x" % number)


def _datetime(moment: datetime) -> Ext:
    text = datetime.isoformat(moment)
    if moment.tzinfo is None and type(moment) is datetime:
        return Ext(DATETIME, text.encode())
    zone = moment.tzinfo and (getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None))
    nanosecond = 0 if type(moment) is datetime else getattr(moment, "nanosecond", 0)
    if zone or nanosecond:
        return Ext(RICH_DATETIME, f"{text} {nanosecond} {zone or ''}".encode())
    return Ext(DATETIME, text.encode())


def _rich_datetime(text: str) -> datetime:
    iso, nanosecond, name = text.split(" ", 2)
    moment = datetime.fromisoformat(iso)
    if zone := _zone(name):
        # Where this machine's zone rules differ from the sender's, the offset stays, and so does the instant.
        for fold in (0, 1):
            zoned = moment.replace(tzinfo=zone, fold=fold)
            if zoned.utcoffset() == moment.utcoffset():
                return with_nanosecond(zoned, int(nanosecond))
    return with_nanosecond(moment, int(nanosecond))


@functools.lru_cache(maxsize=1024)
def _zone(name: str) -> Any:
    from zoneinfo import ZoneInfo

    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name)
    return None


def _set(items: abc.Set[Any]) -> list[Any]:
    with suppress(TypeError):
        return sorted(items)  # so that equal sets are equal keys, in every process
    return sorted(items, key=repr)


_BY_BASE: dict[type, Simplifier] = {
    datetime: _datetime,
    date: functools.lru_cache(4096)(lambda day: Ext(DATE, date.isoformat(day).encode())),
    time: lambda clock: Ext(TIME, time.isoformat(clock).encode()),
    timedelta: lambda span: Ext(DURATION, b"%d" % nanoseconds_of(span)),
    Decimal: lambda number: Ext(DECIMAL, Decimal.__str__(number).encode()),
    UUID: lambda uuid: Ext(UUID_BYTES, uuid.bytes),
    complex: lambda number: Ext(COMPLEX, f"{number.real!r} {number.imag!r}".encode()),
    int: _integer,
    float: float,
    str: lambda text: "".join((text, "")),
    bytes: lambda data: bytes(memoryview(data)),
    bytearray: bytes,
    memoryview: bytes,
    UserString: str,
    abc.Mapping: lambda mapping: dict(mapping.items()),
    abc.Set: _set,
    abc.ValuesView: list,
    abc.Sequence: list,
}
_FROM_TEXT: dict[int, Callable[[str], Any]] = {
    BIG_INT: lambda text: int(text, 16),
    DECIMAL: Decimal,
    DATE: date.fromisoformat,
    TIME: time.fromisoformat,
    DATETIME: datetime.fromisoformat,
    RICH_DATETIME: _rich_datetime,
    DURATION: lambda text: lasting_nanoseconds(int(text)),
    COMPLEX: lambda text: complex(*map(float, text.split())),
}
