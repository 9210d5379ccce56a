"""Gets rows into a table exactly once: they become visible in the transaction that records how far the run is."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import msgspec

from broker_runtime.api.plugin import Context
from broker_runtime.builtin.sql.address import Address
from broker_runtime.builtin.sql.database import Database, Refused, connect
from broker_runtime.builtin.sql.redo_log import TABLE, Batch, RedoLog
from broker_runtime.errors import RunError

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
        """Raise Refused if the table will not take these rows after all that came before them, and store those."""

    def catalog(self) -> Database:
        """Where the table is defined, or is to be."""
        return self.database

    def add(self, batch: Batch) -> None:
        packed = msgspec.msgpack.encode(batch)
        self.attempt(batch)
        self.log.add(packed)

    def stage(self) -> int:
        self.log.flush()
        return self.log.end

    @abstractmethod
    def publish(self, end: int) -> None: ...

    def is_published(self, end: int) -> bool:
        if self.published is None:
            return not end and self.context.endless and not self._must_clear
        return end <= self.published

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
        if not self.database.columns(MARKERS):
            return None
        found = self.database.run(f"SELECT place FROM {MARKERS} WHERE run = ?", self.log.run)
        return found[0][0] if found else None

    def _create_markers(self) -> None:
        self.database.create(MARKERS, ["run char(32) PRIMARY KEY", "place bigint"])

    def _commit(self, end: int) -> None:
        self.database.insert(MARKERS, ["run", "place"], [[self.log.run], [end]], ["run"])
        self.database.run("COMMIT")
        self.published = end
        self.log.trim(end)


@contextmanager
def undone_if_refused(database: Database) -> Iterator[None]:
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
