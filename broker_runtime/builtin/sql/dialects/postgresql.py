"""PostgreSQL, through psycopg."""

import re
import zlib
from collections.abc import Sequence
from typing import Any

import msgspec
import psycopg
from psycopg.types.datetime import IntervalLoader
from psycopg.types.json import set_json_loads
from psycopg.types.string import TextLoader

from broker_runtime.builtin.net.retries import Unavailable
from broker_runtime.builtin.sql.columns import Column
from broker_runtime.builtin.sql.database import CONNECT_SECONDS, LOCK_SECONDS, Database, Refused
from broker_runtime.encoding.csv_text import CsvText
from broker_runtime.encoding.json_values import decode_json
from broker_runtime.errors import RunError

PASSING = ("08", "40", "53300", "55P03", "57P", "25P03")  # connection, deadlock, too many clients, lock, shutdown
OF_THE_VALUES = ("22", "23", "P0001", "54000")
LASTING = re.compile(r"authentication failed|does not exist|no pg_hba.conf entry|no password supplied")
RANGES = [f"{of}{multi}range" for of in ("int4", "int8", "num", "date", "ts", "tstz") for multi in ("", "multi")]
CSV = CsvText(",", escape_formulas=False)
COPY_ROWS = 1000
SPELLED_AS_IN_JSON = {bool, int, float, str}
ENDS_A_COPY = {"\\.": '"\\."'}  # alone on a line, unless it is quoted
LOCK_CLASS = 0x436F6D70
COLUMNS = """
    SELECT attname, format_type(coalesce(nullif(typbasetype, 0), atttypid), greatest(atttypmod, typtypmod)),
           NOT attnotnull, atthasdef OR attidentity <> '' OR typdefault IS NOT NULL
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
UNIQUE_KEYS = """
    SELECT array_agg(attname::text) FROM pg_index JOIN pg_attribute ON attrelid = indrelid
    WHERE indrelid = to_regclass(?) AND indisunique AND indpred IS NULL
      AND attnum = ANY((indkey::int2[])[0:indnkeyatts - 1])
    GROUP BY indexrelid"""
HOLDERS = f"""
    FROM pg_locks WHERE locktype = 'advisory' AND classid = {LOCK_CLASS} AND objid = ?::bigint::oid AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


class ExactIntervalLoader(IntervalLoader):
    def load(self, data: Any) -> Any:
        """Months and years have no length in days, so they stay text."""
        text = bytes(data).decode()
        return text if "mon" in text or "year" in text else super().load(data)


