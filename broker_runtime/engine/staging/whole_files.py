"""Output in files that cannot grow. Staged segments become hidden drafts, which are then moved into place."""

import re
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec

from broker_runtime.engine.staging.area import Area
from broker_runtime.engine.staging.segments import Segments
from broker_runtime.errors import RunError

MOVES, HELD, DRAFT = "moves", "held", "draft"
FORMAT_VERSION = 1
NEAR_ENOUGH = 0.9  # of the size that a file is to have
OWN_PART = re.compile(r"(^|/)part-[\w-]+-\d{15}(-\d+)?\.[\w.]+$")


class Moves(msgspec.Struct):
    """Stored before the first is made, so that all of them are made in the end."""

    drafts: list[tuple[str, str]] = []  # each with its name in the folder
    removals: list[str] = []
    size: int = 0  # of the drafts that hold the new rows
    end: int = 0
    version: int = FORMAT_VERSION


@dataclass(frozen=True)
class Staged:
    """What is to be published."""

    area: Area
    segments: list[int]
    receipt: dict[str, Any]
    stem: str  # for the names of new files in a folder of parts


@dataclass(frozen=True)
class Hold:
    """An endless run's rows wait, durably, until their file would have this size, or the oldest has this age."""

    size: int | None = None
    age: float | None = None


class WholeFiles:
    def __init__(self, area: Area, draft: Callable[[Staged], Moves], replaces: bool, hold: Hold | None = None) -> None:
        self.area = area
        self.segments = Segments(area)
        self._draft = draft
        self._owes_result = replaces  # even an empty one
        self._hold = hold
        self._began = f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}"[:-3] + "-"  # so that names sort in the order of runs
        self._oldest: float | None = None  # when the first unpublished row came
        self._held: Any = None  # the receipt up to which rows wait
        self._packing = 1.0  # a file's size over that of its segments

    @property
    def is_due(self) -> bool:
        age = self._hold.age if self._hold else None
        return age is not None and self._oldest is not None and time.time() >= self._oldest + age

    def recover(self, receipt: Any) -> None:
        for abandoned in self.area.abandoned():
            with closing(WholeFiles(abandoned, self._draft, replaces=False)) as earlier:
                earlier._publish_what_is_owed()
        self.area.prepare()
        self._finish_moves()
        self.segments.recover(receipt)
        self.area.remove(part for part in self.area.part_names() if part.startswith(DRAFT))
        if receipt:
            self._began = receipt.get("began", "")
            self._oldest = receipt.get("oldest") if self.segments.staged_at() else None

    def write(self, data: bytes) -> None:
        if data and self._oldest is None:
            self._oldest = time.time()
        self.segments.write(data)

    def stage(self) -> dict[str, Any]:
        return self.segments.stage() | {"began": self._began, "oldest": self._oldest}

    def publish(self, receipt: Any) -> None:
        waiting = receipt["length"] - self.segments.journal.published
        if waiting <= 0 and (receipt["length"] or not self._owes_result):
            return
        if self._hold is None or self.is_due:
            self._publish(receipt)
        elif not (self._hold.size and waiting * self._packing >= self._hold.size and self._publish_if_large(receipt)):
            self._keep(receipt)

    def staged_at(self) -> str:
        return self.segments.staged_at()

    def close(self) -> None:
        """Rows that wait are published, as nobody knows when the run goes on."""
        try:
            if self._held:
                self._publish(self._held)
        finally:
            self._held = None
            self.segments.close()

    def _publish(self, receipt: Any) -> None:
        with self.area.exclusive():
            self._move(self._drafts(receipt))

    def _publish_if_large(self, receipt: Any) -> bool:
        assert self._hold and self._hold.size
        moves = self._drafts(receipt)
        self._packing = moves.size / (moves.end - self.segments.journal.published)
        if moves.size < NEAR_ENOUGH * self._hold.size:
            self.area.remove(part for part, _ in moves.drafts)
            return False
        self._move(moves)
        return True

    def _drafts(self, receipt: Any) -> Moves:
        stem = f"part-{receipt.get('began', '')}{self.area.run}-{self.segments.journal.published:015}"
        moves = self._draft(Staged(self.area, self.segments.pending(receipt["length"]), receipt, stem))
        moves.end = receipt["length"]
        return moves

    def _move(self, moves: Moves) -> None:
        self.area.store(MOVES, msgspec.msgpack.encode(moves))
        self._make(moves)
        self._held, self._owes_result = None, False
        self._oldest = time.time() if self.segments.staged_at() else None

    def _make(self, moves: Moves) -> None:
        self.area.place(moves.drafts)
        self.area.delete(moves.removals)
        self.segments.done(self.segments.pending(moves.end), moves.end)
        self.area.remove([MOVES, HELD] if self._held else [MOVES])

    def _keep(self, receipt: Any) -> None:
        """A later run publishes these rows if this one never goes on: their source has been told that they are safe."""
        if receipt != self._held:
            self.area.store(HELD, msgspec.msgpack.encode(receipt))
            self._held = receipt

    def _finish_moves(self) -> None:
        if stored := self.area.load(MOVES):
            moves = msgspec.msgpack.decode(stored, type=Moves)
            if moves.version > FORMAT_VERSION:
                raise RunError(f"A newer Composer staged the output for {self.area.shown(self.area.name)}. Upgrade.")
            self.segments.read_journal()
            self._make(moves)

    def _publish_what_is_owed(self) -> None:
        self._finish_moves()
        if stored := self.area.load(HELD):
            self.segments.recover(receipt := msgspec.msgpack.decode(stored))
            self.publish(receipt)
