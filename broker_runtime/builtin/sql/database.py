"""One connection, behind the few operations in which the dialects differ."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

from broker_runtime.builtin.sql.address import Address
from broker_runtime.builtin.sql.columns import Column
from broker_runtime.errors import RunError

CONNECT_SECONDS = 5
LOCK_SECONDS = 20

Rows = list[tuple[Any, ...]]


class Refused(RunError):
    """The database will not take these values."""


class Database(ABC):
    """The connection commits each statement by itself, unless told to BEGIN."""

    MARK: ClassVar[str] = "%s"
    QUOTE: ClassVar[str] = '"'
    ERROR: ClassVar[type[Exception]]
    TYPES: ClassVar[dict[str, str]]  # for the columns of a new table, by kind

    def __init__(self, address: Address, writes: bool) -> None:
        self.address = address
        with self.explained():
            self.connection = self.connect(writes)

    @abstractmethod
    def connect(self, writes: bool) -> Any: ...

    @abstractmethod
    def judge(self, error: Any) -> tuple[type[Exception], str]:
        """Whether a driver's error is Unavailable, Refused or a plain RunError, and its text."""

    @abstractmethod
    def columns(self, table: str) -> list[Column]:
        """Empty where there is no such table."""

    @abstractmethod
    def unique_keys(self, table: str) -> list[set[str]]: ...

    @abstractmethod
    def take_over(self, name: str) -> None:
        """Hold `name` for as long as this session lasts. A session that a crashed process left with it is ended."""

    @abstractmethod
    def is_held(self, name: str) -> bool: ...

    @abstractmethod
    def retype(self, table: str, column: str, declared: str) -> None: ...

    def check_transactions(self, table: str) -> None:  # noqa: B027
        """Raise RunError for a table that cannot roll back."""

    def check_snapshot(self) -> None:  # noqa: B027
        """Raise Unavailable if the rows just fetched may not be of one moment."""

    def streaming_cursor(self, is_query: bool) -> Any:
        """One that fetches from the server as it is read."""
        return self.connection.cursor()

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

    @abstractmethod
    def insert(self, table: str, names: Sequence[str], columns: list[list[Any]], key: Sequence[str]) -> None:
        """With a `key`, a row takes the place of the one that has its key."""

    def insert_statement(self, table: str, names: Sequence[str], key: Sequence[str], rows: int = 1) -> str:
        values = ", ".join([f"({', '.join([self.MARK] * len(names))})"] * rows)
        return f"INSERT INTO {self.table(table)} ({self.names(names)}) VALUES {values}{self._on_conflict(names, key)}"

    def _on_conflict(self, names: Sequence[str], key: Sequence[str]) -> str:
        updates = ", ".join(f"{self.name(name)} = excluded.{self.name(name)}" for name in names if name not in key)
        action = f"UPDATE SET {updates}" if updates else "NOTHING"
        return f" ON CONFLICT ({self.names(key)}) DO {action}" if key else ""

    def run(self, sql: str, *values: Any) -> Rows:
        """Run one of our own statements, in which `?` marks each of the values."""
        with self.explained():
            cursor = self.connection.cursor()
            cursor.execute(sql.replace("?", self.MARK) if values else sql, values)
            return list(cursor.fetchall()) if cursor.description else []

    def create(self, table: str, definitions: Sequence[str]) -> None:
        if self.columns(table):
            return
        try:
            self.run(f"CREATE TABLE {self.table(table)} ({', '.join(definitions)})")
        except RunError:
            if not self.columns(table):  # another sink may have been faster
                raise

    def quoted(self, name: str) -> str:
        return self.QUOTE + name.replace(self.QUOTE, self.QUOTE * 2) + self.QUOTE

    def name(self, name: str) -> str:
        """For a statement that the driver fills with values."""
        return self.quoted(name).replace("%", "%%" if self.MARK == "%s" else "%")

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

    def close(self) -> None:
        with suppress(self.ERROR):
            self.connection.close()


def connect(address: Address, writes: bool) -> Database:
    try:
        dialect: type[Database] = pkgutil.resolve_name(
            f"broker_runtime.builtin.sql.dialects.{address.dialect}:DATABASE"
        )
    except ModuleNotFoundError as error:
        raise RunError(f"{address} needs the Python package {error.name}. Install it.") from None
    return dialect(address, writes)