class PostgreSql(Database):
    ERROR = psycopg.Error
    TYPES = {
        "bool": "boolean", "int": "bigint", "float": "double precision", "decimal": "numeric", "str": "text",
        "key": "text", "bytes": "bytea", "bytes key": "bytea", "date": "date", "time": "time", "datetime": "timestamp",
        "zoned": "timestamptz", "duration": "interval", "uuid": "uuid", "json": "jsonb", "any": "text",
    }  # fmt: skip

    def connect(self, writes: bool) -> Any:
        address, options = self.address, dict(self.address.options)
        schema = options.pop("currentSchema", "")
        if options.pop("ssl", "") == "true":
            options.setdefault("sslmode", "verify-full")
        parameters: dict[str, Any] = {
            "host": address.host, "port": address.port, "dbname": address.database, "user": address.user,
            "password": address.password, "connect_timeout": CONNECT_SECONDS, "client_encoding": "utf8",
            "application_name": "composer", "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 60_000,
        }  # fmt: skip
        given: dict[str, Any] = {name: value for name, value in (parameters | options).items() if value}
        connection = psycopg.connect(autocommit=True, **given)
        connection.execute(
            f"SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET IntervalStyle = 'postgres'; SET extra_float_digits = 3;"
            f"SET lock_timeout = '{LOCK_SECONDS}s'; SET idle_in_transaction_session_timeout = 0;"
            "SET tcp_keepalives_idle = 30; SET cursor_tuple_fraction = 1"
        )
        if schema:
            connection.execute("SELECT set_config('search_path', %s, false)", [schema])
        for name in ("inet", "cidr", *RANGES):
            connection.adapters.register_loader(name, TextLoader)
        connection.adapters.register_loader("interval", ExactIntervalLoader)
        set_json_loads(decode_json, connection)
        return connection

    def judge(self, error: psycopg.Error) -> tuple[type[Exception], str]:
        state = error.sqlstate or ""
        text = ". ".join(filter(None, (error.diag.message_primary, error.diag.message_detail))) or str(error)
        if state.startswith(OF_THE_VALUES) or isinstance(error, psycopg.DataError):
            return Refused, text
        unreached = not state and isinstance(error, psycopg.OperationalError) and not LASTING.search(text)
        return Unavailable if unreached or state.startswith(PASSING) else RunError, text

    def columns(self, table: str) -> list[Column]:
        return [Column(*row) for row in self.run(COLUMNS, self._plain_table(table))]

    def unique_keys(self, table: str) -> list[set[str]]:
        return [set(names) for (names,) in self.run(UNIQUE_KEYS, self._plain_table(table))]

    def take_over(self, name: str) -> None:
        self.run(f"SELECT pg_terminate_backend(pid) {HOLDERS}", _number(name))
        self.run(f"SELECT pg_advisory_lock({LOCK_CLASS}, ?::int)", _number(name))

    def is_held(self, name: str) -> bool:
        return bool(self.run(f"SELECT pid {HOLDERS}", _number(name)))

    def retype(self, table: str, column: str, declared: str) -> None:
        name = self.name(column)
        self.run(f"ALTER TABLE {self.table(table)} ALTER {name} TYPE {declared} USING {name}::{declared}")

    def streaming_cursor(self, is_query: bool) -> Any:
        return self.connection.cursor(name="composer" if is_query else "")

    def insert(self, table: str, names: Sequence[str], columns: list[list[Any]], key: Sequence[str]) -> None:
        if key:
            with self.explained():
                statement = self.insert_statement(table, names, key)
                self.connection.cursor().executemany(statement, zip(*columns, strict=True))
            return
        sql = f"COPY {self._plain_table(table)} ({', '.join(map(self.quoted, names))}) FROM STDIN (FORMAT csv)"
        with self.explained(), self.connection.cursor().copy(sql) as copy:
            # In parts, so that the server works on one while the next is spelled out.
            for start in range(0, len(columns[0]), COPY_ROWS):
                copy.write(_as_csv([column[start : start + COPY_ROWS] for column in columns]))

    def _plain_table(self, table: str) -> str:
        return ".".join(map(self.quoted, table.split(".")))


def _as_csv(columns: list[list[Any]]) -> bytes:
    """Twice as fast as psycopg's own rows."""
    if all(set(map(type, column)) <= SPELLED_AS_IN_JSON for column in columns):
        # Where JSON needs no escape, null or bracket within a row, its rows are CSV.
        text = msgspec.json.encode(list(zip(*columns, strict=True)))[2:-2].replace(b"],[", b"\n")
        if b"\\" not in text and b"null" not in text and text.count(b"\n") == len(columns[0]) - 1:
            return text + b"\n"
    cells = [CSV.cells(_bytes_as_hex(column)) for column in columns]
    lines = map(",".join, zip(*cells, strict=True)) if cells[1:] else (ENDS_A_COPY.get(c, c) for c in cells[0])
    return ("\n".join(lines) + "\n").encode()


def _bytes_as_hex(column: list[Any]) -> list[Any]:
    if bytes not in set(map(type, column)):
        return column
    return ["\\x" + value.hex() if isinstance(value, bytes) else value for value in column]


def _number(name: str) -> int:
    return zlib.crc32(name.encode()) >> 1


DATABASE = PostgreSql
