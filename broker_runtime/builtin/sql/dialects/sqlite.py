"""SQLite, through the standard library."""

import os
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from broker_runtime.builtin.net.retries import Unavailable
from broker_runtime.builtin.sql.columns import Column
from broker_runtime.builtin.sql.database import LOCK_SECONDS, Database, Refused
from broker_runtime.errors import RunError

VALUES_AT_ONCE = 400


class Sqlite(Database):
    MARK = "?"
    QUOTE = "`"  # in double quotes, a misspelled name would be taken for a string
    ERROR = sqlite3.Error
    # Decimals are text, as a NUMERIC column would round them to floats.
    TYPES = {
        "bool": "boolean", "int": "bigint", "float": "real", "decimal": "text", "str": "text", "key": "text",
        "bytes": "blob", "bytes key": "blob", "date": "date", "time": "time", "datetime": "datetime",
        "zoned": "datetime", "duration": "text", "uuid": "text", "json": "text", "any": "",
    }  # fmt: skip

    def connect(self, writes: bool) -> Any:
        path = Path(self.address.database).absolute()
        if not writes and not path.is_file():
            raise RunError(f'There is no SQLite file {path}. Check "url".')
        uri = f"{path.as_uri()}?mode={'rwc' if writes else 'ro'}" if self.address.database else ""
        self.frozen_at = path.stat().st_mtime_ns if not writes and _cannot_open_its_wal(path) else None
        uri += "&immutable=1" if self.frozen_at else ""
        return sqlite3.connect(uri, uri=True, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False)

    def check_snapshot(self) -> None:
        if self.frozen_at and Path(self.address.database).stat().st_mtime_ns != self.frozen_at:
            raise Unavailable(f"{self.address} was changed while it was read")

    def judge(self, error: sqlite3.Error) -> tuple[type[Exception], str]:
        if isinstance(error, sqlite3.IntegrityError | sqlite3.DataError):
            return Refused, str(error)
        return Unavailable if "is locked" in str(error) else RunError, str(error)

    def columns(self, table: str) -> list[Column]:
        rows = self.run('SELECT name, lower(type), NOT "notnull", dflt_value NOTNULL FROM pragma_table_info(?)', table)
        return [Column(name, declared, bool(null), bool(default)) for name, declared, null, default in rows]

    def unique_keys(self, table: str) -> list[set[str]]:
        indexes = self.run('SELECT name FROM pragma_index_list(?) WHERE "unique" AND NOT partial', table)
        keys = [self.run("SELECT name FROM pragma_index_info(?)", index) for (index,) in indexes]
        keys.append(self.run("SELECT name FROM pragma_table_info(?) WHERE pk", table))
        return [{name for (name,) in key} for key in keys if key]

    def insert(self, table: str, names: Sequence[str], columns: list[list[Any]], key: Sequence[str]) -> None:
        """Many rows to a statement are twice as fast as one."""
        values: list[Any] = [None] * (len(names) * len(columns[0]))
        for index, column in enumerate(columns):
            values[index :: len(names)] = column
        rows = max(1, VALUES_AT_ONCE // len(names))
        step = rows * len(names)
        whole = len(values) - len(values) % step
        with self.explained():
            groups = (values[start : start + step] for start in range(0, whole, step))
            self.connection.executemany(self.insert_statement(table, names, key, rows), groups)
            rest = (values[start : start + len(names)] for start in range(whole, len(values), len(names)))
            self.connection.executemany(self.insert_statement(table, names, key), rest)

    def definitions(self, table: str) -> list[str]:
        """The statements that make the table and its unique indexes."""
        rows = self.run(
            "SELECT sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE "
            "AND (type = 'table' OR sql LIKE 'CREATE UNIQUE%') ORDER BY type DESC",
            table,
        )
        return [sql for (sql,) in rows]

    def take_over(self, name: str) -> None:
        """A process that has ended holds no lock."""

    def is_held(self, name: str) -> bool:
        return False

    def retype(self, table: str, column: str, declared: str) -> None:
        """Any column holds any value."""

    def table(self, table: str) -> str:
        return self.name(table)


def _cannot_open_its_wal(path: Path) -> bool:
    """In WAL mode, even a reader creates files beside a closed database, which a read-only mount does not allow."""
    if os.access(path.parent, os.W_OK) or Path(f"{path}-wal").exists():
        return False
    with path.open("rb") as file:
        return file.read(19)[18:] == b"\x02"


DATABASE = Sqlite
