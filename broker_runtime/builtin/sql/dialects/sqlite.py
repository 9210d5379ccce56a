"""SQLite, through the standard library."""

import os
import sqlite3
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from broker_runtime.builtin.net.retries import Unavailable
from broker_runtime.builtin.sql.columns import TableColumn
from broker_runtime.builtin.sql.database import (
    GUESSED,
    LOCK_SECONDS,
    MADE_HERE,
    Database,
    Refused,
    Rows,
    Upsert,
    guess_in,
)
from broker_runtime.builtin.sql.values import NotText
from broker_runtime.errors import RunError

VALUES_AT_ONCE = 400


class Sqlite(Database):
    MARK = "?"
    PERCENT = "%"
    QUOTE = "`"  # in double quotes, a misspelled name would be taken for a string
    ERROR = sqlite3.Error
    # Decimals are text, as a NUMERIC column would round them to floats.
    TYPES = {
        "bool": "boolean", "int16": "smallint", "int32": "int", "int": "bigint", "float32": "real", "float": "real",
        "decimal": "text", "str": "text", "key": "text", "bytes": "blob", "bytes key": "blob", "date": "date",
        "time": "time", "zoned time": "time", "datetime": "datetime", "zoned": "datetime", "duration": "text",
        "uuid": "text", "json": "text", "any": "",
    }  # fmt: skip

    def connect(self, writes: bool) -> Any:
        path = Path(self.address.database).absolute()
        if not writes and not path.is_file():
            raise RunError(f'There is no SQLite file {path}. Check "url".')
        uri = f"{path.as_uri()}?mode={'rwc' if writes else 'ro'}" if self.address.database else ""
        self.frozen_at = path.stat().st_mtime_ns if not writes and _cannot_open_its_wal(path) else None
        uri += "&immutable=1" if self.frozen_at else ""
        return sqlite3.connect(uri, uri=True, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False)

    def judge(self, error: sqlite3.Error) -> tuple[type[Exception], str]:
        if isinstance(error, sqlite3.IntegrityError | sqlite3.DataError) or "too many columns" in str(error):
            return Refused, str(error)
        return Unavailable if "is locked" in str(error) else RunError, str(error)

    def rollback(self) -> None:
        self.connection.rollback()

    def columns(self, table: str) -> list[TableColumn]:
        rows = self.run(
            'SELECT name, lower(type), NOT "notnull", dflt_value NOTNULL, hidden FROM pragma_table_xinfo(?) '
            "WHERE hidden <> 1",
            table,
        )
        sql = "".join(self.definitions(table)[:1])
        return [
            TableColumn(name, declared, bool(null), bool(default or generated), bool(generated), self._guess(name, sql))
            for name, declared, null, default, generated in rows
        ]

    def primary_key(self, table: str) -> tuple[str, ...]:
        return tuple(name for (name,) in self.run("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", table))

    def unique_keys(self, table: str) -> list[set[str]]:
        indexes = self.run('SELECT name FROM pragma_index_list(?) WHERE "unique" AND NOT partial', table)
        keys = [{name for (name,) in self.run("SELECT name FROM pragma_index_info(?)", index)} for (index,) in indexes]
        return list(filter(None, [*keys, set(self.primary_key(table))]))

    def was_made_here(self, table: str) -> bool:
        return any(MADE_HERE in sql for sql in self.definitions(table))

    def definitions(self, table: str) -> list[str]:
        """The statements that make the table and its unique indexes."""
        return [sql for sql in self._statements(table) if sql.upper().startswith(("CREATE TABLE", "CREATE UNIQUE"))]

    def has_triggers(self, table: str) -> bool:
        return any(sql.upper().startswith("CREATE TRIGGER") for sql in self._statements(table))

    def _create(self, table: str, definitions: list[str], columns: Sequence[TableColumn]) -> None:
        self.run(f"CREATE TABLE {self.table(table)} /* {MADE_HERE} */ ({', '.join(definitions)})")

    def redefine(self, table: str, old: TableColumn, new: TableColumn) -> None:
        """SQLite alters no column, so the table is made anew."""
        create, *attached = self._statements(table)
        head, found, tail = create.rpartition(self.definition(old))
        if not found:
            raise RunError(f"{self.address}: the column {old.name} of {table} has to become {self.definition(new)}.")
        self.run("SAVEPOINT redefine")
        self.run(f"CREATE TEMP TABLE composer_rows AS SELECT * FROM {self.table(table)}")
        self.run(f"DROP TABLE {self.table(table)}")
        self.run(head + self.definition(new) + tail)
        self.run(f"INSERT INTO {self.table(table)} SELECT * FROM composer_rows")
        for statement in ("DROP TABLE composer_rows", *attached, "RELEASE redefine"):
            self.run(statement)

    def definition(self, column: TableColumn) -> str:
        comment = f"/* {GUESSED}{column.guess} */" if column.guess else ""
        nulls = "" if column.nullable else "NOT NULL"
        # A comment at the very end would be left out of ADD COLUMN.
        declared = column.declared or ("NULL" if comment and not nulls else "")
        return " ".join(filter(None, (self.name(column.name), comment, declared, nulls)))

    def source_columns(self, table: str) -> list[TableColumn]:
        """A column with no type converts no value, and so does a BLOB."""
        return [column._replace(declared=column.declared or "blob") for column in self.columns(table)]

    def result_columns(self, query: str, values: Sequence[Any]) -> list[TableColumn]:
        """A query around it would rename a column that comes twice."""
        with self.streaming(query, values, is_query=True) as cursor:
            return self.described(cursor)

    def fetch(self, cursor: Any, count: int) -> Rows:
        rows: Rows = []
        try:
            rows.extend(islice(cursor, count))
        except sqlite3.OperationalError as error:
            if "decode to UTF-8" not in str(error):
                raise
            self.connection.text_factory = NotText.unless_utf8  # slower, so only from the first such row on
            rows.extend(islice(cursor, count - len(rows)))
        if self.frozen_at and Path(self.address.database).stat().st_mtime_ns != self.frozen_at:
            raise Unavailable(f"{self.address} was changed while it was read")
        return rows

    def insert(self, table: str, names: Sequence[str], columns: list[list[Any]], upsert: Upsert | None) -> None:
        """Many rows to a statement are twice as fast as one."""
        values: list[Any] = [None] * (len(names) * len(columns[0]))
        for index, column in enumerate(columns):
            values[index :: len(names)] = column
        rows = max(1, VALUES_AT_ONCE // len(names))
        step = rows * len(names)
        whole = len(values) - len(values) % step
        with self.explained():
            groups = (values[start : start + step] for start in range(0, whole, step))
            self.connection.executemany(self._insert_statement(table, names, upsert, rows), groups)
            rest = (values[start : start + len(names)] for start in range(whole, len(values), len(names)))
            self.connection.executemany(self._insert_statement(table, names, upsert, 1), rest)

    def scratch_table(self, table: str, names: Sequence[str]) -> str:
        self.run("DROP TABLE IF EXISTS temp.composer_keys")
        self.run(f"CREATE TEMP TABLE composer_keys AS SELECT {self.names(names)} FROM {self.table(table)} LIMIT 0")
        return "composer_keys"

    def delete_missing(self, table: str, scratch: str, key: Sequence[str]) -> None:
        """IN builds its own index, with the collations of the table's key."""
        kept = f"({self.names(key)}) IN (SELECT * FROM {scratch})"
        self.run(f"DELETE FROM {self.table(table)} WHERE NOT coalesce({kept}, 0)")

    def table(self, table: str) -> str:
        return self.name(table)

    def _insert_statement(self, table: str, names: Sequence[str], upsert: Upsert | None, rows: int) -> str:
        values = ", ".join([f"({', '.join('?' * len(names))})"] * rows)
        statement = f"INSERT INTO {self.table(table)} ({self.names(names)}) VALUES {values}"
        if not upsert:
            return statement
        others = [self.name(name) for name in names if name not in upsert.key]
        updates = ", ".join(f"{name} = excluded.{name}" for name in others)
        differs = " OR ".join(f"{name} COLLATE BINARY IS NOT excluded.{name}" for name in others)
        action = f"UPDATE SET {updates}" + f" WHERE {differs}" * upsert.spares_equal if others else "NOTHING"
        return f"{statement} ON CONFLICT ({self.names(upsert.key)}) DO {action}"

    def _statements(self, table: str) -> list[str]:
        """Those that make the table, and then its indexes and triggers."""
        query = (
            "SELECT sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE AND sql NOTNULL ORDER BY type <> 'table'"
        )
        return [sql for (sql,) in self.run(query, table)]

    def _guess(self, column: str, sql: str) -> str:
        return guess_in(GUESSED + sql.partition(f"{self.name(column)} /* {GUESSED}")[2])


def _cannot_open_its_wal(path: Path) -> bool:
    """In WAL mode, even a reader creates files beside a closed database, which a read-only mount does not allow."""
    if os.access(path.parent, os.W_OK) or Path(f"{path}-wal").exists():
        return False
    with path.open("rb") as file:
        return file.read(19)[18:] == b"\x02"


DATABASE = Sqlite
