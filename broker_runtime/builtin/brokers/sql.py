"""Reads the rows of a SQL table, query or script."""

import time
from collections.abc import Iterator
from contextlib import closing
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from broker_runtime.api.plugin import Broker, Chunk, Context, Located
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
from broker_runtime.builtin.sql.columns import Column
from broker_runtime.builtin.sql.database import Database, connect
from broker_runtime.builtin.sql.reading import Piece, Reading
from broker_runtime.builtin.sql.schema_file import read_sql_file, tables_in
from broker_runtime.builtin.sql.script import Statement, Token, statements
from broker_runtime.errors import RunError
from broker_runtime.mapping import Mapper, source_table, table_of_records
from broker_runtime.units import Period


class SqlSettings(DatabaseSettings, kw_only=True, frozen=True):
    table: Annotated[str, Meta(description="The table to read.")] = ""
    query: Annotated[str, Meta(description="A query, or several statements with semicolons between them.")] = ""
    script: Annotated[str, Meta(description="A file that holds the query or the statements.")] = ""
    params: Annotated[dict[str, str | int | float | bool | None], Meta(description="A value for each :name.")] = {}
    key: Annotated[
        str | tuple[str, ...], Meta(description="The column or columns to read in order of, and to resume by.")
    ] = ()
    poll: Annotated[Period | None, Meta(description="Look for rows with a higher key this often.")] = None
    schema: Annotated[str, Meta(description="A file with the CREATE TABLE statement that describes the rows.")] = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.query and self.script) or not (self.query or self.script or self.table):
            raise ValueError('Give one of "table", "query" and "script".')
        if self.table and (self.query or self.script) and not self.schema:
            raise ValueError('"table" beside a query only picks a table of "schema". Remove it, or give "schema".')
        if self.poll and not self.key:
            raise ValueError('"poll" needs a "key": a column that is higher in each new row.')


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
        self.count = 0
        self.after: list[Any] | None = None

    @classmethod
    def requirements(cls, settings: SqlSettings) -> list[str]:
        return drivers_for(settings.url)

    @classmethod
    def locate(cls, setting: str, value: str) -> Located | None:
        return sqlite_file(value) if setting == "url" else Located(value)

    @classmethod
    def is_live(cls, settings: SqlSettings) -> bool:
        return settings.poll is not None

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
            names: list[str] = []
            for names, rows, _ in self._pieces(None):
                if rows:
                    return table_of_records([dict(zip(names, row, strict=True)) for row in rows], self.called)
            return source_table(names, self.called)

    def fingerprint(self) -> str:
        """A server's data may change at any time, and no cheap query tells whether it did."""
        return read_sql_file(Path(self.settings.script)) if self.settings.script else ""

    def read(self, position: Any) -> Iterator[Chunk]:
        self.after, self.count = (position["after"], position["count"]) if position else (None, 0)
        self.can_resume = True
        backoff = Backoff(self.settings.retry_for, self.context)
        while True:
            try:
                for piece in self._pieces(self.after):
                    if piece.rows:
                        backoff.reset()
                    yield self._chunk(piece)
                if self.settings.poll is None:
                    return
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

    def close(self) -> None:
        if self.database:
            self.database.close()
            self.database = None

    def _connected(self) -> Database:
        self.database = self.database or connect(address_of(self.settings), writes=False)
        return self.database

    def _pieces(self, after: list[Any] | None) -> Iterator[Piece]:
        database = self._connected()
        if self.settings.query or self.settings.script:
            script = self._script(database.address.dialect)
        else:
            table = ".".join(map(database.quoted, self.settings.table.split(".")))
            script = [Statement((Token("word", "SELECT"), Token("name", f" * FROM {table}")), 1)]
        return Reading(database, self.settings.params, self.key, not self.settings.poll).pieces(script, after)

    def _chunk(self, piece: Piece) -> Chunk:
        first = self.count + 1
        if piece.rows:
            self.count += len(piece.rows)
            self.can_resume = piece.last_key is not None
            self.after = piece.last_key
        columns = {name: list(map(itemgetter(place), piece.rows)) for place, name in enumerate(piece.names)}
        return self.mapper.columns(columns, lambda row: f"{self.called}, row {first + row}", self._position())

    def _position(self) -> Any:
        return {"after": self.after, "count": self.count} if self.can_resume else None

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

    def _source_table(self, columns: list[Column], dialect: Dialect) -> Type:
        return source_table({column.name: column.type(dialect) for column in columns}, self.called)


PLUGIN = SqlBroker
