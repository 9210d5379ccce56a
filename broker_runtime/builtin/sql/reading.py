"""Streams the rows of a table or a script, in pieces after each of which the read could go on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from broker_runtime.api.plugin import Columns
from broker_runtime.builtin.sql.columns import TableColumn
from broker_runtime.builtin.sql.database import Database, Rows
from broker_runtime.builtin.sql.keys import NO_KEY, Key, cut_between_keys, places_of
from broker_runtime.builtin.sql.script import Statement
from broker_runtime.data.codec.columns import length
from broker_runtime.errors import RunError

MOST_ROWS = 5000
MOST_BYTES = 4 << 20


class Piece(NamedTuple):
    columns: list[TableColumn]
    rows: Rows
    last_key: Key | None = None
    arrays: Columns | None = None  # in place of the rows

    @property
    def count_of_rows(self) -> int:
        return length(self.arrays) if self.arrays else len(self.rows)


class Bound(NamedTuple):
    sign: str  # such as ">="
    key: Key  # it may have only the first of the key's columns


class Query(NamedTuple):
    sql: str
    values: list[Any]
    columns: list[TableColumn]


class Paging(Protocol):
    """A quicker way to read a table. Each method gives None where it cannot be used."""

    def by_blocks(self) -> Iterator[Piece] | None: ...

    def by_key(self, bounds: Sequence[Bound]) -> Iterator[Piece] | None: ...


class Reading:
    """A table where there is no script."""

    def __init__(
        self,
        database: Database,
        table: str,
        script: Sequence[Statement],
        params: Mapping[str, Any],
        key: Sequence[str],
        paging: Callable[["Reading", Query], Paging] | None = None,
    ) -> None:
        self.database = database
        self.table = "" if script else table
        self.script = script
        self.params = params
        self.key = key
        self.paging = paging if self.table else None
        self.primary_key: tuple[str, ...] = ()

    def everything(self) -> Iterator[Piece]:
        """Each query gives at least one piece, so its columns are known even with no rows."""
        self.database.begin(one_snapshot=bool(self.paging))
        if self.table:
            query = self._whole_table()
            yield Piece(query.columns, [])
            yield from (self.paging and self.paging(self, query).by_blocks()) or self.fetched(query)
        for statement in self.script:
            with self._placed(statement):
                yield from self.fetched(self._query(statement)) if statement.is_query else self._run(statement)
        self.database.rollback()

    def after(self, key: Key | None) -> Iterator[Piece]:
        with self.transaction() as query:
            yield Piece(query.columns, [])
            if key:
                self.refuse_null_keys(query)
            yield from self.in_bulk(query, [Bound(">", key)] if key else [])

    @contextmanager
    def transaction(self) -> Iterator[Query]:
        """Runs a script up to its one query, which it gives."""
        self.database.begin(one_snapshot=bool(self.paging))
        for statement in self.script[:-1]:
            with self._placed(statement):
                list(self._run(statement))
        with self._placed(*self.script[-1:]):
            yield self._query(self.script[-1]) if self.script else self._whole_table()
        self.database.rollback()
        if self.script[1:] and self.database.address.dialect == "mysql":
            self.database.reconnect()  # its temporary tables outlast a rollback

    def in_bulk(self, query: Query, bounds: Sequence[Bound]) -> Iterator[Piece]:
        """In the key's order, and as arrays where that can be."""
        return (self.paging and self.paging(self, query).by_key(bounds)) or self.in_key_order(query, bounds)

    def in_key_order(self, query: Query, bounds: Sequence[Bound]) -> Iterator[Piece]:
        sql, values = self.select("*", query, bounds)
        pieces = self.fetched(Query(f"{sql} ORDER BY {self.database.names(self.key)}", values, query.columns))
        next(pieces)
        for rows, last_key in cut_between_keys((piece.rows for piece in pieces), places_of(self.key, query.columns)):
            yield Piece(query.columns, rows, last_key)

    def keys(self, query: Query, bounds: Sequence[Bound], limit: int, descending: bool = False) -> list[Key]:
        names = list(map(self.database.name, self.key))
        sql, values = self.select(", ".join(names), query, bounds)
        order = ", ".join(name + " DESC" * descending for name in names)
        with self.database.streaming(f"{sql} ORDER BY {order} LIMIT {limit}", values, is_query=False) as cursor:
            return self.database.fetch(cursor, limit + 1)

    def refuse_null_keys(self, query: Query) -> None:
        """No comparison would find them."""
        columns = [query.columns[place] for place in places_of(self.key, query.columns)]
        nulls = " OR ".join(f"{self.database.name(column.name)} IS NULL" for column in columns if column.nullable)
        if nulls and self.database.execute(f"{self.select('1', query, [])[0]} WHERE {nulls} LIMIT 1", query.values):
            raise RunError(NO_KEY)

    def select(self, what: str, query: Query, bounds: Sequence[Bound]) -> tuple[str, list[Any]]:
        conditions = [
            f"({self.database.names(self.key[: len(key)])}) {sign} ({', '.join([self.database.MARK] * len(key))})"
            for sign, key in bounds
        ]
        where = f" WHERE {' AND '.join(conditions)}" if bounds else ""
        values = query.values + [value for _, key in bounds for value in key]
        return f"SELECT {what} FROM ({query.sql}\n) AS source{where}", values

    def _whole_table(self) -> Query:
        database = self.database
        table = ".".join(map(database.name, self.table.split(".")))
        stored = {column.name: column for column in database.source_columns(self.table)}
        found = database.result_columns(f"SELECT * FROM {table}", [])
        columns = [_with_rules(column, stored.get(column.name, column)) for column in found]
        self.primary_key = database.primary_key(self.table)
        return Query(f"SELECT {', '.join(map(database.exactly, columns))} FROM {table}", [], columns)

    def _query(self, statement: Statement) -> Query:
        sql, values = self._bound(statement)
        columns = _distinct(self.database.result_columns(sql, values))
        return Query(self.database.exact_query(sql, columns), values, columns)

    def _run(self, statement: Statement) -> Iterator[Piece]:
        with self.database.streaming(*self._bound(statement), is_query=False) as cursor:
            if cursor.description:
                yield from self._rows_of(cursor, _distinct(self.database.described(cursor)))

    def fetched(self, query: Query) -> Iterator[Piece]:
        with self.database.streaming(query.sql, query.values, is_query=True) as cursor:
            yield from self._rows_of(cursor, query.columns)

    def _rows_of(self, cursor: Any, columns: list[TableColumn]) -> Iterator[Piece]:
        yield Piece(columns, [])
        count = 1
        while rows := self.database.fetch(cursor, count):
            yield Piece(columns, rows)
            count = max(1, min(MOST_ROWS, count * 8, MOST_BYTES // _row_size(rows)))

    def _bound(self, statement: Statement) -> tuple[str, list[Any]]:
        return statement.text(self.database.MARK), [self.params[name] for name in statement.parameters]

    @contextmanager
    def _placed(self, statement: Statement | None = None) -> Iterator[None]:
        try:
            yield
        except RunError as error:
            where = f" (in the statement at line {statement.line})" if statement and self.script[1:] else ""
            raise RunError(f"{str(error).rstrip('.')}{where}.") from None


def _with_rules(found: TableColumn, stored: TableColumn) -> TableColumn:
    """A result knows what lies under a domain, but only SQLite's table knows its types at all."""
    return found._replace(declared=found.declared or stored.declared, nullable=stored.nullable)


def _distinct(columns: list[TableColumn]) -> list[TableColumn]:
    names = [column.name for column in columns]
    if doubled := [name for name in names if names.count(name) > 1]:
        raise RunError(f'The query has two columns named "{doubled[0]}". Rename one with AS')
    return columns


def _row_size(rows: Rows) -> int:
    sample = rows[:: len(rows) // 8 + 1]
    sizes = (len(str(value)) if isinstance(value, list) else len(value) if isinstance(value, str | bytes) else 8
             for row in sample for value in row)  # fmt: skip
    return sum(sizes) // len(sample) + 1
