"""All the keyed state of one replica: restored, saved, undone and expired together."""

import math
import pickle
import secrets
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from broker_runtime.api.keyed import KeyedState
from broker_runtime.engine.keyed.log import Archive, Log
from broker_runtime.engine.keyed.manifest import (
    ALL_KEYS,
    Clock,
    Keying,
    Manifest,
    Part,
    inherited,
    refuse_without_place,
)
from broker_runtime.engine.keyed.records import UNDATED, stamp_at
from broker_runtime.engine.keyed.store import Store
from broker_runtime.engine.keyed.stored import BATCH_ENTRIES, Common, Journal, Stored
from broker_runtime.engine.keyed.table import Table
from broker_runtime.engine.keyed.timed import TimedState
from broker_runtime.engine.keyed.timers import StoredTimers
from broker_runtime.errors import RunError

EARLY_KEYS = 2048  # in use are left to a checkpoint; more are written ahead of it, once it is near
TIDY_SECONDS = 0.015  # for which that holds up the packets
WEIGHING_SHARE = 0.005  # of the time, for values that grow in place
SETTLED_AT_ONCE = 2048  # records
EXPIRY_STEPS = 16  # a key outlives its time by at most so small a part of it
SWEEP_SECONDS = 0.05  # for which keys that expire by the clock hold up the packets
_MARKERS = msgspec.msgpack.Decoder(tuple[str, Part])

Expired = tuple[Callable[[Any, Any], Any], Any, Any]  # `on_expire`, a key and its value


