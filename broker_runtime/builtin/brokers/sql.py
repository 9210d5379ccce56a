"""Reads the rows of a SQL table, query or script."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from broker_runtime.api.plugin import Broker, Chunk, Context, Located, Rejected
from broker_runtime.api.types import Type
from broker_runtime.builtin.net.retries import Backoff, Unavailable, retrying
from broker_runtime.builtin.net.waiting import idle_until
from broker_runtime.builtin.sql.address import (
    DatabaseSettings,
    Dialect,
    address_of,
    dialect_of,
    drivers_for,
    sqlite_file,
)
from broker_runtime.builtin.sql.columns import TableColumn
from broker_runtime.builtin.sql.database import Database, connect
from broker_runtime.builtin.sql.following import Follower
from broker_runtime.builtin.sql.keys import Key, dump_key, load_key
from broker_runtime.builtin.sql.reading import Paging, Piece, Query, Reading
from broker_runtime.builtin.sql.schema_file import read_sql_file, tables_in
from broker_runtime.builtin.sql.script import Statement, statements
from broker_runtime.builtin.sql.values import finished
from broker_runtime.errors import RunError
from broker_runtime.mapping import Mapper, source_table, table_of_records
from broker_runtime.mapping.declared import mapped_type
from broker_runtime.units import Duration, Period


class SqlSettings(DatabaseSettings, kw_only=True, frozen=True):
    table: Annotated[str, Meta(description="The table to read.")] = ""
    query: Annotated[str, Meta(description="A query, or several statements with semicolons between them.")] = ""
    script: Annotated[str, Meta(description="A file that holds the query or the statements.")] = ""
    params: Annotated[dict[str, str | int | float | bool | None], Meta(description="A value for each :name.")] = {}
    key: Annotated[
        str | tuple[str, ...], Meta(description="The column or columns to read in order of, and to resume by.")
    ] = ()
    poll: Annotated[Period | None, Meta(description="Look for rows with a higher key this often.")] = None
    incremental: Annotated[bool, Meta(description="Read only the rows that no finished run has read.")] = False
    overlap: Annotated[
        Duration | None,
        Meta(description="How far below the highest key a writer may still put a row: a time or a number."),
    ] = None
    schema: Annotated[str, Meta(description="A file with the CREATE TABLE statement that describes the rows.")] = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.query and self.script) or not (self.query or self.script or self.table):
            raise ValueError('Give one of "table", "query" and "script".')
        if self.table and (self.query or self.script) and not self.schema:
            raise ValueError('"table" beside a query only picks a table of "schema". Remove it, or give "schema".')
        if (self.poll or self.incremental) and not self.key:
            setting = "poll" if self.poll else "incremental"
            raise ValueError(f'"{setting}" needs a "key": a column that is higher in each new row.')
        if self.overlap is not None and not (self.poll or self.incremental):
            raise ValueError('"overlap" is for "poll" and "incremental". Add one of them, or remove it.')


class SqlBroker(Broker[SqlSettings]):
    """Reads from PostgreSQL, MySQL, MariaDB or SQLite."""

    SETTINGS = SqlSettings
    PATHS = ("url", "script", "schema")
    DESCRIBED_BY = ("table", "script", "schema")

    def __init__(self, settings: SqlSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.key = (settings.key,) if isinstance(settings.key, str) else settings.key
        self.called = f"the table {settings.table}" if settings.table else "the query"
        self.mapper = Mapper(context.takes, context.mapping, source=self.called)
        self.database: Database | None = None
        self.follower: Follower | None = None
        self.after: Key | None = None
        self.count = 0
        self.can_resume = True
        self._typed: tuple[list[TableColumn], Type | None] = ([], None)

    @classmethod
    def requirements(cls, settings: SqlSettings) -> list[str]:
        return drivers_for(settings.url)

    @classmethod
    def arrow_requirements(cls, settings: SqlSettings) -> list[str]:
        is_table = not (settings.query or settings.script)
        return ["pyarrow>=27"] if is_table and dialect_of(settings.url) in ("postgresql", None) else []

    @classmethod
    def locate(cls, setting: str, value: str) -> Located | None:
        return sqlite_file(value) if setting == "url" else Located(value)

    @classmethod
    def is_live(cls, settings: SqlSettings) -> bool:
        return settings.poll is not None

    @classmethod
    def is_incremental(cls, settings: SqlSettings) -> bool:
        return settings.incremental

    def describe(self) -> Type | None:
        dialect = dialect_of(self.settings.url)
        if dialect and (self.settings.query or self.settings.script) and "${" not in self.settings.query:
            self._script(dialect)
        if not self.settings.schema:
            return None
        tables = tables_in(Path(self.settings.schema), dialect)
        wanted = self.settings.table.rpartition(".")[2].lower()
        found = [columns for name, columns in tables.items() if name.lower() == wanted or not wanted]
        if len(found) != 1:
            raise RunError(
                f"{self.settings.schema} creates {', '.join(tables) or 'no table'}. "
                'Set "table" to the one that describes the rows.'
            )
        return self._source_table(found[0], dialect or "postgresql")

    def discover(self) -> Type | None:
        if table := self.describe():
            return table
        with closing(self):
            database = retrying(self._connected, self.settings.retry_for, self.context)
            if columns := database.columns(self.settings.table) if self.settings.table else []:
                return self._source_table(columns, database.address.dialect)
            found: list[TableColumn] = []
            for found, rows, *_ in self._reading().everything():
                if rows and database.address.dialect == "sqlite":
                    names = [column.name for column in found]
                    return table_of_records([dict(zip(names, row, strict=True)) for row in rows], self.called)
                if rows:
                    break
            return self._source_table(found, database.address.dialect)

    def fingerprint(self) -> str:
        """A server's data may change at any time, and no cheap query tells whether it did."""
        return read_sql_file(Path(self.settings.script)) if self.settings.script else ""

    def read(self, position: Any) -> Iterator[Chunk]:
        self.after, self.count = (load_key(position["after"]), position["count"]) if position else (None, 0)
        self.can_resume = True
        if self.settings.poll or self.settings.incremental:
            self.follower = Follower(position, self.settings.overlap, self.context)
        backoff = Backoff(self.settings.retry_for, self.context)
        while True:
            try:
                reading = self._reading()
                for piece in self._pieces(reading):
                    if piece.count_of_rows:
                        backoff.reset()
                    yield self._chunk(piece, reading)
                if self.settings.poll is None:
                    break
                if dialect_of(self.settings.url) == "sqlite":
                    self.close()  # the file may be replaced before the next look
                backoff.reset()
                wait: float = self.settings.poll
            except Unavailable as error:
                self.close()
                if not self.can_resume:
                    raise RunError(f'{error}. Give a "key", and the read goes on after such a break.') from None
                wait = backoff.after(error)
            yield from idle_until(time.monotonic() + wait, self._position(), self.context)
        if self.follower:
            yield Chunk([], self._position() | {"count": 0})  # the next run counts its own rows

    def origin(self) -> dict[str, Any]:
        settings, words = self.settings, (self.settings.query or self.fingerprint()).split()
        read = {"table": settings.table, "query": words, "params": settings.params, "key": self.key}
        return {"url": address_of(settings).place, **read}

    def data_version(self) -> str:
        return ""

    def close(self) -> None:
        if self.database:
            self.database.close()
            self.database = None

    def _connected(self) -> Database:
        if self.database is None:
            self.database = connect(address_of(self.settings), writes=False)
            if self.context.form == "native":
                self.database.keep_spelling()
        return self.database

    def _reading(self) -> Reading:
        database = self._connected()
        script = self._script(database.address.dialect) if self.settings.query or self.settings.script else []
        has_pages = self.context.form == "arrow" and self.arrow_requirements(self.settings)
        paging = _pages if has_pages else None
        return Reading(database, self.settings.table, script, self.settings.params, self.key, paging)

    def _pieces(self, reading: Reading) -> Iterator[Piece]:
        if self.follower:
            return self.follower.look(reading, is_final=self.settings.poll is None)
        return reading.after(self.after) if self.key else reading.everything()

    def _chunk(self, piece: Piece, reading: Reading) -> Chunk:
        first = self.count + 1
        if piece.count_of_rows:
            self.count += piece.count_of_rows
            self.can_resume = piece.last_key is not None
            self.after = piece.last_key
        chunk = Chunk(piece.arrays) if piece.arrays else self._mapped(piece, reading.database.address.dialect, first)
        return Chunk(
            chunk.packets, self._position(), chunk.rejected, self._type_of(piece, reading), bool(self.follower)
        )

    def _mapped(self, piece: Piece, dialect: Dialect, first: int) -> Chunk:
        columns, unreadable = finished(piece.columns, piece.rows, dialect, json_as_text=self.context.form != "values")
        rows = f"{self.called}, new row" if self.follower else f"{self.called}, row"
        rejected = [
            Rejected(row, cause, f"{rows} {first + place}, column {column}", mendable=True)
            for place, (row, column, cause) in unreadable.items()
        ]
        places: Sequence[int] = range(len(piece.rows))
        if unreadable:
            places = [place for place in places if place not in unreadable]
        chunk = self.mapper.columns(columns, lambda row: f"{rows} {first + places[row]}")
        return Chunk(chunk.packets, rejected=rejected + chunk.rejected)

    def _type_of(self, piece: Piece, reading: Reading) -> Type | None:
        if piece.columns != self._typed[0]:
            dialect, json_as_text = reading.database.address.dialect, self.context.form != "values"
            table = source_table({column.name: column.type(dialect, json_as_text) for column in piece.columns})
            table = replace(table, primary_key=reading.primary_key)
            self._typed = piece.columns, mapped_type(table, self.context.takes, self.context.mapping)
        return self._typed[1]

    def _position(self) -> Any:
        if self.follower:
            return self.follower.position() | {"count": self.count}
        return {"after": dump_key(self.after), "count": self.count} if self.can_resume else None

    def _script(self, dialect: Dialect) -> list[Statement]:
        script = list(statements(self.settings.query or read_sql_file(Path(self.settings.script)), dialect))
        used = {name for statement in script for name in statement.parameters}
        if missing := sorted(used - set(self.settings.params)):
            raise RunError(f'The query uses :{missing[0]}. Add "{missing[0]}" to "params".')
        if unused := sorted(set(self.settings.params) - used):
            raise RunError(f'"params" has "{unused[0]}", but the query has no :{unused[0]} outside quotes.')
        if not script or (self.key and [each for each in script if each.is_query] != script[-1:]):
            raise RunError('The script needs a query, and with "key" it needs exactly one, as its last statement.')
        return script

    def _source_table(self, columns: list[TableColumn], dialect: Dialect) -> Type:
        return source_table({column.name: column.type(dialect) for column in columns}, self.called)


def _pages(reading: Reading, query: Query) -> Paging:
    """It imports pyarrow, which a run that finds nothing new can do without."""
    from broker_runtime.builtin.sql.pages import Pages

    return Pages(reading, query)


PLUGIN = SqlBroker
