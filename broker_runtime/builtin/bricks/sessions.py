"""Session windows. A packet that comes out of order may bridge two sessions."""

from bisect import bisect_right
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from broker_runtime.builtin.bricks.fields import key_fields
from broker_runtime.builtin.bricks.options import SessionOptions, micros
from broker_runtime.builtin.bricks.windows import DAY, Window

# A session is a list, which pickles fastest. It ends a gap after its last packet, and is known by the time of the
# packet that has opened it.
START, END, CELL, OPENED = range(4)
_end = itemgetter(END)


class SessionWindow(Window[SessionOptions]):
    """A key's sessions are under (key,), in order of time. Each has a timer, at an end that it once had."""

    SETTINGS = SessionOptions

    def prepare(self) -> None:
        super().prepare()
        self.gap = micros(self.settings.gap)

    def process(self, packet: Any) -> None:
        at, key = self.time_in(packet), self.key_of(packet)
        if at < self.reached and at < self.reached_by(key):
            return self.too_late(packet)
        sessions, end = self.held.get((key,), []), at + self.gap
        place = bisect_right(sessions, at, key=_end)
        if place == len(sessions) or end <= sessions[place][START]:
            sessions.insert(place, [at, end, self.summary.add(None, packet, at), at])
            self.held[key,] = sessions
            self.held.timers.add(end, (key, at))
            return None
        session = sessions[place]
        self.summary.add(session[CELL], packet, at)
        session[START], session[END] = min(session[START], at), max(session[END], end)
        if place + 1 < len(sessions) and sessions[place + 1][START] < session[END]:
            _, session[END], cell, opened = sessions.pop(place + 1)
            self.summary.merge(session[CELL], self.made_whole(key, opened, cell))
        if self.summary.keeps_values:
            self.keep_small(key, session[OPENED], session[CELL])

    def close(self, watermark: float) -> Iterator[dict[str, Any]]:
        self.reach(watermark)
        held = self.held
        for (due, number), (key, opened) in held.timers.take(watermark):
            sessions = held.get((key,), ())
            if (session := next((it for it in sessions if it[OPENED] == opened), None)) is None:
                continue  # it has been merged into the one before it
            start, end, cell, _ = session
            if end > due:
                held.timers.add(end, (key, opened), number)
                continue
            del sessions[0]
            if not sessions:
                del held[key,]
            bounds = self.bounds(start + self.nudge, end + self.nudge, whole_days=not self.gap % DAY)
            yield {**key_fields(self.key, key), **bounds, **self.summary.results(self.made_whole(key, opened, cell))}

    def take_released(self, state: Any) -> None:
        self.kind = state.kind
        for key, sessions in state.by_key.items():
            self.held[key,] = [[it.start, it.end, it.cell, it.start] for it in sessions]
            for session in sessions:
                self.held.timers.add(session.end, (key, session.start))
