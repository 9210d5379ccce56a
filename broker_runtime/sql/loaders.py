"""Gets rows into a table exactly once: they become visible in the transaction that records how far the run is."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from broker_runtime.api.plugin import Context
from broker_runtime.errors import RunError
from broker_runtime.sql.address import Address
from broker_runtime.sql.database import Database, Refused, connect
from broker_runtime.sql.dialects.sqlite import Sqlite
from broker_runtime.sql.redo_log import PIECE, TABLE, Batch, RedoLog
from broker_runtime.staging.files import StagingArea

MARKERS = "composer_published_v1"


@dataclass
class Destination:
    address: Address
    table: str
    key: tuple[str, ...]  # of an upsert
    replaces: bool


class Loader(ABC):
    """Any method may raise Unavailable. After `close` and `open`, it can then be called again."""

    database: Database

    def __init__(self, destination: Destination, context: Context, staged: int) -> None:
        self.destination = destination
        self.context = context
        sink = _digest(destination.table, context.component, context.adding)[:16]
        self.log = RedoLog(sink, _digest(sink, context.run_id), staged)
        self.published: int | None = None  # None until the run has published once
        self.resources = ExitStack()

    def open(self) -> None:
        log_database = self._open_log_database()
        self.database = self._connect(self.destination.address)
        self.database.take_over(self.log.run)
        self.database.check_transactions(self.destination.table)
        self.published = self._read_marker()
        self.log.stored = max(self.log.stored, self.published or 0)
        self.log.attach(log_database, self.published or 0)
        self.log.flush()
        self.forget_trials()

    @abstractmethod
    def _open_log_database(self) -> Database: ...

    @abstractmethod
    def forget_trials(self) -> None:
        """Let go of the table. The log still has every row."""

    @abstractmethod
    def attempt(self, batch: Batch) -> None:
        """Raise Refused if the table will not take these rows after all that came before them."""

    def add(self, batch: Batch) -> None:
        packed = msgspec.msgpack.encode(batch)
        self.log.flush(at_least=PIECE)
        self.attempt(batch)
        self.log.add(packed)

    def stage(self) -> int:
        self.log.flush()
        return self.log.end

    @abstractmethod
    def publish(self, end: int) -> None: ...

    def is_published(self, end: int) -> bool:
        return end <= (self.published or 0) and not self._must_clear

    def staged_at(self) -> str:
        return f"the table {TABLE} of {self.destination.address}"

    def close(self) -> None:
        self.resources.close()

    @property
    def _must_clear(self) -> bool:
        return self.destination.replaces and self.published is None

    def _connect(self, address: Address) -> Database:
        return self.resources.enter_context(closing(connect(address, writes=True)))

    def _insert(self, database: Database, batch: Batch) -> None:
        database.insert(self.destination.table, batch.names, batch.columns, self.destination.key)

    def _redo(self, end: int) -> None:
        table = self.destination.table
        try:
            if self._must_clear and self.database.columns(table):
                self.database.run(f"DELETE FROM {self.database.table(table)}")
            for batch in self.log.batches(self.published or 0, end):
                self._insert(self.database, batch)
        except Refused as error:
            raise RunError(
                f"{self.destination.address}: {table} refuses the staged change: {error}. "
                "Nothing of it is published. Remove the conflict and start again, or use --fresh."
            ) from None

    def _read_marker(self) -> int | None:
        self.database.create(MARKERS, ["run char(32) PRIMARY KEY", "place bigint"])
        found = self.database.run(f"SELECT place FROM {MARKERS} WHERE run = ?", self.log.run)
        return found[0][0] if found else None

    def _commit(self, end: int) -> None:
        self.database.insert(MARKERS, ["run", "place"], [[self.log.run], [end]], ["run"])
        self.database.run("COMMIT")
        self.published = end
        self.log.trim(end)


class ServerLoader(Loader):
    """Rows go straight into an open transaction, where the table's own rules judge them and nobody sees them."""

    def _open_log_database(self) -> Database:
        return self._connect(self.destination.address)

    def open(self) -> None:
        self.begun = False
        super().open()

    def forget_trials(self) -> None:
        if self.begun:
            self.database.run("ROLLBACK")
        self.begun = False
        self.savepoint: int | None = None  # the place in the log at which the transaction was last staged

    def attempt(self, batch: Batch) -> None:
        if not self.begun:
            self._begin(self.log.end)
        with _undone_if_refused(self.database):
            self._insert(self.database, batch)

    def stage(self) -> int:
        if self.begun and self.savepoint != self.log.end and self.context.endless:
            self.database.run("SAVEPOINT staged")
            self.savepoint = self.log.end
        return super().stage()

    def publish(self, end: int) -> None:
        if self.begun and end == self.savepoint:
            self.database.run("ROLLBACK TO SAVEPOINT staged")
        elif not self.begun or end != self.log.end:
            self.forget_trials()
            self._begin(end)
        self._commit(end)
        self.begun, self.savepoint = False, None

    def _begin(self, end: int) -> None:
        self.database.run("BEGIN")
        self.begun = True
        if self.destination.address.dialect == "postgresql":
            self.database.run("SET CONSTRAINTS ALL IMMEDIATE")
        self._redo(end)


