"""Loading tables that foreign keys link, in a finite run.

A row cannot refer to one in another sink's open transaction, or to one that comes later. So these sinks only log
their rows. When all inputs have ended, each tries the whole load, and sets aside its own rows that are refused.
The first to publish then does so for all of them, in one transaction.
"""

from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from broker_runtime.api.plugin import Context, Rejected
from broker_runtime.builtin.sql.database import Database, Refused
from broker_runtime.builtin.sql.loader import MARKERS, Destination, Loader, digest, log_of, undone_if_refused
from broker_runtime.builtin.sql.redo_log import PIECE, Batch, RedoLog
from broker_runtime.data.codec.columns import decode_columns, to_rows
from broker_runtime.encoding.rows import sift

Refusals = dict[tuple[int, int], str]  # the cause, by the number of a batch and of a row in it


class Linked(NamedTuple):
    destination: Destination
    log: RedoLog

    @property
    def seal(self) -> str:
        """The marker that holds the end of its log, once its input has ended."""
        return digest(self.log.run, "seal")

    @property
    def verdict(self) -> str:
        """The marker that holds a digest of the rows that it has set aside."""
        return digest(self.log.run, "verdict")


def linked_with(component: str, sinks: dict[str, Destination], database: Database) -> dict[str, Destination]:
    """The sinks whose tables lead to this one's, or it to theirs, with parents first. Empty where there is no link."""
    parents = {
        name: {other for other in sinks if database.refers_to(sinks[name].table, sinks[other].table)} for name in sinks
    }
    group = [component]
    for name in group:
        group += [other for other in sinks if other not in group and (other in parents[name] or name in parents[other])]
    if not any(parents[name] for name in group):
        return {}
    order = sorted(group)
    with suppress(CycleError):  # rows are tried again, so any order will do
        older = {
            name: sorted(each for each in parents[name] if sinks[each].table != sinks[name].table) for name in order
        }
        order = list(TopologicalSorter(older).static_order())
    return {name: sinks[name] for name in order}


class LinkedLoader(Loader):
    KEEPS_PACKETS = True

    def __init__(self, sinks: dict[str, Destination], context: Context, staged: int) -> None:
        super().__init__(sinks[context.component], context, staged)
        self.group = [Linked(each, log_of(each.table, name, context)) for name, each in sinks.items()]
        self.own = self.group[list(sinks).index(context.component)]
        self.turn = digest(self.group[0].log.run, "turn")

    def _open_log_database(self) -> Database:
        return self._connect(self.destination.address)

    def open(self) -> None:
        super().open()
        self._create_markers()
        self.database.run(f"DELETE FROM {MARKERS} WHERE run = ? AND place <> ?", self.own.seal, self.log.end)
        for member in self.group:
            member.log.database = self.log.database
            stored = {column.name.lower(): column.name for column in self.database.columns(member.destination.table)}
            member.destination.key = tuple(stored.get(name.lower(), name) for name in member.destination.key)

    def forget_trials(self) -> None:
        """There are none."""

    def attempt(self, batch: Batch) -> None:
        self.log.flush(PIECE)

    def may_finish(self) -> bool:
        self._write_marker(self.own.seal, self.stage())
        return all(self._read_marker(member.seal) == member.log.size() for member in self.group)

    def finish(self) -> list[Rejected]:
        self._begin()
        with self._as_a_whole():
            refusals = self._load()[self.group.index(self.own)]
        self.database.rollback()
        self._write_marker(self.own.verdict, _fingerprint(refusals))
        return list(self._rejected(refusals))

    @property
    def has_no_rows(self) -> bool:
        refused = self._read_marker(self.own.verdict)
        every_row = {
            (number, row): "" for number, batch in enumerate(_batches(self.own)) for row in range(len(batch.columns[0]))
        }
        return self.published is None and refused == _fingerprint(every_row)

    def publish(self, end: int, is_whole: bool) -> None:
        self._begin()
        if self._read_marker(self.log.run) is None:
            with self._as_a_whole():
                self._publish_all(is_whole)
        self.database.rollback()  # which ends the turn
        self.published = end
        self.log.trim(end)

    def _begin(self) -> None:
        self.database.begin()
        self.database.wait_for_turn(self.turn)
        self.database.check_at_once()

    def _publish_all(self, is_whole: bool) -> None:
        for member, refusals in zip(self.group, self._load(), strict=True):
            if _fingerprint(refusals) != (self._read_marker(member.verdict) or 0):
                cause = next(iter(refusals.values()), "rows that were set aside would be taken now")
                raise Refused(f"{member.destination.table} has changed since its rows were tried: {cause}")
        for member in reversed(self.group):
            if member.destination.mode == "sync" and is_whole:
                member.destination.keep_only(self.database, _batches(member))
        for member in self.group:
            self._write_marker(member.log.run, member.log.size())
            self.database.run(f"DELETE FROM {MARKERS} WHERE run IN (?, ?)", member.seal, member.verdict)
        self.database.run("COMMIT")

    def _load(self) -> list[Refusals]:
        """Rows that are refused are tried again, for as long as others get in."""
        for member in reversed(self.group):
            if member.destination.mode == "replace":
                member.destination.clear(self.database)
        refusals = [self._insert(member, None) for member in self.group]
        while any(refusals):
            again = [
                self._insert(member, left) if left else {} for member, left in zip(self.group, refusals, strict=True)
            ]
            if list(map(len, again)) == list(map(len, refusals)):
                break
            refusals = again
        return refusals

    def _insert(self, member: Linked, only: Refusals | None) -> Refusals:
        refusals: Refusals = {}
        for number, batch in enumerate(_batches(member)):

            def insert(rows: list[int], batch: Batch = batch) -> None:
                columns = [[column[row] for row in rows] for column in batch.columns]
                with undone_if_refused(self.database):
                    member.destination.insert(self.database, Batch(batch.names, columns))

            rows = [row for row in range(len(batch.columns[0])) if only is None or (number, row) in only]
            refusals |= {(number, each.payload): each.cause for each in sift(rows, insert, (Refused,))[1]}
        return refusals

    def _rejected(self, refusals: Refusals) -> Iterator[Rejected]:
        for number, batch in enumerate(_batches(self.own) if refusals else ()):
            columns: Any = decode_columns(batch.packets) if batch.packets else dict(zip(*batch[:2], strict=True))
            for row, packet in enumerate(to_rows(columns)):
                if (number, row) in refusals:
                    yield Rejected(packet, refusals[number, row])


def _batches(member: Linked) -> Iterator[Batch]:
    return member.log.batches(0, member.log.size())


def _fingerprint(refusals: Refusals) -> int:
    return int(digest(sorted(refusals))[:15], 16) if refusals else 0