class Keyspace:
    def __init__(self, states: dict[str, KeyedState[Any, Any]], keying: Keying) -> None:
        self._states, self._keying = states, keying
        folder = keying.folder or Path(tempfile.gettempdir(), f"composer-keyed-{secrets.token_hex(8)}")
        if keying.folder is None:
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._store = Store(folder, keying.memory // 2)
        self._common = Common(self._store, keying.share or ALL_KEYS, keying.fields, keying.memory // 2 // len(states))
        self._lineage = secrets.token_hex(8)
        self._marker, self._snapshot_writes = b"", 0  # of the last snapshot
        self._early_at = time.monotonic() + 0.5 if keying.endless else math.inf
        self._committed_at = time.monotonic()
        self._weigh_at = 0.0
        self._time = -math.inf  # the latest event time, or what the clock has said
        self._is_undated = False  # packets come without their event time
        self._flushed_at = dict.fromkeys(states, -math.inf)
        self._tables = [self._attach(name, state) for name, state in states.items()]
        self._timed = [(it, state) for it in self._tables if isinstance(state := states[it.name], TimedState)]
        self._stored: list[Stored] = [*self._tables]
        for table, state in self._timed:
            state.timers = timers = StoredTimers(f"{table.name} timers", self._common)
            self._stored.append(timers)
        self.by_event_time = keying.by_event_time
        self.expires = any(state.expire_after for state in states.values())

    @property
    def names(self) -> list[str]:
        """Of those that count as state."""
        return [name for name, state in self._states.items() if not isinstance(state, TimedState) or state.is_used]

    @property
    def writes(self) -> int:
        return self._store.writes

    def open(self, archive: Archive, member: str, manifests: list[Manifest], moved: bool) -> None:
        """Go on from this replica's manifest; or from those of all, if the keys have `moved`. Raises RunError."""
        common = self._common
        refuse_without_place(manifests, [table.name for table in self._stored])
        if any(manifest.fields != self._fields for manifest in manifests):
            raise RunError(
                f"Its keyed state was gathered under a grouping by {manifests[0].fields} of a key's parts, and it is "
                f"now grouped by {self._fields}. Undo that, or drop this component's state with --forget."
            )
        own = manifests[0] if manifests and not moved else None
        parts = own.parts if own else inherited(manifests, common.share)
        self._lineage = own.lineage if own else self._lineage
        self._time = max([self._time, *(it.time for it in manifests if self._keying.by_event_time)])
        name = f"{member}-{secrets.token_hex(6)}"  # no earlier process has begun a part with it
        common.log = Log(archive, self._store, name, common.share, parts, self._keying.memory // 256)
        if (reached := self._reached(own)) is None:
            self._store.discard()
        common.log.replay(reached)
        for each in self._stored:
            if having := [it for it in manifests if each.name in it.tables]:
                each.take_over(having, moved)
        for table, state in self._timed:
            notes = [(it.share or ALL_KEYS, it.tables[table.name].note) for it in manifests if table.name in it.tables]
            state.keeper.resume([(share, pickle.loads(note)) for share, note in notes])

    def snapshot(self) -> Manifest:
        common = self._common
        assert common.log
        with common.lock:
            self._flush()
            common.log.send()
            parts = list(common.log.parts)
            self._marker = msgspec.msgpack.encode((self._lineage, parts[-1])) if parts else b""
            self._snapshot_writes = self._store.writes
            for table, state in self._timed:
                table.stored.note = pickle.dumps(state.keeper.note(), 5)
            tables = {table.name: replace(table.stored) for table in self._stored}
            time = self._time if self._keying.by_event_time else -math.inf
            return Manifest(self._lineage, self._keying.share, self._fields, parts, tables, time)

    def commit(self) -> None:
        """The last snapshot is durable."""
        with self._common.lock:
            if self._marker and self._store.writes == self._snapshot_writes:  # a thread of the brick's may have written
                self._store.commit(self._marker, ahead=self._keying.endless)
            self._marker, last, self._committed_at = b"", self._committed_at, time.monotonic()
            if self._keying.endless:
                self._early_at = self._committed_at + (self._committed_at - last) / 3
            self.tidy()

    def tidy(self) -> None:
        """A little of the work that checkpoints leave for later. Call it between packets."""
        with self._common.lock:
            self.check()
            if (started := time.monotonic()) > self._weigh_at:
                for table in self._tables:
                    table.weigh()
                self._weigh_at = started + min(1.0, (time.monotonic() - started) / WEIGHING_SHARE)
            self._store.settle(SETTLED_AT_ONCE)
            for each in self._stored if started > self._early_at else ():
                for _ in range((each.unwritten - EARLY_KEYS) // BATCH_ENTRIES):
                    each.write_ahead()
                    if time.monotonic() > started + TIDY_SECONDS:
                        break
            if self._common.log:
                self._common.log.compact(sum(table.stored.size for table in self._stored))

    def check(self) -> None:
        if self._common.failure:
            raise self._common.failure

    def savepoint(self) -> list[Journal]:
        return [table.savepoint() for table in self._stored]

    def undo(self, journals: list[Journal]) -> None:
        for table, journal in zip(self._stored, journals, strict=True):
            table.undo(journal)
        for table in self._tables:
            self._states[table.name].entries = table  # undoing plain state may have put back what `setup` left

    def discard(self) -> None:
        with self._common.lock:
            self._store.discard()

    # Expiry. A key's stamp is the time of the flush after its last use, so it never expires early.

    def note_event_time(self, latest: float | None) -> None:
        """Of packets that are about to be worked on."""
        self._is_undated |= latest is None
        if latest is not None:
            self._advance_time(latest)

    def expire(self, watermark: float | None = None) -> Iterator[Expired]:
        """Removes the keys whose time has come, and gives those that `on_expire` is to be called with."""
        if not self.expires or self._keying.by_event_time == (watermark is None):
            return
        now = self._keying.clock() if watermark is None else watermark
        self._advance_time(now)
        was_undated, self._is_undated = self._is_undated, False
        deadline = time.monotonic() + SWEEP_SECONDS if watermark is None else math.inf
        try:
            for table in self._tables:
                yield from self._expire(table, now, deadline)
        finally:
            self._is_undated = was_undated

    def _expire(self, table: Table, now: float, deadline: float) -> Iterator[Expired]:
        state = self._states[table.name]
        if state.expire_after is None:
            return
        while (expired := table.take_expired(stamp_at(now - state.expire_after))) is not None:
            if state.on_expire:
                yield from ((state.on_expire, key, value) for key, value in expired)
            if time.monotonic() > deadline:
                return

    def _advance_time(self, now: float) -> None:
        for table in self._tables:
            span = self._states[table.name].expire_after
            if span and now >= self._flushed_at[table.name] + span / EXPIRY_STEPS:
                self._flushed_at[table.name] = now
                table.flush()
        self._time = max(self._time, now)

    def _stamp(self) -> bytes:
        if not self._keying.by_event_time:
            self._time = max(self._time, self._keying.clock())
        return UNDATED if self._is_undated else stamp_at(self._time)

    @property
    def _fields(self) -> int:
        return max(1, len(self._keying.fields))

    def _attach(self, name: str, state: KeyedState[Any, Any]) -> Table:
        table = Table(name, self._common, self._stamp if state.expire_after else bytes, isinstance(state, TimedState))
        clock: Clock = "event time" if self._keying.by_event_time else "clock"
        table.stored.clock = clock if state.expire_after else ""
        table.seed({key: value for key, value in state.items() if table.owns(key)})
        state.entries = table
        return table

    def _reached(self, own: Manifest | None) -> Part | None:
        """How far in the log the files are that an earlier process has left, if they are of any use."""
        if not (own and (marker := self._store.reopen())):
            return None
        lineage, reached = _MARKERS.decode(marker)
        is_in_log = any(part.name == reached.name and part.size >= reached.size for part in own.parts)
        return reached if lineage == own.lineage and is_in_log else None

    def _flush(self) -> None:
        self.check()
        for table in self._stored:
            table.flush()
