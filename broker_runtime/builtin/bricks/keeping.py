"""A ready-made brick that keeps packets or totals by key, in keyed state with timers."""

import math
from typing import Any

import msgspec

from broker_runtime.builtin.bricks.base import ReadyBrick, S
from broker_runtime.data.codec.keys import place_of
from broker_runtime.engine.keyed.manifest import ALL_KEYS, Share
from broker_runtime.engine.keyed.timed import TimedState
from broker_runtime.errors import RunError

Reached = list[tuple[int, int, float]]  # for ranges of places, their watermark


class KeepingBrick(ReadyBrick[S]):
    def prepare(self) -> None:
        self.held = TimedState(self)
        self.reached = -math.inf  # the watermark, in microseconds as all times here are
        self.behind: Reached = []  # keys that have come from a replica which had not got so far
        self.released: Any = None

    def reach(self, watermark: float) -> None:
        self.reached = max(self.reached, watermark)
        if self.behind:
            self.behind = [(low, high, max(at, watermark)) for low, high, at in self.behind if watermark < self.reached]

    def reached_by(self, key: Any) -> float:
        place = place_of(key) if self.behind else 0
        return next((at for low, high, at in self.behind if low <= place < high), self.reached)

    def own_note(self) -> Any:
        """Its other state that belongs to no key."""

    def take_note(self, note: Any) -> None:
        """Its own, or each replica's in turn."""

    def take_released(self, state: Any) -> None:
        """The plain state that release 0.1.0 has saved."""
        raise NotImplementedError

    def note(self) -> Any:
        return self._options(), self.reached, self.behind, self.own_note()

    def resume(self, notes: list[tuple[Share, Any]]) -> None:
        ranges: Reached = []
        for share, (options, reached, behind, own) in notes:
            self._refuse_other(options)
            self.reached = max(self.reached, reached)
            for low, high, at in [*behind, (ALL_KEYS.low, ALL_KEYS.high, reached)]:
                ranges.append((max(low, share.low), min(high, share.high), at))
            self.take_note(own)
        self.behind = [(low, high, at) for low, high, at in ranges if low < high and at < self.reached]
        if released := self.released:
            self._refuse_other(released.options)
            self.reached, self.released = getattr(released, "reached", -math.inf), None
            self.take_released(released)

    def migrate_state(self, saved: dict[str, Any]) -> None:
        self.released = saved["state"]  # its keyed state is not open yet

    def _options(self) -> str:
        stated = msgspec.structs.asdict(self.settings)
        return ", ".join(f"{key}={it!r}" for key, it in stated.items() if it and key != "max_held")

    def _refuse_other(self, options: str) -> None:
        """Windows of another size, say, would be misread."""
        if options != self._options():
            raise RunError(
                f"Its saved state was gathered with other options ({options}). "
                "Put them back, or drop this component's state with --forget."
            )
