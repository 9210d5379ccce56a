"""MySQL and MariaDB, through PyMySQL."""

import re
import ssl
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from types import NoneType
from typing import Any

import msgspec
import pymysql
from pymysql.constants import FIELD_TYPE
from pymysql.converters import conversions
from pymysql.cursors import SSCursor

from broker_runtime.builtin.net.retries import Unavailable
from broker_runtime.builtin.sql.columns import Column
from broker_runtime.builtin.sql.database import CONNECT_SECONDS, LOCK_SECONDS, Database, Refused
from broker_runtime.errors import RunError

PASSING = {0, 1040, 1053, 1205, 1213, 1927, 2002, 2003, 2006, 2013, 4031}  # connection, shutdown, lock, deadlock
OF_THE_VALUES = {1264, 1265, 1292, 1364, 1366, 1367, 1406, 1644, 3140, 3819, 4025}
NEEDS_ESCAPING = re.compile(r"['\\\0]")
# The default modes store a wrong value with a warning, and a slow brick must not time a read out.
SESSION = (
    "SET time_zone = '+00:00', net_write_timeout = 31536000, "
    f"innodb_lock_wait_timeout = {LOCK_SECONDS}, lock_wait_timeout = {LOCK_SECONDS}"
)
STRICT = "SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION'"
OF_TABLE = "WHERE table_schema = coalesce(?, database()) AND table_name = ?"


class Stream(SSCursor):
    def close(self) -> None:
        """PyMySQL would first read every row that is left."""

    __del__ = close


class MySql(Database):
    QUOTE = "`"
    ERROR = pymysql.MySQLError
    TYPES = {
        "bool": "boolean", "int": "bigint", "float": "double", "decimal": "decimal(65,30)",
        "str": "longtext character set utf8mb4", "key": "varchar(255) character set utf8mb4 collate utf8mb4_bin",
        "bytes": "longblob", "bytes key": "varbinary(255)", "date": "date", "time": "time(6)",
        "datetime": "datetime(6)", "zoned": "datetime(6)", "duration": "time(6)", "uuid": "char(36)",
        "json": "longtext character set utf8mb4", "any": "longtext character set utf8mb4",
    }  # fmt: skip

    def connect(self, writes: bool) -> Any:
        address = self.address
        options = {name.lower().replace("_", "").replace("-", ""): value for name, value in address.options.items()}
        connection = pymysql.connect(
            host=address.host or "localhost",
            port=address.port or 3306,
            unix_socket=options.get("unixsocket"),
            user=address.user,
            password=address.password.encode(),
            database=address.database or None,
            connect_timeout=CONNECT_SECONDS,
            autocommit=True,
            ssl=_tls(options),
            conv=conversions | {FIELD_TYPE.TIMESTAMP: _zoned, FIELD_TYPE.DATETIME: _datetime},
        )
        cursor = connection.cursor()
        cursor.execute(SESSION)
        if writes:
            cursor.execute(STRICT)
        cursor.execute("SELECT @@max_allowed_packet")
        self.largest_statement = cursor.fetchall()[0][0] - 1024
        return connection

    def judge(self, error: pymysql.MySQLError) -> tuple[type[Exception], str]:
        code, text = error.args[0], str(error.args[-1]) or "the connection is lost"
        if code in OF_THE_VALUES or isinstance(error, pymysql.IntegrityError | pymysql.DataError):
            return Refused, text
        return Unavailable if code in PASSING else RunError, text

    def columns(self, table: str) -> list[Column]:
        rows = self.run(
            "SELECT column_name, column_type, is_nullable = 'YES', coalesce(column_default, 'NULL') <> 'NULL' "
            f"OR extra <> '' FROM information_schema.columns {OF_TABLE} ORDER BY ordinal_position",
            *_schema_and_name(table),
        )
        return [Column(name, declared.lower(), bool(null), bool(default)) for name, declared, null, default in rows]

    def unique_keys(self, table: str) -> list[set[str]]:
        rows = self.run(
            f"SELECT index_name, column_name FROM information_schema.statistics {OF_TABLE} AND NOT non_unique",
            *_schema_and_name(table),
        )
        return [{column for owner, column in rows if owner == index} for index in {index for index, _ in rows}]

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

    def take_over(self, name: str) -> None:
        if holder := self.run("SELECT is_used_lock(?)", f"composer.{name}")[0][0]:
            with suppress(RunError):  # it has just ended by itself
                self.run("KILL ?", holder)
        if not self.run("SELECT get_lock(?, ?)", f"composer.{name}", LOCK_SECONDS)[0][0]:
            raise Unavailable(f"{self.address}: an earlier session of this sink is still rolling back")

    def is_held(self, name: str) -> bool:
        return bool(self.run("SELECT is_used_lock(?)", f"composer.{name}")[0][0])

    def retype(self, table: str, column: str, declared: str) -> None:
        self.run(f"ALTER TABLE {self.table(table)} MODIFY {self.name(column)} {declared}")

    def streaming_cursor(self, is_query: bool) -> Any:
        return self.connection.cursor(Stream)

    def insert(self, table: str, names: Sequence[str], columns: list[list[Any]], key: Sequence[str]) -> None:
        """Spelling values a column at a time is several times as fast as PyMySQL's `executemany`."""
        quoted = list(map(self.quoted, names))
        head = f"INSERT INTO {'.'.join(map(self.quoted, table.split('.')))} ({', '.join(quoted)}) VALUES ("
        updates = ", ".join(f"{name} = VALUES({name})" for name in quoted)
        tail = f") ON DUPLICATE KEY UPDATE {updates}" if key else ")"
        with self.explained():
            self._insert_rows(head, list(map(",".join, zip(*map(self._literals, columns), strict=True))), tail)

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

    def close(self) -> None:
        if result := self.connection._result:
            result.unbuffered_active = False  # or it would try to read the remaining rows when it is collected
        super().close()


def _schema_and_name(table: str) -> tuple[str | None, str]:
    schema, _, name = table.rpartition(".")
    return schema or None, name


def _tls(options: dict[str, str]) -> ssl.SSLContext | None:
    mode = options.get("sslmode", "").lower().replace("-", "_")
    asked = any(options.get(name, "").lower() in ("true", "1") for name in ("ssl", "usessl", "sslverifycert"))
    if mode in ("", "disabled", "disable", "preferred") and not asked and not {"sslca", "sslcert"} & set(options):
        return None
    try:
        context = ssl.create_default_context(cafile=options.get("sslca"))
        if "sslcert" in options:
            context.load_cert_chain(options["sslcert"], options.get("sslkey"))
    except OSError as error:
        raise RunError(f'A certificate or key that "url" names cannot be read: {error.strerror}.') from None
    context.check_hostname = mode not in ("required", "trust", "verify_ca")
    if mode in ("required", "trust"):
        context.verify_mode = ssl.CERT_NONE
    return context


def _datetime(text: str) -> datetime | str:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return text  # such as 0000-00-00


def _zoned(text: str) -> datetime | str:
    moment = _datetime(text)
    return moment if isinstance(moment, str) else moment.replace(tzinfo=UTC)


DATABASE = MySql
