"""Loading into SQLite."""

from pathlib import Path
from typing import cast

from broker_runtime.builtin.sql.address import Address
from broker_runtime.builtin.sql.database import Database, connect
from broker_runtime.builtin.sql.dialects.sqlite import Sqlite
from broker_runtime.builtin.sql.loader import Loader, undone_if_refused
from broker_runtime.builtin.sql.redo_log import PIECE, Batch
from broker_runtime.engine.staging.files import StagingArea


class SqliteLoader(Loader):
    """An open transaction would lock out all other users of the file, so rows are only tried, and go in at the end."""

    database: Sqlite
    trials: Database | None = None

    def _open_log_database(self) -> Database:
        file = Path(self.destination.address.database).resolve()
        self.area = StagingArea(file.with_name(f"{file.name}.{self.log.sink}"), self.context)
        with self.area.explained():
            self.area.prepare()
            self.resources.enter_context(self.area.open("lock"))
        self.resources.callback(self._remove_if_empty)
        return self._connect(Address("sqlite", str(self.area.path("log"))))

    def catalog(self) -> Sqlite:
        """A new table waits beside the log, as creating it would wait for all who read the file."""
        return self.database if self.database.columns(self.destination.table) else cast(Sqlite, self.log.database)

    def forget_trials(self) -> None:
        if self.trials:
            self.trials.close()
        self.trials = None
        self.has_rules: bool | None = None

    def attempt(self, batch: Batch) -> None:
        self.log.flush(PIECE)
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
        with undone_if_refused(self.trials):
            self._insert(self.trials, batch)

    def publish(self, end: int) -> None:
        self.database.run("PRAGMA cache_spill = ON")
        self.database.run("BEGIN IMMEDIATE")
        self._create_markers()
        if (catalog := self.catalog()) is not self.database:
            for definition in catalog.definitions(self.destination.table):
                self.database.run(definition)
        self._redo(end)
        self._commit(end)
        self.forget_trials()

    def staged_at(self) -> str:
        return str(self.area.path("log"))

    def _prepare_trials(self) -> None:
        """An empty twin of the table finds the clashes among unpublished rows."""
        table = self.destination.table
        definitions = self.catalog().definitions(table)
        rules = ("primary", "unique", "check", "not null", "strict")
        self.has_rules = any(rule in " ".join(definitions).lower() for rule in rules)
        if not self.has_rules:
            return
        self.database.run("PRAGMA cache_spill = OFF")  # a spill would wait for every reader
        has_rows = bool(self.catalog().run(f"SELECT 1 FROM {self.database.table(table)} LIMIT 1"))
        self.meets_published_rows = has_rows and not self._must_clear
        self.trials = connect(Address("sqlite", ""), writes=True)
        for definition in [*definitions, "BEGIN"]:
            self.trials.run(definition)
        for batch in self.log.batches(self.published or 0, self.log.end):
            self._insert(self.trials, batch)

    def _remove_if_empty(self) -> None:
        self.forget_trials()
        if self.log.end == (self.published or 0):
            for path in self.area.parts().values():
                path.unlink()
