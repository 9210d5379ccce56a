"""Finds a key below which no more rows can appear, where the server assigns the keys.

A key is assigned some time before its row is committed. So whoever may still add a row below the highest key of one
moment was at work at that moment, and the key is settled once all of those have ended.
"""

import re
import time
from collections import Counter
from collections.abc import Sequence
from datetime import date
from typing import Any, NamedTuple

from broker_runtime.builtin.sql.keys import Key
from broker_runtime.builtin.sql.reading import Bound, Reading
from broker_runtime.errors import RunError

_GIVE_OVERLAP = 'Set "overlap" to how far below the highest key a row may still appear'


class Sighting(NamedTuple):
    key: Key  # the highest there was
    at: float
    writers: frozenset[Any] = frozenset()


class Settling:
    """As it is for SQLite, which has one writer at a time."""

    def __init__(self) -> None:
        self.pending: list[Sighting] = []
        self.awaited = "a transaction"

    def check(self, reading: Reading) -> None:
        """Raise RunError where this server cannot tell."""

    def last_assigned(self, reading: Reading) -> int | None:
        """The number after which the table gives its new rows their keys. None where it gives none, or will not say."""
        database, name = reading.database, reading.table
        primary = database.run("SELECT lower(name), upper(type) FROM pragma_table_info(?) WHERE pk", name)
        if primary != [(reading.key[0].lower(), "INTEGER")]:
            return None
        numbers = database.run(f"SELECT max(rowid) FROM {database.table(name)}")
        if database.run("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_sequence'"):
            numbers += database.run("SELECT seq FROM sqlite_sequence WHERE name = ? COLLATE NOCASE", name)
        return max(number or 0 for (number,) in numbers)

    def sight(self, reading: Reading, key: Key) -> None:
        """In the transaction that has just found this highest key."""
        if not self.pending or self.pending[-1].key != key:
            self.pending = [*self.pending[:1], Sighting(key, time.monotonic(), self._writers(reading, key))]

    def settled(self, reading: Reading, lower: Sequence[Bound]) -> Key | None:
        """Outside a transaction. What it gives holds for those that begin afterwards."""
        done = self._outlived(reading)
        self.pending = self.pending[len(done) :]
        return done[-1].key if done else None

    def _writers(self, reading: Reading, key: Key) -> frozenset[Any]:
        return frozenset()

    def _outlived(self, reading: Reading) -> list[Sighting]:
        """The first of the pending sightings, whose writers have all ended."""
        return self.pending


class _InPostgreSql(Settling):
    """pg_locks shows each open transaction to every user."""

    # Those that write what our own transaction has read, or have drawn from a sequence. For a time, all: now() is
    # the moment at which a transaction began, however late it writes. Composer's own give no row a key in that way,
    # and a sink's would be waiting for us.
    WRITERS = """
        WITH locks AS MATERIALIZED (SELECT * FROM pg_locks)
        SELECT DISTINCT virtualtransaction FROM locks
        LEFT JOIN pg_stat_activity activity USING (pid) LEFT JOIN pg_class ON pg_class.oid = relation
        WHERE pid IS DISTINCT FROM pg_backend_pid() AND (
            mode = 'RowExclusiveLock'
            AND (database, relation) IN (SELECT database, relation FROM locks WHERE pid = pg_backend_pid())
            AND relnamespace <> 'pg_catalog'::regnamespace
            OR datname = current_database() AND usesysid IS NOT NULL AND application_name <> 'composer'
            AND (? OR relkind = 'S' AND mode = 'RowExclusiveLock'))"""
    CACHES = """
        SELECT seqrelid::regclass::text FROM pg_sequence JOIN pg_depend ON objid = seqrelid
        JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
        WHERE seqcache > 1 AND attrelid = to_regclass(?) AND attname = ?"""
    LAST_ASSIGNED = """
        SELECT CASE WHEN has_sequence_privilege(seqrelid, 'SELECT, USAGE')
            THEN coalesce(pg_sequence_last_value(seqrelid), seqstart - 1) END
        FROM pg_sequence JOIN pg_depend ON objid = seqrelid
        JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
        WHERE attrelid = to_regclass(?) AND attname = ?"""

    def last_assigned(self, reading: Reading) -> int | None:
        found = reading.database.run(self.LAST_ASSIGNED, reading.database.table(reading.table), reading.key[0])
        return found[0][0] if found else None

    def check(self, reading: Reading) -> None:
        database = reading.database
        if database.run("SELECT pg_is_in_recovery()")[0][0]:
            raise RunError(f"{database.address} is a replica, which cannot see open transactions. {_GIVE_OVERLAP}.")
        if reading.table and (caches := database.run(self.CACHES, database.table(reading.table), reading.key[0])):
            raise RunError(
                f"The sequence {caches[0][0]} gives each session keys ahead of time, so they come out of order. "
                f"{_GIVE_OVERLAP}, or run: ALTER SEQUENCE {caches[0][0]} CACHE 1"
            )

    def _writers(self, reading: Reading, key: Key) -> frozenset[Any]:
        return frozenset(writer for (writer,) in reading.database.run(self.WRITERS, isinstance(key[0], date)))

    def _outlived(self, reading: Reading) -> list[Sighting]:
        if not any(sighting.writers for sighting in self.pending):
            return self.pending
        open_now: dict[str, int] = dict(reading.database.run("SELECT DISTINCT virtualtransaction, pid FROM pg_locks"))
        for count, sighting in enumerate(self.pending):
            if writers := sighting.writers & open_now.keys():
                self.awaited = f"the transaction of PostgreSQL's process {open_now[min(writers)]}"
                return self.pending[:count]
        return self.pending


