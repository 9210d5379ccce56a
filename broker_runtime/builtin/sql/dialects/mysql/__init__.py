"""MySQL and MariaDB, through PyMySQL."""

import re
from collections.abc import Sequence
from contextlib import suppress
from types import NoneType
from typing import Any

import msgspec
import pymysql
from pymysql.cursors import SSCursor

from broker_runtime.builtin.net.retries import Unavailable
from broker_runtime.builtin.sql.columns import TableColumn
from broker_runtime.builtin.sql.database import (
    CONNECT_SECONDS,
    GUESSED,
    LOCK_SECONDS,
    MADE_HERE,
    Database,
    Refused,
    Rows,
    Upsert,
    guess_in,
)
from broker_runtime.builtin.sql.dialects.mysql import results
from broker_runtime.builtin.sql.dialects.mysql.json_literals import json_literal
from broker_runtime.builtin.sql.dialects.mysql.tls import options_of, tls_arguments
from broker_runtime.errors import RunError

PASSING = {0, 1040, 1053, 1205, 1213, 1927, 2002, 2003, 2006, 2013, 4031}  # connection, shutdown, lock, deadlock
OF_THE_VALUES = {1264, 1265, 1292, 1364, 1366, 1367, 1369, 1406, 1416, 1644, 3140, 3157, 3819, 4025}
OF_A_NEW_COLUMN = {1117, 1118, 1166}  # too many, too wide, or an impossible name
NEEDS_PRIMARY_KEY = "sql_require_primary_key"
NEEDS_ESCAPING = re.compile(r"['\\\0]")
IS_ORDERED = re.compile(r"\border\s+by\b", re.IGNORECASE)
HAS_LIMIT = re.compile(r"\b(limit|fetch|for\s+(update|share)|lock\s+in)\b[^()]*$", re.IGNORECASE)  # or takes none
NAME_LENGTH = 64
A_YEAR = 31536000
OVERFLOW = 7100  # too large for exp(); the error's text repeats it, which tells an upsert's guard from other errors
OUT_OF_RANGE = 1690
# The default modes store a wrong value with a warning, and a slow brick must not time a read out.
SESSION = (
    f"SET time_zone = '+00:00', net_write_timeout = {A_YEAR}, "
    f"innodb_lock_wait_timeout = {LOCK_SECONDS}, lock_wait_timeout = {LOCK_SECONDS}"
)
STRICT = "SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION'"
OF_TABLE = "WHERE table_schema = coalesce(?, database()) AND table_name = ?"
COLUMNS = f"""
    SELECT column_name, column_type, collation_name, is_nullable = 'YES',
           coalesce(column_default, 'NULL') <> 'NULL' OR extra <> '', extra REGEXP '(VIRTUAL|STORED) GENERATED',
           column_comment
    FROM information_schema.columns {OF_TABLE} ORDER BY ordinal_position"""
TEXT = "longtext character set utf8mb4"


class Unbuffered(SSCursor):
    def close(self) -> None:
        """PyMySQL would first read every row that is left."""

    __del__ = close


