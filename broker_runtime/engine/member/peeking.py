"""Shows what leaves a member's ports for as long as the connector keeps asking, and costs nothing otherwise."""

from collections import deque
from collections.abc import Callable, Iterator

from broker_runtime.data.codec.loads import Load
from broker_runtime.engine.member.tap import first_of, shown
from broker_runtime.engine.wire.control import Peeked

LASTS = 2.0  # seconds after the last reminder
MOST = 25  # packets of a port between two beats


class Peeking:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._until: dict[str, float] = {}
        self._passed: deque[tuple[str, Load | int]] = deque()  # a load, or the number of packets passed over
        self._room: dict[str, int] = {}

    def remind(self, port: str) -> None:
        self._until[port] = self._now() + LASTS

    def note(self, port: str, load: Load) -> None:
        if port in self._until and self._now() < self._until[port]:
            room = self._room.get(port, MOST)
            self._room[port] = room - load.packets
            self._passed.append((port, load if room > 0 else load.packets))

    def reports(self) -> Iterator[Peeked]:
        """Packets are decoded here, and not as they pass."""
        found: dict[str, Peeked] = {}
        for port, load in [self._passed.popleft() for _ in range(len(self._passed))]:
            peeked = found.setdefault(port, Peeked(port, []))
            if isinstance(load, int):
                peeked.passed_over += load
                continue
            first = first_of(load, MOST - len(peeked.packets)).plain() if len(peeked.packets) < MOST else []
            peeked.packets += map(shown, first)
            peeked.passed_over += load.packets - len(first)
        self._room = {}
        return iter(found.values())
