"""Keys and values as they are stored. Checkpoints depend on these forms.

stored key   the table (4 bytes), the key's spelling, its place (4 bytes)
record       the stamp of its last use, where keys expire, and a pickle of the key and the value
timer        TIMER, the table, the stamp, and the rest of the stored key; so timers sort by time
"""

import enum
import numbers
import pickle
import struct
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import repeat
from typing import Any
from uuid import UUID
from zlib import crc32

from broker_runtime.data.schema.nanoseconds import nanoseconds_of
from broker_runtime.data.schema.records import is_instance

TABLE, TIMER, MARKER = b"k", b"t", b"m"
STAMP_SIZE = 9
_STAMP = b"@"  # no pickle begins so
_SIGN, _ALL = 1 << 63, (1 << 64) - 1


def table_prefix(name: str) -> bytes:
    return TABLE + crc32(name.encode()).to_bytes(4)


def timer_of(stored_key: bytes, stamp: bytes) -> bytes:
    return TIMER + stored_key[1:5] + stamp + stored_key[5:]


def timed_key(timer: bytes) -> bytes:
    return TABLE + timer[1:5] + timer[5 + STAMP_SIZE :]


def stamp_at(seconds: float) -> bytes:
    """Bytes that sort as the times do."""
    bits = int.from_bytes(struct.pack(">d", seconds))
    return _STAMP + (bits ^ (_ALL if bits & _SIGN else _SIGN)).to_bytes(8)


UNDATED = stamp_at(float("-inf"))  # of a key that was used at an event time which only the next watermark tells


def stamp_of(record: bytes) -> bytes:
    return record[:STAMP_SIZE] if record[:1] == _STAMP else b""


def dump_entry(key: Any, value: Any) -> bytes:
    try:
        return pickle.dumps((key, value), 5)
    except (pickle.PicklingError, AttributeError):
        import cloudpickle  # for a lambda, as in a defaultdict

        return cloudpickle.dumps((key, value), 5)  # type: ignore[no-any-return]


def dump_entries(entries: list[tuple[Any, Any]]) -> list[bytes]:
    """As `dump_entry`, but it raises for what only that can save."""
    return list(map(pickle.dumps, entries, repeat(5)))


def load_entry(record: bytes) -> tuple[Any, Any]:
    return pickle.loads(record[STAMP_SIZE:] if record[:1] == _STAMP else record)  # type: ignore[no-any-return]


def spelling(key: Any) -> bytes:
    """The same for keys that are equal, such as 1 and 1.0. Raises TypeError."""
    if key.__class__ is str:
        return b"s" + key.encode("utf-8", "surrogatepass")
    if key.__class__ is int:
        return b"n%x" % key
    if key.__class__ is tuple:
        return b"(" + _joined(map(spelling, key))
    for kind, spell in _SPELLINGS:
        if isinstance(key, kind):
            return spell(key)
    if is_instance(key, "numpy", "generic") and key.dtype.kind in "bf":
        return spelling(key.item())
    raise TypeError(f"a {type(key).__name__} cannot be a key. Use text, a number, a date or time, or a tuple of those")


def _joined(parts: Iterable[bytes]) -> bytes:
    return b"".join([b"%x:%b" % (len(part), part) for part in parts])


def _number(number: Any) -> bytes:
    if number != number:
        raise TypeError("NaN cannot be a key, as it equals nothing. Use None in its place")
    try:
        above, below = number.as_integer_ratio()
    except OverflowError:
        return b"n+inf" if number > 0 else b"n-inf"
    return b"n%x" % above if below == 1 else b"n%x/%x" % (above, below)


def _moment(moment: datetime) -> bytes:
    return b"%b%x" % (b"w" if moment.utcoffset() is None else b"z", nanoseconds_of(moment))


_SPELLINGS: list[tuple[Any, Callable[[Any], bytes]]] = [
    (tuple, lambda key: spelling(tuple(key))),
    (type(None), lambda _: b"0"),
    (bytes, lambda key: b"b" + key),
    (str, lambda key: spelling(str.__str__(key))),
    (numbers.Integral, lambda key: spelling(int(key))),
    (float | Decimal, _number),
    (datetime, _moment),
    (date, lambda key: b"d%x" % key.toordinal()),
    (time, lambda key: b"c" + _moment(datetime.combine(date(1970, 1, 1), key))),
    (timedelta, lambda key: b"p%x" % nanoseconds_of(key)),
    (UUID, lambda key: b"u" + key.bytes),
    (enum.Enum, lambda key: b"e" + _joined([spelling(type(key).__name__), spelling(key.name)])),
]
