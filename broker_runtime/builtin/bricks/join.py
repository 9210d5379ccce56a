"""A join by key: against reference data, within a span of event time, or of two finite inputs."""

import heapq
import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from broker_runtime.builtin.bricks.base import UNMATCHED_PORT, ReadyBrick, State
from broker_runtime.builtin.bricks.fields import key_fields, key_reader, read_time, record
from broker_runtime.builtin.bricks.options import MICROS, JoinOptions, micros, names
from broker_runtime.data.times import LATE_PORT, seconds_of
from broker_runtime.errors import RunError

LEFT, RIGHT = "left", "right"
Record = dict[str, Any]
_at = attrgetter("at")


@dataclass(slots=True)
class Held:
    at: int  # in microseconds; zero without `within`
    packet: Record
    matched: bool = False


@dataclass(kw_only=True)
class Sides(State):
    held: dict[str, dict[Any, list[Held]]] = field(default_factory=lambda: {LEFT: {}, RIGHT: {}})  # in order of time
    fields: dict[str, Record] = field(default_factory=lambda: {LEFT: {}, RIGHT: {}})  # all that were seen, as None
    due: list[tuple[int, int, str, Any]] = field(default_factory=list)  # a heap: time, number, side and key
    taken: int = 0
    waiting: int = 0
    reached: float = -math.inf


def _other_spelling(part: Any) -> str | int | None:
    if type(part) is str and part.isdecimal() and len(part) < 20:
        return int(part)
    return str(part) if type(part) is int else None


class Join(ReadyBrick[JoinOptions]):
    SETTINGS = JoinOptions
    PORTS = [UNMATCHED_PORT, LATE_PORT]

    def prepare(self) -> None:
        settings = self.settings
        self.keys = {LEFT: names(settings.key), RIGHT: names(settings.right_key or settings.key)}
        self.key_of = {side: key_reader(key) for side, key in self.keys.items()}
        self.timed = settings.within is not None
        self.within = micros(settings.within or 0)
        self.watermark_lag = self.within / MICROS  # a result may be as old as the older of its two packets
        self.state = Sides()

    def process(self, packet: Any, port: str) -> Iterator[Any]:
        state, key = self.state, self.key_of[port](record(packet))
        seconds, kind = read_time(packet, self.wiring.times[port]) if self.timed else (0, None)
        one = Held(micros(seconds), packet)
        if kind == "number":
            self.refuse_other_unit(one.at)
        if self.timed and one.at < state.reached:
            return self.divert(packet, LATE_PORT, "It is late, and its partners may be gone.")
        if not packet.keys() <= state.fields[port].keys():
            state.fields[port] |= dict.fromkeys(packet)
        for partner in self._partners(one, RIGHT if port == LEFT else LEFT, key):
            one.matched = partner.matched = True
            yield self._paired(packet, partner.packet) if port == LEFT else self._paired(partner.packet, packet)
        if port == LEFT and self.wiring.reference:
            yield from self._let_go(one, port, key)
        else:
            self._hold(one, port, key)

    def on_watermark(self, time: Any) -> Iterator[Any]:
        if not self.timed or time == math.inf:
            return
        state = self.state
        state.reached = micros(seconds_of(time)[0])
        while state.due and state.due[0][0] + self.within < state.reached:
            _, _, side, key = heapq.heappop(state.due)
            one = state.held[side][key].pop(0)
            state.waiting -= 1
            if not state.held[side][key]:
                del state.held[side][key]
            yield from self._let_go(one, side, key)

    def finish(self) -> Iterator[Any]:
        for side, by_key in self.state.held.items():
            for key, held in by_key.items():
                for one in held:
                    yield from self._let_go(one, side, key)
        self.state = Sides(ended=True)

    def _partners(self, one: Held, side: str, key: Any) -> list[Held]:
        if key is None or (len(self.keys[side]) > 1 and None in key):
            return []  # as in SQL, an unknown key equals no other
        held = self.state.held[side].get(key, [])
        if not held and self.state.held[side]:
            self._refuse_other_spelling(key, side)
        if not self.timed:
            return held
        return held[
            bisect_left(held, one.at - self.within, key=_at) : bisect_right(held, one.at + self.within, key=_at)
        ]

    def _refuse_other_spelling(self, key: Any, side: str) -> None:
        """An untyped column may be read as numbers in one file and as text in another, and would then match nothing."""
        parts = key if len(self.keys[side]) > 1 else (key,)
        for place, part in enumerate(parts):
            other = _other_spelling(part)
            twin = (*parts[:place], other, *parts[place + 1 :]) if len(parts) > 1 else other
            if other is not None and twin in self.state.held[side]:
                raise ValueError(
                    f"Its key has {part!r}, but the {side} input has {other!r}: text equals no number. Give both the "
                    "same type, such as by a brick with an annotated field after the broker."
                )

    def _hold(self, one: Held, side: str, key: Any) -> None:
        state = self.state
        state.taken, state.waiting = state.taken + 1, state.waiting + 1
        if state.waiting > self.settings.max_held:
            mend = 'Shorten "within"' if self.timed else 'Give the smaller input to "right" with "first": true'
            raise RunError(
                f'holds more than {self.settings.max_held:,} packets. {mend}, add replicas, or raise "max_held".'
            )
        insort(state.held[side].setdefault(key, []), one, key=_at)
        if self.timed:
            heapq.heappush(state.due, (one.at, state.taken, side, key))

    def _let_go(self, one: Held, side: str, key: Any) -> Iterator[Any]:
        if one.matched:
            return
        fields = self.state.fields
        if side == LEFT and self.settings.how != "inner":
            yield self._paired(one.packet, fields[RIGHT])
        elif self.settings.how == "outer":
            yield self._paired(fields[LEFT] | key_fields(self.keys[LEFT], key), one.packet)
        if self.is_connected(UNMATCHED_PORT) and not (side == RIGHT and self.wiring.reference):
            yield one.packet, UNMATCHED_PORT

    def _paired(self, left: Record, right: Record) -> Record:
        paired, taken, key = dict(left), self.state.fields[LEFT], self.keys[RIGHT]
        for name, value in right.items():
            if name not in key:
                while name in taken or name in paired:
                    name += "_right"
                paired[name] = value
        return paired