class _InMySql(Settling):
    """Any user may read uncommitted rows, where the list of transactions takes a privilege."""

    MARGIN = 1.0  # seconds from when a statement gets a key until its row is in the table
    PAGE = 100_000
    OLDEST_WRITE = """
        SELECT max(time) FROM information_schema.processlist
        WHERE id <> connection_id() AND info REGEXP '^[[:space:]]*(insert|update|replace|load|call)'"""

    def last_assigned(self, reading: Reading) -> int | None:
        """MySQL's information_schema may be a day behind."""
        definition = reading.database.run(f"SHOW CREATE TABLE {reading.database.table(reading.table)}")[0][1]
        if not re.search(rf"(?im)^ *`{re.escape(reading.key[0])}` .* AUTO_INCREMENT\b", definition):
            return None
        following = re.search(r"(?m)^\).*? AUTO_INCREMENT=(\d+)", definition)
        return int(following[1]) - 1 if following else 0

    def check(self, reading: Reading) -> None:
        if reading.database.run("SELECT @@read_only")[0][0] not in (0, "OFF"):
            address = reading.database.address
            raise RunError(
                f"{address} is read-only, as a replica is, and cannot see open transactions. {_GIVE_OVERLAP}."
            )

    def settled(self, reading: Reading, lower: Sequence[Bound]) -> Key | None:
        if not (done := self._outlived(reading)):
            return None
        uncommitted = self._lowest_uncommitted(reading, lower, done[-1].key)
        self.pending = self.pending[len(done) - bool(uncommitted) :]
        return uncommitted or done[-1].key

    def _outlived(self, reading: Reading) -> list[Sighting]:
        if not self.pending or time.monotonic() < self.pending[0].at + self.MARGIN:
            return []
        age = self.MARGIN + (reading.database.run(self.OLDEST_WRITE)[0][0] or 0)
        return [sighting for sighting in self.pending if sighting.at + age <= time.monotonic()]

    def _lowest_uncommitted(self, reading: Reading, lower: Sequence[Bound], top: Key) -> Key | None:
        """A row that is committed between the two reads counts as well, which only delays the settling."""
        while True:
            with reading.transaction() as query:
                committed = reading.keys(query, [*lower, Bound("<=", top)], self.PAGE)
            # A full page may have ended among the rows with its last key, so the next page begins with those.
            is_last = len(committed) < self.PAGE
            bounds = [*lower, Bound("<=", top) if is_last else Bound("<", committed[-1])]
            reading.database.run("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
            with reading.transaction() as query:
                found = reading.keys(query, bounds, self.PAGE + 1)
            left = Counter(committed)
            for key in found:
                left[key] -= 1
                if left[key] < 0:
                    return key
            if is_last:
                return None
            lower = [Bound(">=" if found else ">", committed[-1])]


SETTLING = {"sqlite": Settling, "postgresql": _InPostgreSql, "mysql": _InMySql}
