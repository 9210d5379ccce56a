"""A solution's kept results: one SQLite file, which all replicas of all its bricks share."""

import fcntl
import math
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from broker_runtime.errors import RunError

FORMAT_VERSION = 1
FILE = "results.sqlite"
DAY = 24 * 60 * 60
NOTED_EVERY = 60 * 60  # seconds between the notes of a result's use, each of which is a write
SYNC_AFTER = 1.0  # seconds until a result outlasts a power cut; it outlasts a killed process at once
PATIENCE = 600  # seconds to wait for another writer, which may be pruning
KEYS_AT_ONCE = 500

_TABLES = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE editions (
        id INTEGER PRIMARY KEY, digest BLOB UNIQUE, component TEXT, used REAL, refusal TEXT DEFAULT '', lifetime REAL
    );
    CREATE TABLE results (
        edition INTEGER, key BLOB, place TEXT, stored REAL, used REAL, value BLOB, UNIQUE (edition, key, place)
    );
    CREATE TABLE files (stamp TEXT PRIMARY KEY, digest BLOB) WITHOUT ROWID;
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


class Edition(NamedTuple):
    """One brick with one set of code, options, files and requirements."""

    id: int
    refusal: str  # why it was found to be unfit for a cache, if it was


class Holding(NamedTuple):
    component: str
    results: int
    size: int
    used: float


class Store:
    """Any thread may use it."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        self._lock = threading.Lock()
        self._sync: threading.Timer | None = None
        with self._explained():
            folder.mkdir(parents=True, exist_ok=True)
            # SQLite does not wait for another process that is turning the same file to its write-ahead log.
            with (folder / "lock").open("w") as turn:
                fcntl.flock(turn, fcntl.LOCK_EX)
                self._database = self._connect()
                self._prepare()

    def edition(self, digest: bytes, component: str, lifetime: float | None) -> Edition:
        with self._using() as database:
            row = (component, time.time(), lifetime, digest)
            database.execute("INSERT OR IGNORE INTO editions (digest) VALUES (?)", (digest,))
            database.execute("UPDATE editions SET component = ?, used = ?, lifetime = ? WHERE digest = ?", row)
            return Edition(*database.execute("SELECT id, refusal FROM editions WHERE digest = ?", (digest,)).fetchone())

    def get(self, edition: int, keys: Sequence[bytes], place: str, stored_since: float) -> dict[bytes, bytes]:
        """Those that hold anywhere, and those that hold in this `place` alone."""
        found: dict[bytes, bytes] = {}
        now = time.time()
        for start in range(0, len(keys), KEYS_AT_ONCE):
            some = keys[start : start + KEYS_AT_ONCE]
            wanted = f"edition = ? AND key IN ({', '.join('?' * len(some))}) AND place IN ('', ?) AND stored >= ?"
            values = (edition, *some, place, stored_since)
            with self._using() as database:
                rows = database.execute(f"SELECT key, value, used FROM results WHERE {wanted}", values).fetchall()
                if any(used < now - NOTED_EVERY for _, _, used in rows):
                    database.execute(f"UPDATE results SET used = ? WHERE {wanted}", (now, *values))
            found |= {key: value for key, value, _ in rows}
        return found

    def put(self, edition: int, key: bytes, place: str, value: bytes) -> None:
        now = time.time()
        with self._using() as database:
            row = (edition, key, place, now, now, value)
            database.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?)", row)
            if self._sync is None:
                self._sync = threading.Timer(SYNC_AFTER, self._sync_to_disk)
                self._sync.daemon = True
                self._sync.start()

    def condemn(self, edition: int, refusal: str) -> None:
        """Its results may be wrong or short, so none is ever given again."""
        with self._using() as database:
            database.execute("UPDATE editions SET refusal = ? WHERE id = ?", (refusal, edition))

    def file_digest(self, stamp: str) -> bytes | None:
        with self._using() as database:
            row = database.execute("SELECT digest FROM files WHERE stamp = ?", (stamp,)).fetchone()
        return row[0] if row else None

    def note_file(self, stamp: str, digest: bytes) -> None:
        with self._using() as database:
            database.execute("INSERT OR REPLACE INTO files VALUES (?, ?)", (stamp, digest))

    def holdings(self) -> list[Holding]:
        """One for each edition that has results; a component's latest comes first."""
        query = """
            SELECT component, count(*), sum(length(value)), editions.used FROM editions JOIN results ON edition = id
            GROUP BY id ORDER BY component, editions.used DESC
        """
        with self._using() as database:
            return [Holding(*row) for row in database.execute(query)]

    def prune(self, days: float, component: str | None = None) -> int:
        """Remove what has expired, and what has had no use for so long. Returns how many results that was."""
        query = """
            DELETE FROM results WHERE EXISTS (
                SELECT 1 FROM editions WHERE id = edition AND component = coalesce(:component, component)
                AND (results.used <= :oldest OR stored + lifetime <= :now)
            )
        """
        now = time.time()
        oldest = now - days * DAY - NOTED_EVERY if days else math.inf
        values = {"component": component, "oldest": oldest, "now": now}
        with self._using() as database:
            removed = database.execute(query, values).rowcount
            if removed:
                database.execute("DELETE FROM files")  # which of them are still wanted is not known
                database.execute("VACUUM")
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return removed

    def close(self) -> None:
        with self._using() as database:
            if self._sync:
                self._sync.cancel()
                database.execute("PRAGMA wal_checkpoint(PASSIVE)")
            database.close()

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self.path, timeout=PATIENCE, isolation_level=None, check_same_thread=False)
        database.execute("PRAGMA synchronous = NORMAL")
        return database

    def _prepare(self) -> None:
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            formats = f"has format {version}, and this Composer reads up to {FORMAT_VERSION}"
            raise RunError(f"{self.path} {formats}. Upgrade it.")
        self._database.execute("PRAGMA journal_mode = WAL")
        self._database.execute("PRAGMA wal_autocheckpoint = 0")  # or a call would wait for the disk now and then
        if not version:
            self._database.executescript(_TABLES)

    def _sync_to_disk(self) -> None:
        self._sync = None
        # A fault of the disk is reported by the next `put`.
        with suppress(sqlite3.Error), closing(self._connect()) as database:
            database.execute("PRAGMA wal_checkpoint(PASSIVE)")
            # The log starts over only after a checkpoint that no write has overtaken, and this one has little to do.
            with self._lock:
                database.execute("PRAGMA wal_checkpoint(PASSIVE)")

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explained():
            yield self._database

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            mend = "See that its disk has room, and that this user may write there."
            raise RunError(f"The cache {self.path} cannot be used: {error}. {mend}") from None
        except sqlite3.DatabaseError as error:
            mend = "Put back a copy, or remove its folder; the bricks are then called again."
            raise RunError(f"The cache {self.path} is damaged: {error}. {mend}") from None
