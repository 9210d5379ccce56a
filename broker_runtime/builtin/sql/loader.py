"""Gets rows into a table exactly once: they become visible in the transaction that records how far the run is."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Literal

from broker_runtime.api.plugin import Context, Rejected
from broker_runtime.builtin.sql.address import Address
from broker_runtime.builtin.sql.columns import TableColumn
from broker_runtime.builtin.sql.database import Database, Refused, Upsert, connect
from broker_runtime.builtin.sql.redo_log import TABLE, Batch, RedoLog
from broker_runtime.errors import RunError

MARKERS = "composer_published_v1"

Mode = Literal["append", "upsert", "replace", "sync"]


@dataclass
class Destination:
    address: Address
    table: str
    key: tuple[str, ...]
    mode: Mode

    @classmethod
    def of(cls, address: Address, table: str, key: str | Iterable[str], mode: Mode, adding: bool) -> "Destination":
        only_adding: dict[Mode, Mode] = {"replace": "append", "sync": "upsert"} if adding else {}
        return cls(address, table, (key,) if isinstance(key, str) else tuple(key), only_adding.get(mode, mode))

    @property
    def upsert(self) -> Upsert | None:
        return Upsert(self.key, self.mode == "sync") if self.mode in ("upsert", "sync") else None

    def insert(self, database: Database, batch: Batch) -> None:
        database.insert(self.table, batch.names, batch.columns, self.upsert)

    def clear(self, database: Database) -> None:
        if database.columns(self.table):
            database.run(f"DELETE FROM {database.table(self.table)}")

    def keep_only(self, database: Database, batches: Iterable[Batch]) -> None:
        """Delete the rows whose key is in none of the batches."""
        if database.columns(self.table):
            scratch = database.scratch_table(self.table, self.key)
            for names, columns, _ in batches:
                database.insert(scratch, self.key, [columns[names.index(name)] for name in self.key], None)
            database.delete_missing(self.table, scratch, self.key)


class Loader(ABC):
    """Any method may raise Unavailable. After `disconnect` and `open`, it can then be called again."""

    database: Database
    KEEPS_PACKETS = False

    def __init__(self, destination: Destination, context: Context, staged: int) -> None:
        self.destination = destination
        self.context = context
        self.log = log_of(destination.table, context.component, context, staged)
        self.published: int | None = None  # None until the run has published once
        self.resources = ExitStack()

    def open(self) -> None:
        log_database = self._open_log_database()
        self.database = self._connect(self.destination.address)
        self.database.take_over(self.log.run)
        self.database.check_transactions(self.destination.table)
        self.published = self._read_marker(self.log.run)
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

    def alter(self, change: Callable[[Database], None]) -> None:
        """Change the table's definition."""
        self.forget_trials()
        change(self.database)

    def add(self, batch: Batch) -> None:
        packed = batch.packed()
        self.attempt(batch)
        self.log.add(packed)

    def may_finish(self) -> bool:
        return True

    def finish(self) -> list[Rejected]:
        """The rows that could not be judged as they came, and that the table will not take."""
        return []

    def stage(self) -> int:
        self.log.flush()
        return self.log.end

    @abstractmethod
    def publish(self, end: int, is_whole: bool) -> None:
        """`is_whole` says that the run has set nothing aside, so that a row that it lacks is to go."""

    @property
    def has_no_rows(self) -> bool:
        return not self.log.end

    def is_published(self, end: int) -> bool:
        if self.published is None:
            return not end and self.context.endless and not self._must_clear
        return end <= self.published

    def staged_at(self) -> str:
        return f"the table {TABLE} of {self.destination.address}"

    def disconnect(self) -> None:
        self.resources.close()

    def close(self) -> None:
        self.disconnect()

    @property
    def _must_clear(self) -> bool:
        return self.destination.mode == "replace" and self.published is None

    def _connect(self, address: Address) -> Database:
        return self.resources.enter_context(closing(connect(address, writes=True)))

    def _redo(self, end: int) -> None:
        with self._as_a_whole():
            if self._must_clear:
                self.destination.clear(self.database)
            for batch in self.log.batches(self.published or 0, end):
                self.destination.insert(self.database, batch)

    def _delete_missing(self, end: int, is_whole: bool) -> None:
        if self.destination.mode == "sync" and is_whole:
            with self._as_a_whole():
                self.destination.keep_only(self.database, self.log.batches(0, end))

    @contextmanager
    def _as_a_whole(self) -> Iterator[None]:
        try:
            yield
        except Refused as error:
            raise RunError(
                f"{self.destination.address}: {self.destination.table} refuses the staged change: {error}. "
                "Nothing of it is published. Remove the conflict and start again, or use --fresh."
            ) from None

    def _read_marker(self, run: str) -> int | None:
        if not self.database.columns(MARKERS):
            return None
        found = self.database.run(f"SELECT place FROM {MARKERS} WHERE run = ?", run)
        return found[0][0] if found else None

    def _write_marker(self, run: str, place: int) -> None:
        self.database.insert(MARKERS, ["run", "place"], [[run], [place]], Upsert(["run"]))

    def _create_markers(self) -> None:
        self.database.create(
            MARKERS, [TableColumn("run", "char(32)", nullable=False), TableColumn("place", "bigint")], ["run"]
        )

    def _commit(self, end: int) -> None:
        self._write_marker(self.log.run, end)
        self.database.run("COMMIT")
        self.published = end
        self.log.trim(end)


def log_of(table: str, component: str, context: Context, staged: int = 0) -> RedoLog:
    sink = digest(table, component, context.adding)[:16]
    return RedoLog(sink, digest(sink, context.run_id), staged)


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


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
