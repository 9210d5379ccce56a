"""PostgreSQL, through psycopg.

Nothing outlasts a transaction: no setting, lock or prepared statement. So a pooler may lend another backend for each.
"""

import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.sql import Literal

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
from broker_runtime.builtin.sql.dialects.postgresql import catalog, loaders
from broker_runtime.builtin.sql.dialects.postgresql.parameters import parameters_of, schema_of
from broker_runtime.builtin.sql.dialects.postgresql.spelling import as_csv, as_texts
from broker_runtime.data.arrays import is_arrow, to_list
from broker_runtime.errors import RunError

PASSING = ("08", "40", "53300", "55P03", "57P", "25P03")  # connection, deadlock, too many clients, lock, shutdown
OF_THE_VALUES = ("22", "23", "P0001", "54000", "54001", "54011", "44000")
LASTING = re.compile(
    r"authentication failed|does not exist|no pg_hba.conf entry|no password supplied|certificate|not support SSL"
)
KEY_TWICE = "21000"
COPY_ROWS = 1000
NAME_BYTES = 63
LOCK_CLASS = 0x436F6D70
SETTINGS = (
    "SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; SET LOCAL IntervalStyle = 'postgres';"
    f"SET LOCAL extra_float_digits = 3; SET LOCAL lock_timeout = '{LOCK_SECONDS}s';"
    "SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL tcp_keepalives_idle = 30;"
    "SET LOCAL cursor_tuple_fraction = 1"
)
HOLDERS = f"""
    FROM pg_locks WHERE locktype = 'advisory' AND classid = {LOCK_CLASS} AND objid = ?::bigint::oid AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


class PostgreSql(Database):
    ERROR = psycopg.Error
    _writing = False
    TYPES = {
        "bool": "boolean", "int16": "smallint", "int32": "integer", "int": "bigint", "float32": "real",
        "float": "double precision", "decimal": "numeric", "str": "text", "key": "text", "bytes": "bytea",
        "bytes key": "bytea", "date": "date", "time": "time", "zoned time": "timetz", "datetime": "timestamp",
        "zoned": "timestamptz", "duration": "interval", "uuid": "uuid", "json": "jsonb", "any": "text",
    }  # fmt: skip

    def connect(self, writes: bool) -> Any:
        self.held = ""
        self.schema = schema_of(self.address)
        self._targets: dict[str, tuple[bool, dict[str, str]]] = {}
        connection = psycopg.connect(autocommit=True, prepare_threshold=None, **parameters_of(self.address))
        loaders.register(connection)
        return connection

    def judge(self, error: psycopg.Error) -> tuple[type[Exception], str]:
        state = error.sqlstate or ""
        text = ". ".join(filter(None, (error.diag.message_primary, error.diag.message_detail))) or str(error)
        breaks_policy = error.diag.source_function == "ExecWithCheckOptions"
        # Some types, such as tsquery, call a bad value a syntax error.
        is_misspelled = state == "42601" and self._writing
        if state.startswith(OF_THE_VALUES) or isinstance(error, psycopg.DataError) or breaks_policy or is_misspelled:
            return Refused, text
        unreached = not state and isinstance(error, psycopg.OperationalError) and not LASTING.search(text)
        return Unavailable if unreached or state.startswith(PASSING) else RunError, text

    def execute(self, sql: str, values: Sequence[Any]) -> Rows:
        if self.schema and self.connection.info.transaction_status == TransactionStatus.IDLE:
            with self._transaction():
                return super().execute(sql, values)
        return super().execute(sql, values)

    def begin(self, one_snapshot: bool = False) -> None:
        super().execute(f"BEGIN{' ISOLATION LEVEL REPEATABLE READ' * one_snapshot}; {SETTINGS}", ())
        self._targets.clear()
        if self.schema:
            self.run("SELECT set_config('search_path', ?, true)", self.schema)
        if self.held:
            self.run(f"SELECT pg_advisory_xact_lock({LOCK_CLASS}, ?::int)", _number(self.held))

    def check_at_once(self) -> None:
        self.run("SET CONSTRAINTS ALL IMMEDIATE")

    def columns(self, table: str) -> list[TableColumn]:
        rows = self.run(catalog.COLUMNS, self._plain_table(table))
        return [TableColumn(*row[:5])._replace(guess=guess_in(row[5])) for row in rows]

    def primary_key(self, table: str) -> tuple[str, ...]:
        return next((tuple(names) for names, primary in self._keys(table) if primary), ())

    def unique_keys(self, table: str) -> list[set[str]]:
        return [set(names) for names, _ in self._keys(table)]

    def was_made_here(self, table: str) -> bool:
        comment = self.run("SELECT obj_description(to_regclass(?), 'pg_class')", self._plain_table(table))[0][0]
        return MADE_HERE in (comment or "")

    def refers_to(self, table: str, other: str) -> bool:
        return bool(self.run(catalog.FOREIGN_KEYS, self._plain_table(table), self._plain_table(other)))

    def has_type(self, declared: str) -> bool:
        return bool(self.run("SELECT 1 FROM pg_type WHERE oid = to_regtype(?) AND typtype <> 'p'", declared))

    def check_name(self, column: str) -> None:
        if not 0 < len(column.encode()) <= NAME_BYTES:
            raise Refused(f'PostgreSQL allows names of 1 to {NAME_BYTES} bytes, so no column can be named "{column}"')

    def _create(self, table: str, definitions: list[str], columns: Sequence[TableColumn]) -> None:
        with self._transaction():
            self.run(f"CREATE TABLE {self.table(table)} ({', '.join(definitions)})")
            self.run(f"COMMENT ON TABLE {self.table(table)} IS '{MADE_HERE}'")
            for column in columns:
                self._note_guess(table, column)

    def add_column(self, table: str, column: TableColumn) -> None:
        with self._transaction():
            super().add_column(table, column)
            self._note_guess(table, column)

    def redefine(self, table: str, old: TableColumn, new: TableColumn) -> None:
        name = self.name(new.name)
        alter = f"ALTER TABLE {self.table(table)} ALTER {name}"
        with self._transaction():
            if new.declared != old.declared:
                self.run(f"{alter} TYPE {new.declared} USING {name}::{new.declared}")
            if new.nullable:
                self.run(f"{alter} DROP NOT NULL")
            self._note_guess(table, new)

    def take_over(self, name: str) -> None:
        self.run(f"SELECT pg_terminate_backend(pid) {HOLDERS}", _number(name))
        self.held = name
        with self._transaction():
            pass  # it begins once the other has ended

    def is_held(self, name: str) -> bool:
        return bool(self.run(f"SELECT pid {HOLDERS}", _number(name)))

    def wait_for_turn(self, name: str) -> None:
        self.run("SET LOCAL lock_timeout = 0")
        self.run(f"SELECT pg_advisory_xact_lock({LOCK_CLASS}, ?::int)", _number(name))
        self.run(f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s'")

    def result_columns(self, query: str, values: Sequence[Any]) -> list[TableColumn]:
        with self.streaming(query, values, is_query=True) as cursor:
            return self.described(cursor)

    def described(self, cursor: Any) -> list[TableColumn]:
        result = cursor.pgresult
        oids = [result.ftype(place) for place in range(result.nfields)]
        types = self.run(catalog.TYPE_NAMES, oids, [result.fmod(place) for place in range(result.nfields)])
        return [
            TableColumn(column.name, declared, as_text=self.connection.adapters.types.get(oid) is None)
            for column, oid, (declared,) in zip(cursor.description, oids, types, strict=True)
        ]

    def streaming_cursor(self, is_query: bool) -> Any:
        if is_query:
            return self.connection.cursor(name="composer")
        return loaders.lenient(self.connection.cursor())

    def fetch(self, cursor: Any, count: int) -> Rows:
        try:
            return super().fetch(cursor, count)
        except psycopg.DataError as error:
            if error.sqlstate:
                raise
            return loaders.load_leniently(cursor)

    def keep_spelling(self) -> None:
        loaders.keep_spelling(self.connection)

    def insert(self, table: str, names: Sequence[str], columns: list[list[Any]], upsert: Upsert | None) -> None:
        if table not in self._targets:
            plain = self._plain_table(table)
            self._targets[table] = self.run(catalog.TAKES_COPY, plain)[0][0], dict(self.run(catalog.BASE_TYPES, plain))
        takes_copy, types = self._targets[table]
        self._writing = True
        try:
            with self.explained():
                if takes_copy and not upsert:
                    self._copy(table, names, *_spelled(columns, [types[name] for name in names]))
                else:
                    self._insert(self._insert_statement(table, names, types, upsert), list(map(to_list, columns)))
        finally:
            self._writing = False

    def scratch_table(self, table: str, names: Sequence[str]) -> str:
        columns = f"SELECT {self.names(names)} FROM {self.table(table)} LIMIT 0"
        self.run(
            f"DROP TABLE IF EXISTS pg_temp.composer_keys; CREATE TEMP TABLE composer_keys ON COMMIT DROP AS {columns}"
        )
        self._targets.pop("composer_keys", None)
        return "composer_keys"

    def delete_missing(self, table: str, scratch: str, key: Sequence[str]) -> None:
        self.run(f"ANALYZE {scratch}")
        super().delete_missing(table, scratch, key)

    def _copy(self, table: str, names: Sequence[str], format: str, parts: Iterable[bytes]) -> None:
        sql = f"COPY {self._plain_table(table)} ({', '.join(map(self.quoted, names))}) FROM STDIN (FORMAT {format})"
        with self.connection.cursor().copy(sql) as copy:
            for part in parts:
                copy.write(part)

    def _insert(self, statement: str, columns: list[list[Any]]) -> None:
        """One statement may not change a row twice, so rows that share a key go in one half after the other."""
        try:
            with self.connection.transaction():
                self.connection.execute(statement, list(map(as_texts, columns)))
        except psycopg.Error as error:
            middle = len(columns[0]) // 2
            if error.sqlstate != KEY_TWICE or not middle:
                raise
            self._insert(statement, [column[:middle] for column in columns])
            self._insert(statement, [column[middle:] for column in columns])

    def _insert_statement(self, table: str, names: Sequence[str], types: dict[str, str], upsert: Upsert | None) -> str:
        """Each column comes as one array of text. It is cast to the type without its sizes, as a cast would cut."""
        labels = [f"c{place}" for place in range(len(names))]
        casts = ", ".join(f"{label}::{types[name]}" for label, name in zip(labels, names, strict=True))
        arrays = ", ".join(["%s::text[]"] * len(names))
        return (
            f"INSERT INTO {self.table(table)} AS stored ({self.names(names)}) OVERRIDING SYSTEM VALUE "
            f"SELECT {casts.replace('%', '%%')} FROM unnest({arrays}) AS given ({', '.join(labels)})"
            f"{self._on_conflict(names, upsert) if upsert else ''}"
        )

    def _on_conflict(self, names: Sequence[str], upsert: Upsert) -> str:
        others = [self.name(name) for name in names if name not in upsert.key]
        if not others:
            return f" ON CONFLICT ({self.names(upsert.key)}) DO NOTHING"
        updates = ", ".join(f"{name} = excluded.{name}" for name in others)
        old, new = (", ".join(f"{row}.{name}" for name in others) for row in ("stored", "excluded"))
        # As text, since json has no equality, and 1.0 would equal 1.00.
        differs = f" WHERE ROW({old})::text <> ROW({new})::text" * upsert.spares_equal
        return f" ON CONFLICT ({self.names(upsert.key)}) DO UPDATE SET {updates}{differs}"

    def _note_guess(self, table: str, column: TableColumn) -> None:
        if column.guess:
            comment = Literal(GUESSED + column.guess).as_string()
            self.run(f"COMMENT ON COLUMN {self.table(table)}.{self.name(column.name)} IS {comment}")

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self.begin()
        try:
            yield
        except RunError:
            with suppress(RunError, Unavailable):
                self.rollback()
            raise
        self.run("COMMIT")

    def _keys(self, table: str) -> Rows:
        return self.run(catalog.UNIQUE_KEYS, self._plain_table(table))

    def _plain_table(self, table: str) -> str:
        return ".".join(map(self.quoted, table.split(".")))


def _spelled(columns: list[Any], types: list[str]) -> tuple[str, Iterable[bytes]]:
    """COPY's format and its data. That is in parts, so that the server works on one while the next is spelled out."""
    if is_arrow(columns[0]):
        from broker_runtime.builtin.sql.dialects.postgresql import binary_copy

        if all(map(binary_copy.takes, columns, types)):  # a column may have been widened since they were logged
            return "binary", binary_copy.parts_of(columns)
    lists = list(map(to_list, columns))
    starts = range(0, len(lists[0]), COPY_ROWS)
    return "csv", (as_csv([column[start : start + COPY_ROWS] for column in lists]) for start in starts)


def _number(name: str) -> int:
    return zlib.crc32(name.encode()) >> 1


DATABASE = PostgreSql
