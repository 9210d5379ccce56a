"""Reads the rows that are new since the last look, for `poll` and `incremental`.

A row may appear below the highest key that was read: with an equal key, or from a transaction that commits late.
So each look begins at the floor, below which that can no longer happen, and passes over the rows that it has seen.
"""

import math
import time
from collections.abc import Callable, Generator, Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from broker_runtime.api.plugin import Context
from broker_runtime.builtin.sql.columns import TableColumn
from broker_runtime.builtin.sql.keys import Key, checked, dump_key, load_key, places_of
from broker_runtime.builtin.sql.reading import Bound, Piece, Query, Reading
from broker_runtime.builtin.sql.seen import Seen
from broker_runtime.builtin.sql.settling import SETTLING, Settling
from broker_runtime.errors import RunError

MOST_SEEN = 100_000  # beyond these, a look waits for the floor to rise
FEW_SEEN = 1000  # beyond these, a finite run waits a little for it, to spare the next run a second reading
PATIENCE = 3.0
STEP = 0.1


class Follower:
    def __init__(self, position: Any, overlap: float | None, context: Context) -> None:
        recent = position.get("recent") if position else None
        self.after = load_key(position["after"]) if position else None  # all rows up to this key are read for good
        self.floor = load_key(recent["floor"]) if recent else None  # and so are all below this one
        self.last = load_key(recent["last"]) if recent else None  # no seen row has a higher key
        self.seen = Seen(recent["columns"], recent["rows"]) if recent else Seen([])
        self._packed = recent["rows"] if recent else b""
        self.overlap = overlap
        self.context = context
        self._settling: Settling | None = None
        self._settled: Key | None = None
        self._next_floor = self.floor

    def position(self) -> dict[str, Any]:
        """Where reading goes on after the last piece."""
        recent = {"floor": dump_key(self.floor), "last": dump_key(self.last), "columns": self.seen.columns}
        return {"after": dump_key(self.after), "recent": recent | {"rows": self._packed}}

    def look(self, reading: Reading, is_final: bool) -> Iterator[Piece]:
        """All that is new now. There are empty pieces while it waits."""
        settling = self._settling_for(reading)
        with reading.transaction() as query:
            top = self._highest_key(reading, query)
            if top and top != self._settled:
                settling.sight(reading, top)
        idle = Piece(query.columns, [])
        yield idle
        self._refuse_reused_keys(reading, top)
        if top is None:
            return
        self._settle(reading)
        while not (yield from self._read_up_to(top, reading)):
            yield from self._await_settling(reading, idle, patience=None)
        if is_final and settling.pending and len(self.seen) > FEW_SEEN:
            yield from self._await_settling(reading, idle, PATIENCE)
            yield from self._read_up_to(top, reading)

    @property
    def _lower(self) -> list[Bound]:
        return [Bound(sign, key) for sign, key in ((">", self.after), (">=", self.floor)) if key]

    def _settling_for(self, reading: Reading) -> Settling:
        if self._settling is None:
            settling = SETTLING[reading.database.address.dialect]()
            if self.overlap is None:
                settling.check(reading)
            self._settling = settling
        return self._settling

    def _highest_key(self, reading: Reading, query: Query) -> Key | None:
        for place in places_of(reading.key, query.columns):
            column = query.columns[place]
            type_ = column.type(reading.database.address.dialect)
            if (type_.kind == "float" and type_.bits == 32) or column.word == "enum":
                raise RunError(f'{column.name} ({column.word}) does not compare as it sorts. Choose another "key"')
        reading.refuse_null_keys(query)
        keys = reading.keys(query, self._lower, 1, descending=True)
        return checked(keys[0]) if keys else None

    def _refuse_reused_keys(self, reading: Reading, top: Key | None) -> None:
        """Where the last row that was read is gone, and the table counts from below it again, rows would be missed."""
        reached = self.last or self.floor or self.after
        if self.overlap is not None or not reading.table or not reached or list(map(type, reached)) != [int]:
            return
        if top and (type(top[0]) is not int or top >= reached):
            return
        with reading.transaction() as query:
            is_there = reading.keys(query, [Bound(">=", reached)], 1)
        assigned = None if is_there else self._settling_for(reading).last_assigned(reading)
        if assigned is not None and assigned < reached[0]:
            raise RunError(
                f"The table {reading.table} was read up to {reading.key[0]} {reached[0]}, but now numbers its rows "
                f"from {assigned + 1}, as if it was replaced. To read it from its beginning, start with "
                f'--forget {self.context.component}. If its writers choose the keys, set "overlap": 0.'
            )

    def _settle(self, reading: Reading) -> None:
        if settled := self._settling_for(reading).settled(reading, self._lower):
            self._settled = settled
            self._next_floor = _lowered(settled, self.overlap) if self.overlap else settled

    def _await_settling(self, reading: Reading, idle: Piece, patience: float | None) -> Iterator[Piece]:
        settling, began, has_said = self._settling_for(reading), time.monotonic(), False
        while settling.pending and (patience is None or time.monotonic() < began + patience):
            if not has_said and time.monotonic() > began + 2 * PATIENCE:
                self.context.log.warning("Waiting for %s, which may still add rows with lower keys.", settling.awaited)
                has_said = True
            self.context.stopping.wait(max(STEP, min(0.4, (time.monotonic() - began) / 4)))
            yield idle
            self._settle(reading)

    def _read_up_to(self, top: Key, reading: Reading) -> Generator[Piece, None, bool]:
        """Returns False if it broke off, as there are too many rows to remember."""
        with reading.transaction() as query:
            identity, unseen = self._telling_apart(reading, query)
            if self._next_floor and self._next_floor != self.floor:
                yield from self._read_settled(reading, query, unseen, Bound("<", self._next_floor))
                self._raise_floor(self._next_floor)
            return (yield from self._read_recent(reading, query, unseen, top, Seen(identity)))

    def _read_settled(
        self, reading: Reading, query: Query, unseen: Callable[[Piece], Piece], below: Bound
    ) -> Iterator[Piece]:
        """For the last time, so nothing needs to be remembered."""
        if self.last:
            for piece in reading.in_key_order(query, [*self._lower, Bound("<=", self.last), below]):
                self.after = piece.last_key
                yield unseen(piece)
        beyond = [Bound(">", self.last)] if self.last else []
        for piece in reading.in_bulk(query, [*self._lower, *beyond, below]):
            self.after, self.last, self.seen, self._packed = piece.last_key, None, Seen([]), b""
            yield piece

    def _read_recent(
        self, reading: Reading, query: Query, unseen: Callable[[Piece], Piece], top: Key, kept: Seen
    ) -> Generator[Piece, None, bool]:
        names, key = [column.name for column in query.columns], places_of(reading.key, query.columns)
        if not self.seen.rows:
            self.seen, self.last = Seen(kept.columns), None
        has_seen_more = self.last is not None  # than this look has come to yet
        for piece in reading.in_key_order(query, [*self._lower, Bound("<=", top)]):
            new = unseen(piece)
            kept.add(piece.rows, names, key)
            if new.rows:
                self.seen.add(new.rows, names, key)
                self.last, self._packed = top if has_seen_more else piece.last_key, self.seen.packed()
            yield new
            if new.rows and len(kept) > MOST_SEEN and self._settling_for(reading).pending:
                return False
        self.seen, self.last, self._packed = kept, top, kept.packed()
        return True

    def _raise_floor(self, floor: Key) -> None:
        """It never falls, as it would with a new `overlap`: the rows below it are no longer remembered."""
        if not (self.overlap and self.floor and floor[0] <= self.floor[0]):
            self.floor = floor
        self._next_floor = self.floor

    def _telling_apart(self, reading: Reading, query: Query) -> tuple[list[str], Callable[[Piece], Piece]]:
        names, places = [column.name for column in query.columns], places_of(reading.key, query.columns)
        key = [query.columns[place] for place in places]
        identity, by_count = _identity(reading, key, names)
        return identity, lambda piece: piece._replace(rows=self.seen.unseen(piece.rows, names, places, by_count))


