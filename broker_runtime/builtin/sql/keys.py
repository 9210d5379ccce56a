"""The keys by which rows are read in order, and by which a read goes on."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import groupby
from operator import itemgetter
from typing import Any
from unicodedata import normalize
from uuid import UUID

import msgspec

from broker_runtime.builtin.sql.columns import TableColumn
from broker_runtime.builtin.sql.database import Rows
from broker_runtime.errors import RunError
from broker_runtime.system.wording import suggestion

Key = tuple[Any, ...]

MOST_TIES = 100_000
NO_KEY = 'A row has NULL, or no plain value, as its key. Choose another "key", or leave such rows out with a query'
_ACCENTS = re.compile(r"[\u0300-\u036f]")
_TYPES: dict[str, type] = {
    kind.__name__: kind for kind in (int, float, str, bool, bytes, Decimal, date, datetime, time, timedelta, UUID)
}


def dump_key(key: Key | None) -> list[Any] | None:
    """As plain data, for a position."""
    return [[type(value).__name__, msgspec.to_builtins(value)] for value in key] if key else None


def load_key(plain: list[Any] | None) -> Key | None:
    return tuple(msgspec.convert(value, _TYPES[kind]) for kind, value in plain) if plain else None


def checked(key: Key) -> Key:
    if not {type(value).__name__ for value in key} <= set(_TYPES):
        raise RunError(NO_KEY)
    return key


def places_of(key: Sequence[str], columns: Sequence[TableColumn]) -> list[int]:
    exact = {column.name: place for place, column in enumerate(columns)}
    places = {name.lower(): place for name, place in exact.items()}
    if missing := [name for name in key if name.lower() not in places]:
        mend = suggestion(missing[0], list(exact), "The columns are")
        raise RunError(f'"key" names {missing[0]}, and there is no such column.{mend}')
    return [exact.get(name, places[name.lower()]) for name in key]


def cut_between_keys(pieces: Iterable[Rows], places: list[int]) -> Iterator[tuple[Rows, Key]]:
    """Rows, and the last of their keys. Rows with that key wait for the next piece, which may have more of them."""
    held: Rows = []
    for piece in pieces:
        rows = held + piece
        keys = _comparable(rows, places)
        cut = len(rows) - 1
        while cut and keys[cut - 1] == keys[-1]:
            cut -= 1
        if cut:
            yield _resumable(rows[:cut], keys[:cut], places)
        held = rows[cut:]
        if len(held) > MOST_TIES:
            raise RunError(f'Over {MOST_TIES:,} rows have the same key. Add a unique column to "key"')
    if held:
        yield _resumable(held, _comparable(held, places), places)


def _comparable(rows: Rows, places: list[int]) -> list[Any]:
    """Equal wherever a collation may hold them equal."""
    columns = [list(map(itemgetter(place), rows)) for place in places]
    for index, column in enumerate(columns):
        kinds = {kind.__name__ for kind in set(map(type, column))}
        if not kinds <= set(_TYPES):
            raise RunError(NO_KEY)
        if kinds == {"str"}:
            columns[index] = [_ACCENTS.sub("", normalize("NFKD", text)).casefold().rstrip() for text in column]
    return list(zip(*columns, strict=True)) if columns[1:] else columns[0]


def _resumable(rows: Rows, keys: list[Any], places: list[int]) -> tuple[Rows, Key]:
    last_key = tuple(rows[-1][place] for place in places)
    if len(set(keys)) < len(keys):
        # A resumed run skips the rows that it has sent of a piece, so equal keys must come in one order.
        groups = groupby(zip(keys, rows, strict=True), itemgetter(0))
        rows = [row for _, group in groups for row in sorted(map(itemgetter(1), group), key=repr)]
    return rows, last_key
