"""Loading into SQLite."""

from collections.abc import Callable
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
    in_use = False  # from the first `open` until `close`, whatever connections are lost

    def _open_log_database(self) -> Database:
        file = Path(self.destination.address.database).resolve()
        self.area = StagingArea(file.with_name(f"{file.name}.{self.log.sink}"), self.context)
        with self.area.explained():
            self.area.prepare()
            self.resources.enter_context(self.area.open("lock"))
        self.resources.callback(self._remove_if_empty)
        return self._connect(Address("sqlite", str(self.area.path("log"))))

    def open(self) -> None:
        super().open()
        self.drafts = cast(Sqlite, self.log.database)
        if not self.in_use and self.log.end == (self.published or 0):
            self._drop_draft()  # of an abandoned run
        self.in_use = True

    def close(self) -> None:
        self.in_use = False
        super().close()

    def catalog(self) -> Sqlite:
        return self.drafts if self._has_draft else self.database

    def alter(self, change: Callable[[Database], None]) -> None:
        """The change waits in a draft beside the log, as making it would wait for all who read the file."""
        self.forget_trials()
        if not self._has_draft:
            for definition in self.database.definitions(self.destination.table):
                self.drafts.run(definition)
        change(self.drafts)

    def forget_trials(self) -> None:
        if self.trials:
            self.trials.close()
        self.trials = None
        self.has_rules: bool | None = None

    def attempt(self, batch: Batch) -> None:
        self.log.flush(PIECE)
        if self.has_rules is None:
            self._prepare_trials()
        if self.trials is None or (self.needs_only is not None and self.needs_only <= set(batch.names)):
            return
        if self.meets_published_rows:
            self.database.run("BEGIN IMMEDIATE")
            try:
                self._follow_draft()
                self.destination.insert(self.database, batch)
            finally:
                self.database.rollback()
        with undone_if_refused(self.trials):
            self.destination.insert(self.trials, batch)

    def publish(self, end: int, is_whole: bool) -> None:
        self.database.run("PRAGMA cache_spill = ON")
        self.database.run("BEGIN IMMEDIATE")
        self._create_markers()
        self._follow_draft()
        self._redo(end)
        self._delete_missing(end, is_whole)
        self._commit(end)
        self._drop_draft()
        self.forget_trials()

    def staged_at(self) -> str:
        return str(self.area.path("log"))

    @property
    def _has_draft(self) -> bool:
        return bool(self.drafts.definitions(self.destination.table))

    def _follow_draft(self) -> None:
        table = self.destination.table
        if not self.database.definitions(table):
            for definition in self.drafts.definitions(table):
                self.database.run(definition)
        stored = {column.name: column for column in self.database.columns(table)}
        for column in self.drafts.columns(table):
            if column.name not in stored:
                self.database.add_column(table, column)
            elif column != stored[column.name]:
                self.database.redefine(table, stored[column.name], column)

    def _drop_draft(self) -> None:
        self.drafts.run(f"DROP TABLE IF EXISTS {self.drafts.table(self.destination.table)}")

    def _needed_columns(self, definitions: list[str]) -> set[str] | None:
        """Where our own table has no rule but the key of an upsert, it takes any row that has these."""
        table, catalog = self.destination.table, self.catalog()
        has_only_its_key = (
            len(definitions) == 1 and catalog.was_made_here(table) and "CHECK" not in definitions[0].upper()
        )
        if not (has_only_its_key and self.destination.upsert) or self.database.has_triggers(table):
            return None
        return {column.name for column in catalog.columns(table) if not column.nullable}

    def _prepare_trials(self) -> None:
        """An empty twin of the table finds the clashes among unpublished rows."""
        table = self.destination.table
        definitions = self.catalog().definitions(table)
        rules = ("primary", "unique", "check", "not null", "strict")
        self.has_rules = any(rule in " ".join(definitions).lower() for rule in rules)
        if not self.has_rules:
            return
        self.database.run("PRAGMA cache_spill = OFF")  # a spill would wait for every reader
        exists = bool(self.database.definitions(table))
        has_rows = exists and bool(self.database.run(f"SELECT 1 FROM {self.database.table(table)} LIMIT 1"))
        self.needs_only = self._needed_columns(definitions)
        self.meets_published_rows = has_rows and not self._must_clear
        self.trials = connect(Address("sqlite", ""), writes=True)
        for definition in [*definitions, "BEGIN"]:
            self.trials.run(definition)
        for batch in self.log.batches(self.published or 0, self.log.end):
            self.destination.insert(self.trials, batch)

    def _remove_if_empty(self) -> None:
        self.forget_trials()
        if not self.in_use and self.log.end == (self.published or 0):
            for path in self.area.parts().values():
                path.unlink()
