"""Loading into PostgreSQL, MySQL and MariaDB."""

from concurrent.futures import ThreadPoolExecutor

from broker_runtime.builtin.sql.database import Database
from broker_runtime.builtin.sql.loader import Loader, undone_if_refused
from broker_runtime.builtin.sql.redo_log import PIECE, Batch


class ServerLoader(Loader):
    """Rows go straight into an open transaction, where the table's own rules judge them and nobody sees them."""

    def _open_log_database(self) -> Database:
        return self._connect(self.destination.address)

    def open(self) -> None:
        self.begun = False
        super().open()
        self._aside = self.resources.enter_context(ThreadPoolExecutor(1))
        self._create_markers()
        self._hold_staged_rows()

    def forget_trials(self) -> None:
        if self.begun:
            self.database.rollback()
        self.begun = False
        self.savepoint: int | None = None  # the place in the log at which the transaction was last staged

    def attempt(self, batch: Batch) -> None:
        if not self.begun:
            self._begin(self.log.end)
        # The log has its own connection, so earlier rows are stored while the table takes these.
        storing = self._aside.submit(self.log.flush, PIECE)
        try:
            with undone_if_refused(self.database):
                self.destination.insert(self.database, batch)
        finally:
            storing.result()

    def stage(self) -> int:
        if self.begun and self.savepoint != self.log.end and self.context.endless:
            self.database.run("SAVEPOINT staged")
            self.savepoint = self.log.end
        return super().stage()

    def publish(self, end: int, is_whole: bool) -> None:
        if self.begun and end == self.savepoint:
            self.database.run("ROLLBACK TO SAVEPOINT staged")
        elif not self.begun or end != self.log.end:
            self.forget_trials()
            self._begin(end)
        self._delete_missing(end, is_whole)
        self._commit(end)
        self.begun, self.savepoint = False, None
        self._hold_staged_rows()

    def _hold_staged_rows(self) -> None:
        """In PostgreSQL, only an open transaction shows other runs that this one is not abandoned."""
        if self.log.end > (self.published or 0):
            self._begin(self.log.end)

    def _begin(self, end: int) -> None:
        self.database.begin()
        self.begun = True
        self.database.check_at_once()
        self._redo(end)