class MySql(Database):
    QUOTE = "`"
    ERROR = pymysql.MySQLError
    TYPES = {
        "bool": "boolean", "int16": "smallint", "int32": "int", "int": "bigint", "float32": "float", "float": "double",
        "decimal": "decimal(65,30)", "str": TEXT, "bytes": "longblob", "bytes key": "varbinary(255)", "date": "date",
        "time": "time(6)", "zoned time": TEXT, "datetime": "datetime(6)", "zoned": "datetime(6)",
        "duration": "time(6)", "uuid": "char(36)", "json": "json", "any": TEXT,
    }  # fmt: skip

    def connect(self, writes: bool) -> Any:
        connection = self._first_to_answer()
        self.turn = ""
        self._documents: dict[tuple[str, ...], set[str]] = {}
        self.is_mariadb = "MariaDB" in connection.get_server_info()
        self.rounds_json = not self.is_mariadb
        # utf8mb4_bin would take "a" and "a " for one key.
        exact = "utf8mb4_nopad_bin" if self.is_mariadb else "utf8mb4_0900_bin"
        self.TYPES = MySql.TYPES | {"key": f"varchar(255) collate {exact}"}
        cursor = connection.cursor()
        cursor.execute(SESSION)
        if writes:
            cursor.execute(STRICT)
        cursor.execute("SELECT @@max_allowed_packet")
        self.largest_statement = cursor.fetchall()[0][0] - 1024
        return connection

    def judge(self, error: pymysql.MySQLError) -> tuple[type[Exception], str]:
        code, text = error.args[0], str(error.args[-1]) or "the connection is lost"
        if code == OUT_OF_RANGE and str(OVERFLOW) in text:
            return Refused, "a row with another key has the same value in a unique index"
        if code in OF_THE_VALUES | OF_A_NEW_COLUMN or isinstance(error, pymysql.IntegrityError | pymysql.DataError):
            return Refused, text
        if "CERTIFICATE_VERIFY_FAILED" in text:
            return RunError, f'{text}. Name the server\'s authority with "ssl_ca", or choose another "ssl-mode"'
        return Unavailable if code in PASSING else RunError, text

    def rollback(self) -> None:
        if self.connection._result and self.connection._result.unbuffered_active:
            return self.reconnect()  # the only way to leave a result
        super().rollback()
        if self.turn:
            self.run("DO release_lock(?)", self.turn)
            self.turn = ""

    def columns(self, table: str) -> list[TableColumn]:
        rows = self.run(COLUMNS, *_schema_and_name(table))
        checks = self._checks(table) if self.is_mariadb and rows else set()
        return [
            TableColumn(
                name,
                "json" if f"json_valid({self.quoted(name)})" in checks else _with_collation(declared, collation),
                bool(nullable),
                bool(default),
                bool(generated),
                guess_in(comment),
            )
            for name, declared, collation, nullable, default, generated, comment in rows
        ]

    def primary_key(self, table: str) -> tuple[str, ...]:
        return tuple(column for index, column in self._unique_columns(table) if index == "PRIMARY")

    def unique_keys(self, table: str) -> list[set[str]]:
        rows = self._unique_columns(table)
        return [{column for owner, column in rows if owner == index} for index in {index for index, _ in rows}]

    def was_made_here(self, table: str) -> bool:
        comments = self.run(f"SELECT table_comment FROM information_schema.tables {OF_TABLE}", *_schema_and_name(table))
        return any(MADE_HERE in comment for (comment,) in comments)

    def refers_to(self, table: str, other: str) -> bool:
        found = self.run(
            f"SELECT 1 FROM information_schema.key_column_usage {OF_TABLE} "
            "AND referenced_table_schema = coalesce(?, database()) AND referenced_table_name = ?",
            *_schema_and_name(table),
            *_schema_and_name(other),
        )
        return bool(found)

    def has_type(self, declared: str) -> bool:
        if declared.startswith(("uuid", "inet", "vector")):
            return self.is_mariadb and not declared.startswith("vector")
        collation = re.search(r" collate (\w+)$", declared)
        known = "SELECT 1 FROM information_schema.collations WHERE collation_name = ?"
        return not collation or bool(self.run(known, collation[1]))

    def check_name(self, column: str) -> None:
        if not 0 < len(column) <= NAME_LENGTH:
            raise Refused(f'MySQL allows names of 1 to {NAME_LENGTH} characters, so no column can be named "{column}"')

    def check_transactions(self, table: str) -> None:
        engines = self.run(
            "SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine) "
            f"{OF_TABLE} AND transactions <> 'YES'",
            *_schema_and_name(table),
        )
        if engines:
            raise RunError(
                f"The table {table} is stored by {engines[0][0]}, which has no transactions, so a crash could double "
                f"its rows. Run: ALTER TABLE {table} ENGINE = InnoDB"
            )

    def _create(self, table: str, definitions: list[str], columns: Sequence[TableColumn]) -> None:
        statement = f"CREATE TABLE {self.table(table)} ({', '.join(definitions)}"
        try:
            self.run(f"{statement}) COMMENT '{MADE_HERE}'")
        except RunError as error:
            if NEEDS_PRIMARY_KEY not in str(error):
                raise
            # As MySQL itself does under sql_generate_invisible_primary_key.
            self.run(f"{statement}, my_row_id serial INVISIBLE PRIMARY KEY) COMMENT '{MADE_HERE}'")

    def redefine(self, table: str, old: TableColumn, new: TableColumn) -> None:
        self.run(f"ALTER TABLE {self.table(table)} MODIFY {self.definition(new)}")

    def definition(self, column: TableColumn) -> str:
        # Without a NULL or a default of its own, older MariaDB makes a timestamp that updates itself.
        nulls = " NULL" if column.nullable else " DEFAULT 0" if column.word == "timestamp" else ""
        return super().definition(column) + nulls + f" COMMENT '{GUESSED}{column.guess}'" * bool(column.guess)

    def take_over(self, name: str) -> None:
        if holder := self.run("SELECT is_used_lock(?)", f"composer.{name}")[0][0]:
            with suppress(RunError):  # it has just ended by itself
                self.run("KILL ?", holder)
        if not self.run("SELECT get_lock(?, ?)", f"composer.{name}", LOCK_SECONDS)[0][0]:
            raise Unavailable(f"{self.address}: an earlier session of this sink is still rolling back")

    def is_held(self, name: str) -> bool:
        return bool(self.run("SELECT is_used_lock(?)", f"composer.{name}")[0][0])

    def wait_for_turn(self, name: str) -> None:
        self.turn = f"composer.{name}"
        self.run("DO get_lock(?, ?)", self.turn, A_YEAR)

    def result_columns(self, query: str, values: Sequence[Any]) -> list[TableColumn]:
        """Only the query itself, and no other around it, tells which table's column each of them is."""
        if re.search(r"\b(limit|fetch)\b", query, re.IGNORECASE):
            query = f"SELECT * FROM ({query}\n) AS source LIMIT 0"
        self.run("SET sql_select_limit = 0")
        with self.explained():
            cursor = self.connection.cursor()
            cursor.execute(query, values)
        self.run("SET sql_select_limit = DEFAULT")
        origins = list(map(results.origin_of, cursor._result.fields))
        stored = {
            (table, column.name): column
            for table in {table for table, _ in origins if table}
            for column in self.columns(table)
        }
        return [
            results.refined(column, stored.get(origin))
            for column, origin in zip(self.described(cursor), origins, strict=True)
        ]

    def described(self, cursor: Any) -> list[TableColumn]:
        return list(map(results.column_of, cursor._result.fields))

    def exactly(self, column: TableColumn) -> str:
        """The server would round a FLOAT to six digits."""
        name = self.name(column.name)
        return f"{name} + 0e0 AS {name}" if column.word == "float" else name

    def exact_query(self, query: str, columns: Sequence[TableColumn]) -> str:
        if not any(column.word == "float" for column in columns):
            return query
        # With no limit, MariaDB would drop the inner query's order.
        limit = "" if HAS_LIMIT.search(query) or not IS_ORDERED.search(query) else f" LIMIT {2**64 - 1}"
        return f"SELECT {', '.join(map(self.exactly, columns))} FROM ({query}\n{limit}) AS exact"

    def streaming_cursor(self, is_query: bool) -> Any:
        return self.connection.cursor(Unbuffered)

    def insert(self, table: str, names: Sequence[str], columns: list[list[Any]], upsert: Upsert | None) -> None:
        """Spelling values a column at a time is several times as fast as PyMySQL's `executemany`."""
        quoted = list(map(self.quoted, names))
        head = f"INSERT INTO {'.'.join(map(self.quoted, table.split('.')))} ({', '.join(quoted)}) VALUES ("
        tail = f") ON DUPLICATE KEY UPDATE {self._updates(names, upsert)}" if upsert else ")"
        documents = self._json_columns(table, names) if self.rounds_json else set()
        literals = [
            [json_literal(text, self.connection.escape) for text in column]
            if name in documents
            else self._literals(column)
            for name, column in zip(names, columns, strict=True)
        ]
        with self.explained():
            self._insert_rows(head, list(map(",".join, zip(*literals, strict=True))), tail)

    def scratch_table(self, table: str, names: Sequence[str]) -> str:
        self.run("DROP TEMPORARY TABLE IF EXISTS composer_keys")
        self.run(
            f"CREATE TEMPORARY TABLE composer_keys (composer_row serial PRIMARY KEY, KEY ({self.names(names)})) "
            f"SELECT {self.names(names)} FROM {self.table(table)} LIMIT 0"
        )
        return "composer_keys"

    def close(self) -> None:
        if result := self.connection._result:
            result.unbuffered_active = False  # or it would try to read the remaining rows when it is collected
        super().close()

    def _first_to_answer(self) -> Any:
        *others, last = self.address.servers
        for server in others:
            with suppress(pymysql.OperationalError):
                return self._connect_to(*server)
        return self._connect_to(*last)

    def _connect_to(self, host: str, port: int | None) -> Any:
        return pymysql.connect(
            host=host or "localhost",
            port=port or 3306,
            unix_socket=options_of(self.address).get("unixsocket"),
            user=self.address.user,
            password=self.address.password.encode(),
            database=self.address.database or None,
            connect_timeout=CONNECT_SECONDS,
            autocommit=True,
            conv=results.CONVERSIONS,
            **tls_arguments(self.address),
        )

    def _checks(self, table: str) -> set[str]:
        """MariaDB's JSON is text with a check."""
        query = f"SELECT check_clause FROM information_schema.check_constraints {OF_TABLE}"
        rows = self.run(query.replace("table_schema", "constraint_schema"), *_schema_and_name(table))
        return {clause for (clause,) in rows}

    def _unique_columns(self, table: str) -> Rows:
        return self.run(
            f"SELECT index_name, column_name FROM information_schema.statistics {OF_TABLE} AND NOT non_unique "
            "ORDER BY seq_in_index",
            *_schema_and_name(table),
        )

    def _updates(self, names: Sequence[str], upsert: Upsert) -> str:
        """A clash in any unique index leads here, so the first assignment overflows unless the keys are equal."""
        key = list(map(self.quoted, upsert.key))
        is_same_row = " AND ".join(f"{name} <=> VALUES({name})" for name in key)
        guard = f"{key[0]} = IF(exp({OVERFLOW} * (NOT ({is_same_row}))), VALUES({key[0]}), NULL)"
        return ", ".join([guard, *(f"{name} = VALUES({name})" for name in map(self.quoted, names) if name != key[0])])

    def _json_columns(self, table: str, names: Sequence[str]) -> set[str]:
        if (shape := (table, *names)) not in self._documents:
            self._documents[shape] = {column.name for column in self.columns(table) if column.is_json}
        return self._documents[shape]

    def _insert_rows(self, head: str, rows: list[str], tail: str) -> None:
        statement = (head + "),(".join(rows) + tail).encode(errors="surrogateescape")
        if len(statement) < self.largest_statement:
            self.connection.query(statement)
        elif len(rows) == 1:
            raise Refused("the row is too large for the server's max_allowed_packet")
        else:
            self._insert_rows(head, rows[: len(rows) // 2], tail)
            self._insert_rows(head, rows[len(rows) // 2 :], tail)

    def _literals(self, column: list[Any]) -> list[str]:
        kinds = set(map(type, column))
        if kinds <= {int, float, bool, NoneType}:
            return msgspec.json.encode(column)[1:-1].decode().split(",")
        if kinds == {str} and not NEEDS_ESCAPING.search("".join(column)):
            return [f"'{text}'" for text in column]
        return list(map(self.connection.escape, column))


def _schema_and_name(table: str) -> tuple[str | None, str]:
    schema, _, name = table.rpartition(".")
    return schema or None, name


def _with_collation(declared: str, collation: str | None) -> str:
    if declared == "geomcollection":
        return "geometrycollection"  # which MariaDB knows too
    return f"{declared} collate {collation}" if collation else declared


DATABASE = MySql
