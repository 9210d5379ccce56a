"""When the next checkpoint is due. Dear ones are spaced out, but only while there are packets to make room for."""

import logging

from broker_runtime.engine.connector.roster import Roster

INTERVAL = 1.0
LONGEST_INTERVAL = 30.0
PAUSE_SHARE = 0.04
HICCUP = 0.5  # seconds; one such pause among shorter ones is the disk's or the machine's, and not the state's
NOTABLE_INTERVAL = 5.0
NOTABLE_STATE = 4 << 20  # bytes


class Pacing:
    def __init__(self, roster: Roster, now: float) -> None:
        self._roster = roster
        self._due = self._moved_at = now
        self._counts = self._saved_counts = self._count()
        self._has_advised, self._last_pause = False, HICCUP

    def start(self, now: float) -> None:
        self._due = now + INTERVAL

    def is_due(self, now: float) -> bool:
        if (counts := self._count()) != self._counts or any(it.busy_for or it.backlog for it in self._roster.beats):
            self._counts, self._moved_at = counts, now
        has_fallen_idle = counts != self._saved_counts and now > self._moved_at + INTERVAL
        return now >= self._due or has_fallen_idle

    def note_checkpoint(self, began: float, now: float, stood_still: float, least_rest: float) -> None:
        # Where state is small, one long pause is an outage, after which output must not wait yet longer.
        is_large = any(len(seat.state) >= NOTABLE_STATE for seat in self._roster.seats.values())
        usual = stood_still if stood_still >= HICCUP and is_large else min(stood_still, self._last_pause)
        rest, self._last_pause = min(usual / PAUSE_SHARE, LONGEST_INTERVAL), stood_still
        self._due = max(began + INTERVAL, now + min(max(rest, least_rest), LONGEST_INTERVAL))
        self._counts = self._saved_counts = self._count()
        if rest > NOTABLE_INTERVAL and not self._has_advised:
            self._advise(stood_still, rest)

    def _count(self) -> int:
        return sum(beat.counts.received + beat.counts.sent for beat in self._roster.beats)

    def _advise(self, stood_still: float, rest: float) -> None:
        member, seat = max(self._roster.seats.items(), key=lambda it: len(it[1].state))
        if len(seat.state) < NOTABLE_STATE or not (seat.snapshot and seat.snapshot.saved):
            return
        self._has_advised = True
        keyed = seat.snapshot.keyed.tables if seat.snapshot.keyed else {}
        logging.info(
            "%s saves all %d MiB of %s at each checkpoint, which holds the run for %.1f s. So while packets flow, "
            "checkpoints are %.0f s apart. In a brick of your own, a KeyedState saves only what has changed.",
            member,
            len(seat.state) >> 20,
            ", ".join(name for name in seat.snapshot.saved if name not in keyed),
            stood_still,
            rest,
        )
