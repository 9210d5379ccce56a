"""Streams the rows of a script, in pieces after each of which the read could go on."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple
from unicodedata import normalize
from uuid import UUID

import msgspec

from broker_runtime.builtin.sql.database import Database, Refused, Rows
from broker_runtime.builtin.sql.script import Statement
from broker_runtime.errors import RunError

MOST_ROWS = 5000
MOST_TIES = 100_000
ACCENTS = re.compile(r"[\u0300-\u036f]")
MOST_BYTES = 4 << 20
KEY_TYPES: dict[str, type] = {
    kind.__name__: kind for kind in (int, float, str, bool, bytes, Decimal, date, datetime, time, timedelta, UUID)
}


class Piece(NamedTuple):
    names: list[str]
    rows: Rows
    last_key: list[Any] | None = None


class Reading:
    def __init__(self, database: Database, params: Mapping[str, Any], key: Sequence[str], finite: bool) -> None:
        self.finite = finite
        self.database = database
        self.params = params
        self.key = key

    def pieces(self, script: Sequence[Statement], after: list[Any] | None) -> Iterator[Piece]:
        """Each query gives at least one piece, so its columns are known even with no rows."""
        self.database.run("BEGIN")
        for statement in script:
            sql, values = statement.text(self.database.MARK), [self.params[name] for name in statement.parameters]
            try:
                if self.key and statement is script[-1]:
                    yield from self._cut_between_keys(self._fetched(*self._in_key_order(sql, values, after), True))
                else:
                    yield from self._fetched(sql, values, statement.is_query)
            except RunError as error:
                where = f" (in the statement at line {statement.line})" if len(script) > 1 else ""
                mend = " Cast the column to text in a query." if isinstance(error, Refused) else ""
                raise RunError(f"{str(error).rstrip('.')}{where}.{mend}") from None
        self.database.run("ROLLBACK")

    def _in_key_order(self, sql: str, values: list[Any], after: list[Any] | None) -> tuple[str, list[Any]]:
        names, mark = list(map(self.database.name, self.key)), self.database.MARK
        last: list[Any] = [msgspec.convert(value, KEY_TYPES[kind]) for kind, value in after or ()]
        condition = f" WHERE ({', '.join(names)}) > ({', '.join([mark] * len(names))})" if after else ""
        if after and self.database.address.dialect == "postgresql" and self.finite:
            # They come last there, and must be noticed by a resumed read too.
            condition += "".join(f" OR {name} IS NULL" for name in names)
        order = ", ".join(names)
        return f"SELECT * FROM ({sql}\n) AS source{condition} ORDER BY {order}", values + last

    def _fetched(self, sql: str, values: list[Any], is_query: bool) -> Iterator[Piece]:
        with self.database.streaming(sql, values, is_query) as cursor:
            if cursor.description:
                names = [column[0] for column in cursor.description]
                if doubled := [name for name in names if names.count(name) > 1]:
                    raise RunError(f'The query has two columns named "{doubled[0]}". Rename one with AS')
                yield Piece(names, [])
                count = 1
                while rows := list(cursor.fetchmany(count)):
                    self.database.check_snapshot()
                    yield Piece(names, rows)
                    count = max(1, min(MOST_ROWS, count * 8, MOST_BYTES // _row_size(rows)))

    def _cut_between_keys(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        """Rows with the last key wait for the next piece, which may have more of them."""
        names, held, _ = next(pieces)
        yield Piece(names, [])
        lower = [name.lower() for name in names]
        places = [names.index(name) if name in names else lower.index(name.lower()) for name in self.key]
        for piece in pieces:
            rows = held + piece.rows
            keys = _keys(rows, places)
            cut = len(rows) - 1
            while cut and keys[cut - 1] == keys[-1]:
                cut -= 1
            if cut:
                yield _resumable(names, rows[:cut], keys[:cut], places)
            held = rows[cut:]
            if len(held) > MOST_TIES:
                raise RunError(f'Over {MOST_TIES:,} rows have the same key. Add a unique column to "key"')
        if held:
            yield _resumable(names, held, _keys(held, places), places)


def _keys(rows: Rows, places: list[int]) -> list[Any]:
    """Equal wherever a collation may hold them equal."""
    columns = [list(map(itemgetter(place), rows)) for place in places]
    for index, column in enumerate(columns):
        kinds = {kind.__name__ for kind in set(map(type, column))}
        if not kinds <= set(KEY_TYPES):
            raise RunError('A row has NULL, or no plain value, as its key. Choose another "key"')
        if kinds == {"str"}:
            columns[index] = [ACCENTS.sub("", normalize("NFKD", text)).casefold().rstrip() for text in column]
    return list(zip(*columns, strict=True)) if columns[1:] else columns[0]


def _resumable(names: list[str], rows: Rows, keys: list[Any], places: list[int]) -> Piece:
    last_key = [[type(rows[-1][place]).__name__, msgspec.to_builtins(rows[-1][place])] for place in places]
    if len(set(keys)) < len(keys):
        # A resumed run skips the rows that it has sent of a piece, so equal keys must come in one order.
        groups = groupby(zip(keys, rows, strict=True), itemgetter(0))
        rows = [row for _, group in groups for row in sorted(map(itemgetter(1), group), key=repr)]
    return Piece(names, rows, last_key)


def _row_size(rows: Rows) -> int:
    sample = rows[:: len(rows) // 8 + 1]
    sizes = (len(str(value)) if isinstance(value, dict | list) else len(value) if isinstance(value, str | bytes) else 8
             for row in sample for value in row)  # fmt: skip
    return sum(sizes) // len(sample) + 1
