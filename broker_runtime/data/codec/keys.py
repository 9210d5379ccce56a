"""Reads single fields of packets: to pick a replica by key, and for event time."""

import functools
import sys
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from zlib import crc32

import msgspec

from broker_runtime.api.plugin import Columns, Rejected
from broker_runtime.data.arrays import to_list, values_of
from broker_runtime.data.codec.columns import length, take, to_rows
from broker_runtime.data.codec.extensions import restore
from broker_runtime.data.codec.values import array_header, decode, encode
from broker_runtime.data.schema.nanoseconds import nanoseconds_of
from broker_runtime.data.schema.records import is_instance

_MISSING: Any = msgspec.UNSET
_BITS, _ODD = 2**64 - 1, 0x9E3779B97F4A7C15
_CACHED_KEYS = 50_000
_LONGEST_CACHED = 200  # characters; with the count, this bounds the cache


class Partitioner:
    """Sends equal keys to one replica. Saved state depends on the hash, so it must never change."""

    def __init__(self, fields: tuple[str, ...], replicas: int, nan_is_null: bool = False) -> None:
        self._fields, self._nan_is_null = fields, nan_is_null
        self._replicas = replicas
        self._known: dict[Any, int] = {}

    def rows(self, packets: list[bytes]) -> tuple[list[list[bytes]], list[Rejected]]:
        values = _row_values(packets, self._fields)
        shares: list[list[bytes]] = [[] for _ in range(self._replicas + 1)]
        for packet, replica in zip(packets, self._route(values), strict=True):
            shares[replica].append(packet)
        return shares[:-1], [self._rejected(decode(packet)) for packet in shares[-1]]

    def replicas_of(self, packets: list[bytes]) -> list[int]:
        """-1 for a packet that has no key."""
        return self._route(_row_values(packets, self._fields))

    def indices(self, packets: list[bytes]) -> list[list[int]]:
        """Where each replica's packets are, and last those that have no key."""
        shares: list[list[int]] = [[] for _ in range(self._replicas + 1)]
        for index, replica in enumerate(self.replicas_of(packets)):
            shares[replica].append(index)
        return shares

    def columns(self, columns: Columns) -> tuple[list[Columns], list[Rejected]]:
        key = columns.get(self._fields[0]) if len(self._fields) == 1 else None
        if key is not None and not isinstance(key, list) and key.ndim == 1 and key.dtype.kind in "biuf":
            replicas = self._route_numbers(key)
            return [take(columns, (replicas == n).nonzero()[0]) for n in range(self._replicas)], []
        shares: list[list[int]] = [[] for _ in range(self._replicas + 1)]
        for row, replica in enumerate(self._route([_column_values(columns, field) for field in self._fields])):
            shares[replica].append(row)
        rejected = [self._rejected(packet) for packet in to_rows(take(columns, shares[-1]))]
        return [take(columns, share) for share in shares[:-1]], rejected

    def _route(self, values: list[list[Any]]) -> list[int]:
        """The replica for each key, given one list for each field; -1 where a field is missing."""
        keys = values[0] if len(values) == 1 else list(zip(*values, strict=True))
        with suppress(KeyError, TypeError):
            return list(map(self._known.__getitem__, keys))
        with suppress(TypeError):
            return self._learn(keys)
        return list(map(self._replica, keys))  # some are lists or dicts, which no cache can hold

    def _route_numbers(self, keys: Any) -> Any:
        numpy = sys.modules["numpy"]
        if keys.dtype.kind != "f" and len(keys) and max(-int(keys.min()), int(keys.max())) < sys.hash_info.modulus:
            hashes = keys.astype("int64")
            hashes[hashes == -1] = hash(-1)  # the one such integer that is not its own hash
            return _spread(hashes.view("uint64"), self._replicas)
        distinct, places = numpy.unique(keys, return_inverse=True)
        return numpy.array(self._route([distinct.tolist()]), dtype="intp")[places]

    def _learn(self, keys: list[Any]) -> list[int]:
        known, replicas = self._known, self._replicas
        new = set(keys).difference(known)
        if set(map(type, new)) == {str}:
            known.update({key: _spread(crc32(key.encode("utf-8", "surrogatepass")), replicas) for key in new})
            short = max(map(len, new)) <= _LONGEST_CACHED
        else:
            known.update({key: self._replica(key) for key in new})
            short = all(map(_is_short, new))
        routed = list(map(known.__getitem__, keys))
        if not short or len(known) > _CACHED_KEYS:
            known.clear()
        return routed

    def _replica(self, key: Any) -> int:
        if key is _MISSING or (type(key) is tuple and any(part is _MISSING for part in key)):
            return -1
        replica: int = _spread(_hash(_without_nan(key) if self._nan_is_null else key), self._replicas)
        return replica

    def _rejected(self, packet: Any) -> Rejected:
        field = next(field for field in self._fields if _dig(packet, field) is _MISSING)
        return Rejected(packet, f'The field "{field}" is missing, and the connection groups by it.')


def place_of(key: Any) -> int:
    """One of PLACES. However many replicas there are, each gets the keys of one range of them."""
    # `_spread` written out, as keyed state calls this for each key that it stores
    mixed = (crc32(key.encode("utf-8", "surrogatepass")) if type(key) is str else _hash(key)) * _ODD & _BITS
    return ((mixed ^ mixed >> 32) * _ODD & _BITS) >> 32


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


def _hash(key: Any) -> int:
    """64 bits, the same for keys that are equal, in every process."""
    if type(key) is str:
        return crc32(key.encode("utf-8", "surrogatepass"))
    if isinstance(key, int | float | Decimal | complex):
        # Python's hash of a number is fixed by the language, and equal for equal numbers of all types.
        is_nan = key.is_nan() if isinstance(key, Decimal) else key != key
        return 0 if is_nan else hash(key) & _BITS
    if isinstance(key, datetime | timedelta):
        # Python's equality sees neither nanoseconds nor which of a repeated hour is meant.
        return nanoseconds_of(key.replace(fold=0) if isinstance(key, datetime) else key) // 1000 & _BITS
    if isinstance(key, time):
        return _hash(datetime.combine(date(1970, 1, 1), key))
    if type(key) in (list, tuple):
        combined = 1
        for part in key:
            combined = (combined + _hash(part)) * _ODD & _BITS
        return combined
    if type(key) is dict:
        return sum(map(_hash, key.items())) & _BITS
    if is_instance(key, "numpy", "ndarray"):
        return _hash(values_of(key))
    # A column may hold what its rows would have turned into something plainer, such as an enum.
    encoded = encode(key)
    plain = decode(encoded)
    return crc32(encoded) if type(plain) is type(key) else _hash(plain)


def _without_nan(key: Any) -> Any:
    if type(key) in (list, tuple):
        return tuple(map(_without_nan, key))
    return None if isinstance(key, float | Decimal) and key != key else key


def _spread(hashed: Any, replicas: int) -> Any:
    """The replica for one hash, or for an array of them. Mixing keeps regular keys from bunching."""
    mixed = hashed * _ODD & _BITS
    mixed = (mixed ^ mixed >> 32) * _ODD & _BITS
    return (mixed >> 32) * replicas >> 32


def _is_short(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_is_short, key))
    return not isinstance(key, str | bytes) or len(key) <= _LONGEST_CACHED
