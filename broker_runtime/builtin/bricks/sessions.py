"""Session windows. A packet that comes out of order may bridge two sessions."""

import heapq
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from broker_runtime.builtin.bricks.fields import key_fields
from broker_runtime.builtin.bricks.options import SessionOptions, micros
from broker_runtime.builtin.bricks.summary import Cell
from broker_runtime.builtin.bricks.windows import DAY, Window, WindowState

_end = attrgetter("end")


@dataclass(slots=True)
class Session:
    start: int
    end: int  # a gap after its last packet
    cell: Cell
    merged: bool = False  # into the session before it


@dataclass(kw_only=True)
class Sessions(WindowState):
    by_key: dict[Any, list[Session]] = field(default_factory=dict)  # each in order of time
    due: list[tuple[int, int, Any, Session]] = field(default_factory=list)  # a heap, by the end that each had then
    entries: int = 0  # keeps the heap from comparing keys


class SessionWindow(Window[SessionOptions]):
    SETTINGS = SessionOptions
    state: Sessions

    def prepare(self) -> None:
        super().prepare()
        self.gap = micros(self.settings.gap)
        self.state = Sessions()

    def process(self, packet: Any) -> None:
        at, key = self.time_in(packet), self.key_of(packet)
        if at < self.state.reached:
            return self.too_late(packet)
        sessions, end = self.state.by_key.get(key, []), at + self.gap
        place = bisect_right(sessions, at, key=_end)
        if place == len(sessions) or end <= sessions[place].start:
            sessions.insert(place, Session(at, end, self.summary.add(None, packet, at)))
            self.state.by_key[key] = sessions
            self.state.entries += 1
            heapq.heappush(self.state.due, (end, self.state.entries, key, sessions[place]))
            return None
        session = sessions[place]
        self.summary.add(session.cell, packet, at)
        session.start, session.end = min(session.start, at), max(session.end, end)
        if place + 1 < len(sessions) and sessions[place + 1].start < session.end:
            following = sessions.pop(place + 1)
            self.summary.merge(session.cell, following.cell)
            session.end, following.merged = following.end, True

    def close(self, watermark: float) -> Iterator[dict[str, Any]]:
        state = self.state
        state.reached = max(state.reached, watermark)
        while state.due and state.due[0][0] <= watermark:
            due, entry, key, session = heapq.heappop(state.due)
            if session.merged:
                continue
            if session.end > due:
                heapq.heappush(state.due, (session.end, entry, key, session))
                continue
            sessions = state.by_key[key]
            del sessions[0]
            if not sessions:
                del state.by_key[key]
            bounds = self.bounds(session.start + self.nudge, session.end + self.nudge, whole_days=not self.gap % DAY)
            yield {**key_fields(self.key, key), **bounds, **self.summary.results(session.cell)}
