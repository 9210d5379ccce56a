"""A join by key: against reference data, within a span of event time, or of two finite inputs."""

import math
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from broker_runtime.builtin.bricks.base import UNMATCHED_PORT
from broker_runtime.builtin.bricks.fields import key_fields, key_reader, read_time, record
from broker_runtime.builtin.bricks.keeping import KeepingBrick
from broker_runtime.builtin.bricks.options import MICROS, JoinOptions, micros, names
from broker_runtime.builtin.bricks.queues import Queue
from broker_runtime.data.times import LATE_PORT, seconds_of
from broker_runtime.errors import RunError

LEFT, RIGHT = "left", "right"
AT, PACKET, MATCHED = range(3)  # of a held packet, whose time is in microseconds, and zero without `within`
Record = dict[str, Any]
Held = list[Any]
_at = itemgetter(AT)


def _other_spelling(part: Any) -> str | int | None:
    if type(part) is str and part.isdecimal() and len(part) < 20:
        return int(part)
    return str(part) if type(part) is int else None


def _matched(one: Held) -> Held:
    one[MATCHED] = True
    return one


class Join(KeepingBrick[JoinOptions]):
    """Packets wait in the queue (key, side, span), where a span of time is twice as long as `within`."""

    SETTINGS = JoinOptions
    PORTS = [UNMATCHED_PORT, LATE_PORT]

    def prepare(self) -> None:
        super().prepare()
        settings = self.settings
        self.keys = {LEFT: names(settings.key), RIGHT: names(settings.right_key or settings.key)}
        self.key_of = {side: key_reader(key) for side, key in self.keys.items()}
        self.timed = settings.within is not None
        self.within = micros(settings.within or 0)
        self.watermark_lag = self.within / MICROS  # a result may be as old as the older of its two packets
        self.span = max(1, 2 * self.within)
        self.fields: dict[str, Record] = {LEFT: {}, RIGHT: {}}  # all that were seen, as None
        reports = self.is_connected(UNMATCHED_PORT)
        self.wants_unmatched = {
            LEFT: settings.how != "inner" or reports,
            RIGHT: settings.how == "outer" or (reports and not self.wiring.reference),
        }
        self.key_kinds: dict[str, set[bool]] = {LEFT: set(), RIGHT: set()}  # whether parts of held keys were text

    def process(self, packet: Any, port: str) -> Iterator[Any]:
        key = self.key_of[port](record(packet))
        seconds, kind = read_time(packet, self.wiring.times[port]) if self.timed else (0, None)
        one = [at := micros(seconds), packet, False]
        if kind == "number":
            self.refuse_other_unit(at)
        if self.timed and at < self.reached and at < self.reached_by(key):
            return self.divert(packet, LATE_PORT, "It is late, and its partners may be gone.")
        if not packet.keys() <= self.fields[port].keys():
            self.fields[port] |= dict.fromkeys(packet)
        for partner in self._partners(at, RIGHT if port == LEFT else LEFT, key):
            one[MATCHED] = True
            yield self._paired(packet, partner[PACKET]) if port == LEFT else self._paired(partner[PACKET], packet)
        if port == LEFT and self.wiring.reference:
            yield from self._let_go(one, port, key)
        else:
            self._hold(one, port, key)

    def on_watermark(self, time: Any) -> Iterator[Any]:
        if self.timed and time != math.inf:
            self.reach(watermark := micros(seconds_of(time)[0]))
            yield from self._let_go_until(watermark - self.within - 1)

    def finish(self) -> Iterator[Any]:
        if any(self.wants_unmatched.values()):
            yield from self._let_go_until(math.inf)

    def own_note(self) -> Any:
        return self.fields, self.key_kinds

    def take_note(self, note: Any) -> None:
        for side in (LEFT, RIGHT):
            self.fields[side] |= note[0][side]
            self.key_kinds[side] |= note[1][side]

    def take_released(self, state: Any) -> None:
        self.fields = state.fields
        for side, by_key in state.held.items():
            for key, held in by_key.items():
                for one in held:
                    self._hold([one.at, one.packet, one.matched], side, key)

    def _partners(self, at: int, side: str, key: Any) -> Iterator[Held]:
        if key is None or (len(self.keys[side]) > 1 and None in key):
            return  # as in SQL, an unknown key equals no other
        if not (queues := self._queues(at, side, key)):
            self._refuse_other_spelling(at, side, key)
        for queue in queues:
            near = (_matched(it) for it in queue if abs(it[AT] - at) <= self.within)
            yield from sorted(near, key=_at) if self.timed else near

    def _queues(self, at: int, side: str, key: Any) -> list[Queue]:
        held, first, last = self.held, (at - self.within) // self.span, (at + self.within) // self.span
        return [Queue(held, name) for span in range(first, last + 1) if (name := (key, side, span)) in held]

    def _refuse_other_spelling(self, at: int, side: str, key: Any) -> None:
        """An untyped column may be read as numbers in one file and as text in another, and would then match nothing."""
        parts = key if len(self.keys[side]) > 1 else (key,)
        for place, part in enumerate(parts):
            if (other := _other_spelling(part)) is None or (type(other) is str) not in self.key_kinds[side]:
                continue
            twin = (*parts[:place], other, *parts[place + 1 :]) if len(parts) > 1 else other
            if self.held.entries.owns((twin,)) and any(self._queues(at, side, twin)):
                raise ValueError(
                    f"Its key has {part!r}, but the {side} input has {other!r}: text equals no number. Give both the "
                    "same type, such as by a brick with an annotated field after the broker."
                )

    def _hold(self, one: Held, side: str, key: Any) -> None:
        most, timers = self.settings.max_held, self.held.timers
        if most and len(timers) >= most:
            mend = 'Shorten "within"' if self.timed else 'Give the smaller input to "right" with "first": true'
            raise RunError(f'holds more than {most:,} packets. {mend}, add replicas, or raise "max_held".')
        for part in key if len(self.keys[side]) > 1 else (key,):
            self.key_kinds[side].add(type(part) is str)
        index = Queue(self.held, name := (key, side, one[AT] // self.span)).append(one)
        if self.timed or most or self.wants_unmatched[side]:
            timers.add(one[AT] if self.timed else side == RIGHT, (*name, index))

    def _let_go_until(self, until: float) -> Iterator[Any]:
        """A packet that has been let go is too old to match, and stays until the others of its span have gone."""
        for _, (key, side, span, index) in self.held.timers.take(until):
            queue = Queue(self.held, (key, side, span))
            if self.wants_unmatched[side]:
                yield from self._let_go(queue[index], side, key)
            if (gone := (queue.note or 0) + 1) == len(queue):
                queue.clear()
            else:
                queue.note = gone

    def _let_go(self, one: Held, side: str, key: Any) -> Iterator[Any]:
        _, packet, is_matched = one
        if is_matched:
            return
        if side == LEFT and self.settings.how != "inner":
            yield self._paired(packet, self.fields[RIGHT])
        elif self.settings.how == "outer":
            yield self._paired(self.fields[LEFT] | key_fields(self.keys[LEFT], key), packet)
        if self.is_connected(UNMATCHED_PORT) and not (side == RIGHT and self.wiring.reference):
            yield packet, UNMATCHED_PORT

    def _paired(self, left: Record, right: Record) -> Record:
        paired, taken, key = dict(left), self.fields[LEFT], self.keys[RIGHT]
        for name, value in right.items():
            if name not in key:
                while name in taken or name in paired:
                    name += "_right"
                paired[name] = value
        return paired
