"""Timings of an operator's code, as Chrome trace events."""

import functools
import json
import time
from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from broker_runtime.foreign.erdos.message import Message
from broker_runtime.foreign.erdos.timestamp import Timestamp

KEPT_EVENTS = 100_000
KEPT_DURATIONS = 1000


class Trace:
    def __init__(self, file_name: str | None) -> None:
        self._file_name = file_name
        self._events: deque[dict[str, Any]] = deque(maxlen=KEPT_EVENTS)
        self._durations: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=KEPT_DURATIONS))

    def add(self, event: dict[str, Any]) -> None:
        self._events.append(event)
        self._durations[event["name"]].append(event["dur"])
        if self._file_name:
            with Path(self._file_name).open("a") as file:
                file.write(json.dumps(event) + ",\n")

    def percentile(self, name: str, percent: float) -> float | None:
        if not (durations := sorted(self._durations.get(name, ()))):
            return None
        index, share = divmod((len(durations) - 1) * percent / 100, 1)
        below, above = durations[int(index)], durations[min(int(index) + 1, len(durations) - 1)]
        return below + (above - below) * share

    def save(self, file_name: str) -> None:
        Path(file_name).write_text(json.dumps(list(self._events)))


class Profile:
    """Times a `with` block."""

    def __init__(self, event_name: str, operator: Any, event_data: dict[str, str] | None = None) -> None:
        self.event_name, self.operator, self.event_data = event_name, operator, event_data or {}

    def __enter__(self) -> Self:
        self.start_time = time.time()
        return self

    def __exit__(self, *_: object) -> None:
        times = {"ts": int(self.start_time * 1e6), "dur": int((time.time() - self.start_time) * 1e6)}
        place = {"pid": self.operator.config.name, "tid": 1}
        self.operator.add_trace_event({"name": self.event_name, **place, **times, "ph": "X", "args": self.event_data})


profile = Profile


def profile_method(event_name: str | None = None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def timed(operator: Any, *arguments: Any, **keywords: Any) -> Any:
            first = arguments[0] if arguments else None
            stamp = first.timestamp if isinstance(first, Message) else first if isinstance(first, Timestamp) else None
            with Profile(
                event_name or f"{operator.config.name}.{method.__name__}", operator, {"timestamp": str(stamp)}
            ):
                return method(operator, *arguments, **keywords)

        return timed

    return decorate
