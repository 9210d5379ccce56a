"""How PostgreSQL's values become Python's. One that Python has no value for stays the server's text."""

import re
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.types.array import ArrayLoader
from psycopg.types.datetime import (
    DateLoader,
    IntervalLoader,
    TimeLoader,
    TimestampLoader,
    TimestamptzLoader,
    TimetzLoader,
)
from psycopg.types.string import TextLoader

from broker_runtime.builtin.sql.database import Rows

_RANGES = [f"{of}{multi}range" for of in ("int4", "int8", "num", "date", "ts", "tstz") for multi in ("", "multi")]
_TIMES = {
    "date": DateLoader, "time": TimeLoader, "timetz": TimetzLoader, "timestamp": TimestampLoader,
    "timestamptz": TimestamptzLoader,
}  # fmt: skip
# Days, and a time of less than a day with the same sign: how a timedelta is written.
_AS_A_TIMEDELTA = re.compile(
    rb"-?\d+ days?|(\d+ days? )?(?:[01]\d|2[0-3]):[\d:.]+|(-\d+ days )?-(?:[01]\d|2[0-3]):[\d:.]+"
)


def _or_text(loader: Any) -> Any:
    class OrText(loader):  # type: ignore[misc]
        def load(self, data: Any) -> Any:
            try:
                return super().load(data)
            except (psycopg.DataError, OverflowError):
                return bytes(data).decode()

    return OrText


class _Interval(_or_text(IntervalLoader)):  # type: ignore[misc]
    def load(self, data: Any) -> Any:
        """Months and years have no length in days."""
        text = bytes(data).decode()
        return text if "mon" in text or "year" in text else super().load(data)


class _SpelledInterval(_Interval):
    def load(self, data: Any) -> Any:
        """24 hours are not a day where the clocks change."""
        return super().load(data) if _AS_A_TIMEDELTA.fullmatch(data) else bytes(data).decode()


class _SpelledArray(ArrayLoader):
    def load(self, data: Any) -> Any:
        """A list has no lower bound."""
        return bytes(data).decode() if data[:1] == b"[" else super().load(data)


_LENIENT = {name: _or_text(loader) for name, loader in _TIMES.items()}


def register(connection: Any) -> None:
    for name in ("inet", "cidr", "json", "jsonb", *_RANGES):
        connection.adapters.register_loader(name, TextLoader)
    connection.adapters.register_loader("interval", _Interval)


def keep_spelling(connection: Any) -> None:
    connection.adapters.register_loader("interval", _SpelledInterval)
    for type_ in connection.adapters.types:
        if type_.array_oid:
            attributes = {"base_oid": type_.oid, "delimiter": type_.delimiter.encode()}
            connection.adapters.register_loader(type_.array_oid, type("Spelled", (_SpelledArray,), attributes))


def lenient(cursor: Any) -> Any:
    """These loaders are several times slower than psycopg's own, so they are for rows that need them."""
    for name, loader in _LENIENT.items():
        cursor.adapters.register_loader(name, loader)
    return cursor


def load_leniently(cursor: Any) -> Rows:
    """The rows that the cursor has just fetched, and failed to load."""
    transformer = Transformer(lenient(cursor.connection.cursor()))
    transformer.set_pgresult(cursor.pgresult)
    return transformer.load_rows(0, cursor.pgresult.ntuples, tuple)
