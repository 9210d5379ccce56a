"""One connection, behind the few operations in which the dialects differ."""

import pkgutil
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ClassVar, NamedTuple

from broker_runtime.builtin.sql.address import Address
from broker_runtime.builtin.sql.columns import TableColumn
from broker_runtime.errors import RunError

CONNECT_SECONDS = 5
LOCK_SECONDS = 20

# Comments on a table and on its columns. They stay with it, through a dump or a new name too.
MADE_HERE = "Made by Composer (v1)"
GUESSED = "Composer (v1) guessed "

Rows = list[tuple[Any, ...]]


class Refused(RunError):
    """The database will not take these values."""


class Upsert(NamedTuple):
    """A row takes the place of the one that has its key."""

    key: Sequence[str]
    spares_equal: bool = False  # a row that would not change is not written


class Database(ABC):
    """The connection commits each statement by itself, unless told to `begin`."""

    MARK: ClassVar[str] = "%s"
    PERCENT: ClassVar[str] = "%%"
    QUOTE: ClassVar[str] = '"'
    ERROR: ClassVar[type[Exception]]
    TYPES: dict[str, str]  # for the columns of a new table, by kind
    rounds_json = False  # a JSON column keeps no more of a number than a float does

    def __init__(self, address: Address, writes: bool) -> None:
        self.address = address
        self.writes = writes
        with self.explained():
            self.connection = self.connect(writes)

    @abstractmethod
    def connect(self, writes: bool) -> Any: ...

    @abstractmethod
    def judge(self, error: Any) -> tuple[type[Exception], str]:
        """Whether a driver's error is Unavailable, Refused or a plain RunError, and its text."""

    # Statements

    def run(self, sql: str, *values: Any) -> Rows:
        """Run one of our own statements, in which `?` marks each of the values."""
        return self.execute(sql.replace("?", self.MARK) if values else sql, values)

    def execute(self, sql: str, values: Sequence[Any]) -> Rows:
        with self.explained():
            cursor = self.connection.cursor()
            cursor.execute(sql, values)
            return list(cursor.fetchall()) if cursor.description else []

    def begin(self, one_snapshot: bool = False) -> None:
        """With `one_snapshot`, all statements see the same moment, as they always do in MySQL and SQLite."""
        self.run("BEGIN")

    def rollback(self) -> None:
        self.run("ROLLBACK")

    def check_at_once(self) -> None:  # noqa: B027
        """In this transaction, let no constraint wait for the commit."""

    # The catalog

    @abstractmethod
    def columns(self, table: str) -> list[TableColumn]:
        """Empty where there is no such table."""

    @abstractmethod
    def primary_key(self, table: str) -> tuple[str, ...]: ...

    @abstractmethod
    def unique_keys(self, table: str) -> list[set[str]]: ...

    @abstractmethod
    def was_made_here(self, table: str) -> bool: ...

    def refers_to(self, table: str, other: str) -> bool:
        """By a foreign key that is enforced."""
        return False

    def has_type(self, declared: str) -> bool:
        """Whether this server knows a type that one of its kind has named."""
        return True

    def check_name(self, column: str) -> None:  # noqa: B027
        """Raise Refused for a name that a new column cannot have."""

    def check_transactions(self, table: str) -> None:  # noqa: B027
        """Raise RunError for a table that cannot roll back."""

    # Defining tables

    def create(self, table: str, columns: Sequence[TableColumn], key: Sequence[str]) -> None:
        if self.columns(table):
            return
        definitions = [*map(self.definition, columns), *[f"PRIMARY KEY ({self.names(key)})"] * bool(key)]
        try:
            self._create(table, definitions, columns)
        except RunError:
            if not self.columns(table):  # another sink may have been faster
                raise

    @abstractmethod
    def _create(self, table: str, definitions: list[str], columns: Sequence[TableColumn]) -> None: ...

    def add_column(self, table: str, column: TableColumn) -> None:
        self.run(f"ALTER TABLE {self.table(table)} ADD COLUMN {self.definition(column)}")

    @abstractmethod
    def redefine(self, table: str, old: TableColumn, new: TableColumn) -> None:
        """Give a column a type that holds more, or let it be NULL."""

    def definition(self, column: TableColumn) -> str:
        declared = column.declared.replace("%", self.PERCENT)
        return f"{self.name(column.name)} {declared}" + " NOT NULL" * (not column.nullable)

    # Locks

    def take_over(self, name: str) -> None:  # noqa: B027
        """End the session that a crashed process left with `name`. From then on, our transactions hold it."""

    def is_held(self, name: str) -> bool:
        return False

    def wait_for_turn(self, name: str) -> None:
        """Within a transaction, hold `name` until it ends; however long another holds it first."""
        raise NotImplementedError

    # Reading

    def source_columns(self, table: str) -> list[TableColumn]:
        return self.columns(table)

    def result_columns(self, query: str, values: Sequence[Any]) -> list[TableColumn]:
        """Those of a query, without reading its rows."""
        with self.streaming(f"SELECT * FROM ({query}\n) AS source LIMIT 0", values, is_query=True) as cursor:
            return self.described(cursor)

    def described(self, cursor: Any) -> list[TableColumn]:
        return [TableColumn(column[0], "") for column in cursor.description]

    def exactly(self, column: TableColumn) -> str:
        """The expression that reads a column with nothing lost."""
        return self.name(column.name)

    def exact_query(self, query: str, columns: Sequence[TableColumn]) -> str:
        """One that gives the same rows with nothing lost."""
        return query

    @contextmanager
    def streaming(self, sql: str, values: Sequence[Any], is_query: bool) -> Iterator[Any]:
        with self.explained():
            cursor = self.streaming_cursor(is_query)
            try:
                cursor.execute(sql, values)
                yield cursor
            finally:
                with suppress(self.ERROR):
                    cursor.close()

    def streaming_cursor(self, is_query: bool) -> Any:
        """One that fetches from the server as it is read."""
        return self.connection.cursor()

    def fetch(self, cursor: Any, count: int) -> Rows:
        return list(cursor.fetchmany(count))

    def keep_spelling(self) -> None:  # noqa: B027
        """From now on, read as text what Python's value would not give back to the letter."""

    # Writing

    @abstractmethod
    def insert(self, table: str, names: Sequence[str], columns: list[list[Any]], upsert: Upsert | None) -> None: ...

    @abstractmethod
    def scratch_table(self, table: str, names: Sequence[str]) -> str:
        """A new, empty, temporary table with these columns of `table`. It is for the current transaction."""

    def delete_missing(self, table: str, scratch: str, key: Sequence[str]) -> None:
        """Delete the rows whose key is not in `scratch`."""
        target = self.table(table)
        same = " AND ".join(f"{target}.{name} = {scratch}.{name}" for name in map(self.name, key))
        self.run(f"DELETE FROM {target} WHERE NOT EXISTS (SELECT 1 FROM {scratch} WHERE {same})")

    # Spelling

    def quoted(self, name: str) -> str:
        return self.QUOTE + name.replace(self.QUOTE, self.QUOTE * 2) + self.QUOTE

    def name(self, name: str) -> str:
        """For a statement that the driver fills with values."""
        return self.quoted(name).replace("%", self.PERCENT)

    def names(self, names: Sequence[str]) -> str:
        return ", ".join(map(self.name, names))

    def table(self, table: str) -> str:
        return ".".join(map(self.name, table.split(".")))

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except self.ERROR as error:
            kind, text = self.judge(error)
            text = " ".join(text.split()).rstrip(".")
            if self.address.password:
                text = text.replace(self.address.password, "***")
            raise kind(text if kind is Refused else f"{self.address}: {text}") from None

    def reconnect(self) -> None:
        self.close()
        with self.explained():
            self.connection = self.connect(self.writes)

    def close(self) -> None:
        with suppress(self.ERROR):
            self.connection.close()


def guess_in(comment: str | None) -> str:
    found = re.match(rf"{re.escape(GUESSED)}(\w+)", comment or "")
    return found[1] if found else ""


def connect(address: Address, writes: bool) -> Database:
    try:
        dialect: type[Database] = pkgutil.resolve_name(
            f"broker_runtime.builtin.sql.dialects.{address.dialect}:DATABASE"
        )
    except ModuleNotFoundError as error:
        raise RunError(f"{address} needs the Python package {error.name}. Install it.") from None
    return dialect(address, writes)
