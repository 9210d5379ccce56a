"""Objects that cannot be saved, and that hold data at some times and none at others."""

import fcntl
import gc
import io
import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from types import GeneratorType
from typing import Any, NamedTuple

from broker_runtime.engine.state.kinds import lineage, name_of

IN_MEMORY = "is a database in memory"
PERHAPS_CHANGED = f"{IN_MEMORY}, which does not tell whether it has changed"
_UNCOMMITTED = "has changes that are not committed; commit them before `process` returns"
_REWRITTEN = 'is a file that `setup` would write anew; open it with "a"'


class Watch(NamedTuple):
    trouble: Callable[[], str]  # what would be lost now; empty for nothing
    is_state: bool = False  # what would be lost then depends on the packets


def watch_for(value: Any, new: bool = False) -> Watch | None:
    """What `setup` left in it comes back with the next `setup`, unless it is `new` since then."""
    names = lineage(type(value))
    for name, make in _WATCHES.items():
        if name in names:
            return make(value, new)
    if hasattr(type(value), "hexdigest"):
        return _unchanged(lambda: value.hexdigest(), "is a running hash", new)
    return None


def is_read_file(value: Any) -> bool:
    """Its position is worth keeping."""
    with suppress(OSError, ValueError):
        return issubclass(type(value), io.IOBase) and _is_regular(value) and not value.writable()
    return False


def default_database_trouble() -> str:
    """DuckDB's functions work on a database that no variable holds."""
    duckdb = sys.modules.get("duckdb")
    connection = getattr(duckdb, "default_connection", None)
    cursor = connection and (connection() if callable(connection) else connection).cursor()
    tables = cursor and cursor.execute("SELECT 1 FROM duckdb_tables() WHERE database_name = 'memory'").fetchone()
    return f"duckdb.default_connection {IN_MEMORY}" if tables else ""


def _unchanged(token: Callable[[], object], trouble: str, new: bool) -> Watch:
    def read() -> object:
        with suppress(Exception):  # it is closed, or belongs to another thread
            return token()
        return None

    first = None if new else read()
    return Watch(lambda: trouble if new or read() != first else "", is_state=True)


def _sqlite(connection: Any, new: bool) -> Watch | None:
    try:
        cursor = connection.cursor()
        cursor.row_factory = None
        in_memory = not cursor.execute("PRAGMA database_list").fetchone()[2]
    except Exception:  # it is closed, or belongs to another thread
        in_memory = False
    if in_memory:
        return _unchanged(lambda: connection.total_changes, IN_MEMORY, new)
    return _whenever(lambda: connection.in_transaction, _UNCOMMITTED)


def _duckdb(connection: Any, _: bool) -> Watch | None:
    """It does not tell whether it has changed."""
    with suppress(Exception):  # it is closed
        own = "SELECT path FROM duckdb_databases() WHERE database_name = current_database()"
        if connection.cursor().execute(own).fetchone()[0] is None:
            sizes = "SELECT table_name, estimated_size FROM duckdb_tables()"
            has_grown = _unchanged(lambda: connection.cursor().execute(sizes).fetchall(), IN_MEMORY, False).trouble
            return Watch(lambda: has_grown() or PERHAPS_CHANGED, is_state=True)
    return Watch(str)


def _postgresql(connection: Any, _: bool) -> Watch:
    def has_written() -> bool:
        if connection.info.transaction_status != 2:  # not within a transaction
            return False
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 WHERE txid_current_if_assigned() IS NOT NULL")
            return bool(cursor.rowcount)

    return _whenever(has_written, _UNCOMMITTED)


def _sqlalchemy(value: Any, _: bool) -> Watch:
    bound = getattr(value, "bind", value)
    url = getattr(getattr(bound, "engine", None), "url", None)
    if url and url.get_backend_name() in ("sqlite", "duckdb") and url.database in (None, "", ":memory:"):
        return Watch(lambda: PERHAPS_CHANGED, is_state=True)

    def has_written() -> bool:
        is_session = hasattr(value, "dirty")
        if is_session and (value.new or value.dirty or value.deleted):
            return True
        connection = value.in_transaction() and (value.connection() if is_session else value)
        watch = connection and watch_for(connection.connection.driver_connection)
        return bool(watch and watch.trouble())

    return _whenever(has_written, _UNCOMMITTED)


def _producer(producer: Any, _: bool) -> Watch:
    """A checkpoint must not cover messages that lie in its buffer."""
    return _whenever(producer.flush, "cannot deliver its messages")


def _file(file: Any, new: bool) -> Watch | None:
    with suppress(OSError, ValueError):
        if not _is_regular(file) or file.fileno() <= 2:
            return None
        if not file.writable():
            return _whenever(lambda: not file.closed, "is a file that was opened after `setup`") if new else None
        is_compressed = not name_of(type(file)).startswith(("_io.", "tempfile."))
        if is_compressed or not fcntl.fcntl(file.fileno(), fcntl.F_GETFL) & os.O_APPEND:
            trouble = "is a compressed file, which a crash would leave unfinished" if is_compressed else _REWRITTEN
            return Watch(_unchanged(file.tell, trouble, new).trouble)
    return None


def _csv_writer(writer: Any, new: bool) -> Watch | None:
    inner = getattr(writer, "writer", writer)
    files = [getattr(part, "__self__", None) for part in gc.get_referents(inner)]
    return next((watch_for(file, new) for file in files if isinstance(file, io.IOBase)), None)


def _archive(archive: Any, new: bool) -> Watch | None:
    is_written = getattr(archive, "mode", "r") != "r" and not getattr(archive, "closed", not getattr(archive, "fp", 1))
    return Watch(lambda: "is an archive, which a crash would leave unfinished") if is_written else None


def _generator(generator: GeneratorType, new: bool) -> Watch:  # type: ignore[type-arg]
    if generator.gi_frame is None and not new:
        return Watch(str)
    return Watch(lambda: "is a generator", is_state=True)


def _whenever(condition: Callable[[], object], trouble: str) -> Watch:
    def look() -> str:
        with suppress(Exception):  # it is closed
            return trouble if condition() else ""
        return ""

    return Watch(look)


def _is_regular(file: Any) -> bool:
    return stat.S_ISREG(os.fstat(file.fileno()).st_mode)


_WATCHES: dict[str, Callable[[Any, bool], Watch | None]] = {
    "sqlite3.Connection": _sqlite,
    "sqlite3.Cursor": lambda cursor, new: _sqlite(cursor.connection, new),
    "duckdb.DuckDBPyConnection": _duckdb,
    "_duckdb.DuckDBPyConnection": _duckdb,
    "psycopg.Connection": _postgresql,
    "psycopg2.connection": _postgresql,
    "sqlalchemy.Engine": _sqlalchemy,
    "sqlalchemy.Connection": _sqlalchemy,
    "sqlalchemy.Session": _sqlalchemy,
    "cimpl.Producer": _producer,
    "kafka.KafkaProducer": _producer,
    "_io.StringIO": lambda *_: None,
    "_io._IOBase": _file,
    "tempfile._TemporaryFileWrapper": lambda wrapper, new: _file(wrapper.file, new),
    "_csv.writer": _csv_writer,
    "csv.DictWriter": _csv_writer,
    "_csv.reader": lambda reader, new: _unchanged(lambda: reader.line_num, "is a reader", new),
    "zipfile.ZipFile": _archive,
    "tarfile.TarFile": _archive,
    "builtins.generator": _generator,
}
