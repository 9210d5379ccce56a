"""An inlet's position: its state at a moment when that covered exactly what it had sent.

The inlet runs on while another thread takes the snapshots, so its state may be half moved at any other moment. It is
saved at such a moment, on the inlet's own thread, and a snapshot hands in the last one saved.
"""

import threading
import time

from msgspec import Struct, field

from broker_runtime.engine.member.role import Outlets
from broker_runtime.engine.state.errors import Unsaveable
from broker_runtime.engine.step.held import HeldOutput
from broker_runtime.engine.step.step import SavedBrick, Step

SAVING_SHARE = 0.02  # of its time, for an inlet that need not save each position
OFTEN = 1.0


class Position(Struct, frozen=True):
    saved: SavedBrick = field(default_factory=SavedBrick)
    names: list[str] = []
    unsaveable: str = ""


class Positions:
    def __init__(self, step: Step, held: HeldOutput, outlets: Outlets, saves_each: bool) -> None:
        """Packets wait for a saved position, so only an inlet that is sure to come to another may skip some."""
        self.last = Position()
        self.changes = 0
        self._step, self._held, self._outbox, self._letters = step, held, outlets.outbox, outlets.letters
        self._saves_each = saves_each
        self._sent: tuple[int, int] | None = None  # at the last position
        self._reached_at = self._due = 0.0
        self._lock = threading.Lock()
        self._awaited = self._stopping = False
        self._at_rest, self._returned = threading.Event(), False

    @property
    def overrun(self) -> bool:
        """Packets have left that the last position does not cover."""
        self._outbox.collect()
        return self._sent not in (None, self._sent_now())

    @property
    def behind(self) -> bool:
        return bool(self._held.packets) or self.overrun

    @property
    def come_often(self) -> bool:
        return time.monotonic() < self._reached_at + OFTEN

    @property
    def returned(self) -> bool:
        return self._returned

    def start_from(self, saved: SavedBrick) -> None:
        self.last = Position(saved)

    def reach(self) -> None:
        """The inlet is at a position."""
        self._reached_at = now = time.monotonic()
        if now < self._due and not self._awaited:
            return
        with self._lock:
            position = self._save()
            cost = time.monotonic() - now
            self._due = 0.0 if self._saves_each else now + cost / SAVING_SHARE
            self._move_to(position)
        self._outbox.flush()

    def reach_first(self) -> None:
        """For an inlet whose packets have not waited so far. Call it with the outbox to yourself."""
        self._move_to(self._save())

    def save_the_next(self) -> None:
        self._due = 0.0

    def prepare_stop(self) -> None:
        self._stopping, self._saves_each, self._due = True, True, 0.0
        self._expect_to_move()

    def await_next(self, patience: float) -> bool:
        """Have the inlet wait at its next position, for as long as the outbox is paused. False if it comes to none."""
        if not self._stopping:
            self._expect_to_move()
        self._awaited = True
        arrived = self._at_rest.wait(patience)
        self._awaited = False
        return arrived

    def note_return(self) -> None:
        self._returned = True
        self._at_rest.set()

    def _expect_to_move(self) -> None:
        self._at_rest.clear()
        if self._returned:
            self._at_rest.set()

    def _save(self) -> Position:
        try:
            names, saved = self._step.snapshot()
        except Unsaveable as error:
            return Position(unsaveable=str(error))
        return Position(saved, names)

    def _move_to(self, position: Position) -> None:
        with self._outbox.at_once():
            self._held.release()
            self._outbox.collect()
            self.changes += position != self.last
            self.last, self._sent = position, self._sent_now()
            if self._awaited:
                self._outbox.pause(patience=0)
                self._at_rest.set()

    def _sent_now(self) -> tuple[int, int]:
        return self._outbox.packets_sent, self._letters.count