class SqliteLoader(Loader):
    """An open transaction would lock out all other users of the file, so rows are only tried, and go in at the end."""

    database: Sqlite

    def _open_log_database(self) -> Database:
        file = Path(self.destination.address.database).resolve()
        self.area = StagingArea(file.with_name(f"{file.name}.{self.log.sink}"), self.context)
        with self.area.explained():
            self.area.prepare()
            self.resources.enter_context(self.area.open("lock"))
        self.resources.callback(self._remove_if_empty)
        return self._connect(Address("sqlite", str(self.area.path("log"))))

    def forget_trials(self) -> None:
        self.trials: Database | None = None
        self.has_rules: bool | None = None

    def attempt(self, batch: Batch) -> None:
        if self.has_rules is None:
            self._prepare_trials()
        if self.trials is None:
            return
        if self.meets_published_rows:
            self.database.run("BEGIN IMMEDIATE")
            try:
                self._insert(self.database, batch)
            finally:
                self.database.connection.rollback()
        with _undone_if_refused(self.trials):
            self._insert(self.trials, batch)

    def publish(self, end: int) -> None:
        self.database.run("PRAGMA cache_spill = ON")
        self.database.run("BEGIN IMMEDIATE")
        self._redo(end)
        self._commit(end)
        self._close_trials()

    def staged_at(self) -> str:
        return str(self.area.path("log"))

    def _prepare_trials(self) -> None:
        """An empty twin of the table finds the clashes among unpublished rows."""
        table = self.destination.table
        definitions = self.database.definitions(table)
        rules = ("primary", "unique", "check", "not null", "strict")
        self.has_rules = any(rule in " ".join(definitions).lower() for rule in rules)
        if not self.has_rules:
            return
        self.database.run("PRAGMA cache_spill = OFF")  # a spill would wait for every reader
        has_rows = bool(self.database.run(f"SELECT 1 FROM {self.database.table(table)} LIMIT 1"))
        self.meets_published_rows = has_rows and not self._must_clear
        self.trials = connect(Address("sqlite", ""), writes=True)
        for definition in [*definitions, "BEGIN"]:
            self.trials.run(definition)
        for batch in self.log.batches(self.published or 0, self.log.end):
            self._insert(self.trials, batch)

    def _close_trials(self) -> None:
        if trials := getattr(self, "trials", None):
            trials.close()
        self.forget_trials()

    def _remove_if_empty(self) -> None:
        self._close_trials()
        if self.log.end == (self.published or 0):
            for path in self.area.parts().values():
                path.unlink()


@contextmanager
def _undone_if_refused(database: Database) -> Iterator[None]:
    database.run("SAVEPOINT batch")
    try:
        yield
    except Refused:
        database.run("ROLLBACK TO SAVEPOINT batch")
        database.run("RELEASE SAVEPOINT batch")
        raise
    database.run("RELEASE SAVEPOINT batch")


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
