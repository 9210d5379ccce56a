"""Reads single fields of packets: to pick a replica by key, and for event time."""

import functools
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from zlib import crc32

import msgspec

from broker_runtime.api.plugin import Columns, Rejected
from broker_runtime.codec.arrays import to_list, values_of
from broker_runtime.codec.columns import length, take, to_rows
from broker_runtime.codec.extensions import restore
from broker_runtime.codec.values import array_header, decode, encode
from broker_runtime.schema.nanoseconds import nanoseconds_of
from broker_runtime.schema.records import is_instance

_MISSING: Any = msgspec.UNSET
_CACHED_KEYS = 50_000
_LONGEST_CACHED = 200  # bytes; with the count, this bounds the cache


class Partitioner:
    """Sends equal keys to one replica. Saved state depends on the hash, so it must never change."""

    def __init__(self, fields: tuple[str, ...], replicas: int) -> None:
        self._fields = fields
        self._replicas = replicas
        self._known: dict[Any, int] = {}

    def rows(self, packets: list[bytes]) -> tuple[list[list[bytes]], list[Rejected]]:
        values = _row_values(packets, self._fields)
        shares: list[list[bytes]] = [[] for _ in range(self._replicas + 1)]
        for packet, replica in zip(packets, self._route(values), strict=True):
            shares[replica].append(packet)
        return shares[:-1], [self._rejected(decode(packet)) for packet in shares[-1]]

    def columns(self, columns: Columns) -> tuple[list[Columns], list[Rejected]]:
        key = columns.get(self._fields[0]) if len(self._fields) == 1 else None
        if key is not None and not isinstance(key, list) and key.ndim == 1 and key.dtype.kind in "biuf":
            numpy = sys.modules["numpy"]
            distinct, places = numpy.unique(key, return_inverse=True)
            replicas = numpy.array(self._route([distinct.tolist()]), dtype="intp")[places]
            return [take(columns, numpy.flatnonzero(replicas == n)) for n in range(self._replicas)], []
        shares: list[list[int]] = [[] for _ in range(self._replicas + 1)]
        for row, replica in enumerate(self._route([_column_values(columns, field) for field in self._fields])):
            shares[replica].append(row)
        rejected = [self._rejected(packet) for packet in to_rows(take(columns, shares[-1]))]
        return [take(columns, share) for share in shares[:-1]], rejected

    def _route(self, values: list[list[Any]]) -> list[int]:
        """The replica for each key, given one list for each field; -1 where a field is missing."""
        keys = values[0] if len(values) == 1 else list(zip(*values, strict=True))
        try:
            return list(map(self._known.__getitem__, keys))
        except (KeyError, TypeError):
            return list(map(self._replica, keys))

    def _replica(self, key: Any) -> int:
        try:
            known, hashable = self._known.get(key), True
        except TypeError:
            known, hashable = None, False
        if known is not None:
            return known
        if key is _MISSING or (type(key) is tuple and any(part is _MISSING for part in key)):
            return -1
        canonical = _canonical(key)
        # A CRC alone is linear, and would spread similar keys unevenly.
        replica = ((crc32(canonical) * 0x9E3779B97F4A7C15 & 2**64 - 1) * self._replicas) >> 64
        if hashable and len(canonical) <= _LONGEST_CACHED:
            if len(self._known) >= _CACHED_KEYS:
                self._known.clear()
            self._known[key] = replica
        return replica

    def _rejected(self, packet: Any) -> Rejected:
        field = next(field for field in self._fields if _dig(packet, field) is _MISSING)
        return Rejected(packet, f'The field "{field}" is missing, and the connection groups by it.')


def field_values(packets: list[bytes], field: str) -> list[Any]:
    """One field of each packet, with None where it is missing."""
    return [None if value is _MISSING else value for value in _row_values(packets, (field,))[0]]


def _row_values(packets: list[bytes], fields: tuple[str, ...]) -> list[list[Any]]:
    body = b"".join([array_header(len(packets)), *packets])
    try:
        return _picker(fields)(body)  # type: ignore[no-any-return]
    except msgspec.ValidationError:
        plain = decode(body)  # some packet is no record
        return [[_dig(packet, field) for packet in plain] for field in fields]


@functools.lru_cache(maxsize=64)
def _picker(fields: tuple[str, ...]) -> Any:
    """A function from a frame's body to one list for each field. It decodes nothing but these fields."""
    names = list(dict.fromkeys(name for field in fields for name in (field, field.partition(".")[0])))
    slots = [(f"f{index}", Any, msgspec.field(name=name, default=_MISSING)) for index, name in enumerate(names)]
    if not all(name.isprintable() and not {'"', "\\"} & set(name) for name in names):  # a Struct refuses these
        return lambda body: [[_dig(packet, field) for packet in decode(body)] for field in fields]
    struct = msgspec.defstruct("Key", slots, gc=False)
    decode_keys = msgspec.msgpack.Decoder(list[struct], ext_hook=restore).decode  # type: ignore[valid-type]

    def expression(field: str) -> str:
        head, dot, rest = field.partition(".")
        whole = f"key.f{names.index(field)}"
        return f"({whole} if {whole} is not MISSING else dig(key.f{names.index(head)}, {rest!r}))" if dot else whole

    lists = ", ".join(f"[{expression(field)} for key in keys]" for field in fields)
    pick = eval(f"lambda keys: [{lists}]", {"MISSING": _MISSING, "dig": _dig})
    return lambda body: pick(decode_keys(body))


def _column_values(columns: Columns, field: str) -> list[Any]:
    head, _, rest = field.partition(".")
    if field in columns:
        return to_list(columns[field])
    if head in columns:
        return [_dig(value, rest) for value in to_list(columns[head])]
    return [_MISSING] * length(columns)


def _dig(value: Any, field: str) -> Any:
    """A name with dots is first a name, as a CSV header may have it, and then a path."""
    if not isinstance(value, dict):
        return _MISSING
    head, dot, rest = field.partition(".")
    return value[field] if field in value else _dig(value.get(head), rest) if dot else _MISSING


def _canonical(key: Any) -> bytes:
    """The same bytes for keys that are equal."""
    if type(key) is str:
        return key.encode(errors="surrogatepass")
    if isinstance(key, int | float | Decimal | complex):
        # Python's hash of a number is fixed by the language, and equal for equal numbers of all types.
        is_nan = key.is_nan() if isinstance(key, Decimal) else key != key
        return b"nan" if is_nan else b"%d" % hash(key)
    if isinstance(key, datetime | timedelta):
        # Python's equality sees neither nanoseconds nor which of a repeated hour is meant.
        return b"%d" % (nanoseconds_of(key.replace(fold=0) if isinstance(key, datetime) else key) // 1000)
    if isinstance(key, time):
        return _canonical(datetime.combine(date(1970, 1, 1), key))
    if type(key) in (list, tuple):
        return b",".join(map(_canonical, key))
    if type(key) is dict:
        return b",".join(sorted(map(_canonical, key.items())))
    if is_instance(key, "numpy", "ndarray"):
        return _canonical(values_of(key))
    # A column may hold what its rows would have turned into something plainer, such as an enum.
    encoded = encode(key)
    plain = decode(encoded)
    return encoded if type(plain) is type(key) else _canonical(plain)