def _identity(reading: Reading, key: list[TableColumn], names: list[str]) -> tuple[list[str], bool]:
    """The columns that tell a new row from a seen one, and whether their number must tell it too."""
    database = reading.database
    unique_keys = database.unique_keys(reading.table) if reading.table else []
    if any(unique <= {column.name for column in key} for unique in unique_keys):
        return [], False
    if not reading.primary_key or not set(reading.primary_key) <= set(names):
        return names, True
    # A row may change twice within a day or a second, and keep its key. With a finer time, the key tells.
    type_ = key[0].type(database.address.dialect)
    return list(reading.primary_key) if type_.kind == "datetime" and type_.scale else names, False


def _lowered(key: Key, overlap: float) -> Key:
    value = key[0]
    try:
        if isinstance(value, int | float):
            return (value - math.ceil(overlap),)
        if isinstance(value, Decimal):
            return (value - Decimal(str(overlap)),)
        if isinstance(value, datetime):
            return (value - timedelta(seconds=overlap),)
        if isinstance(value, date):
            return (value + timedelta(days=-overlap // 86400),)
        # SQLite's times are text. Cut to whole seconds, this sorts before every spelling of the same moment.
        moment = datetime.fromisoformat(value) - timedelta(seconds=overlap)
        return (moment.isoformat(value[10:11] or " ")[: min(19, len(value))],)
    except (ValueError, TypeError, OverflowError):
        raise RunError(f'"overlap" cannot be taken off the key {value!r}. It needs a number or a time.') from None
