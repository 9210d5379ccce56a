"""A member's way out: its ports, backpressure, and the pause for a checkpoint.

The producer appends to a port's buffer without a lock, and calls `flush` once the buffer has outgrown its budget.
A link that finds nothing to send takes the buffer itself, or else cuts the budget so that the next packet is flushed.
So a frame leaves as soon as its link is free, and grows only while the link is busy.
"""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from broker_runtime.api.plugin import Rejected
from broker_runtime.data.blueprint import Blueprint, Connection
from broker_runtime.engine.wire.frames import Frame, Mark, links_of
from broker_runtime.engine.wire.journal import Journal
from broker_runtime.engine.wire.lane import FRAME_BYTES, Lane, Link, Load
from broker_runtime.engine.wire.route import Route

FLUSH_NEXT = -1


class Screen(Protocol):
    def __call__(self, port: str, load: Load) -> tuple[list[tuple[str, Load]], Mark | None]:
        """Sorts a source's packets by event time: what goes to which port, and the new watermark."""


class Port:
    __slots__ = ("budget", "buffer", "last", "name", "routes", "size")

    def __init__(self, name: str) -> None:
        self.name = name
        self.buffer: list[bytes] = []
        self.size = 0
        self.budget = FLUSH_NEXT
        self.routes: list[Route] = []
        self.last = b""

    @property
    def portion(self) -> int:
        return min((route.portion for route in self.routes), default=1 << 16)


class Outbox:
    def __init__(self, blueprint: Blueprint, component: str, member: str, reject: Callable[[list[Rejected]], None]):
        self.ports = {
            connection.source_port: Port(connection.source_port) for connection in blueprint.outputs(component)
        }
        self.generation = ""
        self.packets_sent = 0
        self.journal: Journal | None = None
        self.screen: Screen | None = None
        self.tap: Callable[[str, Load], None] | None = None
        self.on_empty: Callable[[], None] | None = None
        self.blocked = False
        self._eager = not blueprint.inputs(component)  # a brick with inputs flushes after each of their frames
        self._reject = reject
        self._link_names: dict[Connection, list[str]] = defaultdict(list)
        for link in links_of(blueprint, component):
            if link.sender == member and link.connection.source == component:
                self._link_names[link.connection].append(link.name)
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._links: dict[str, Link] = {}
        self._lanes: list[Lane] = []
        self._mark: Mark | None = None
        self._pausing = self._held = False

    def open(self, generation: str) -> None:
        """Begin a generation with empty lanes, and with all that the journal holds."""
        with self._lock:
            for lane in self._lanes:
                lane.filled.notify_all()
            routes = [Route(connection, names, self._lock) for connection, names in self._link_names.items()]
            for port in self.ports.values():
                port.routes = [route for route in routes if route.connection.source_port == port.name]
            self._links = {name: link for route in routes for name, link in route.links.items()}
            self._lanes = [lane for route in routes for lane in route.lanes]
            self.generation = generation
            for name, load in self.journal.entries if self.journal else ():
                for route in self.ports[name].routes:
                    route.put(load)
            if self._mark:
                self._put_mark(self._mark)
            self.resume()

    def flush(self) -> None:
        """Hand the buffers to the links, and wait while a receiver is behind or a checkpoint is being taken."""
        with self._lock:
            self.collect()
            while self._pausing or self._full():
                if not self.blocked:
                    self.blocked = True
                    self._changed.notify_all()
                self._changed.wait()
            self.blocked = False

    @contextmanager
    def turn(self) -> Iterator[None]:
        """What happens in here is all before a checkpoint, or all after it."""
        with self._lock:
            self.flush()
            yield

    def put(self, port: Port, load: Load) -> None:
        with self._lock:
            self.collect()
            self._dispatch(port, load)

    def mark(self, mark: Mark) -> None:
        with self._lock:
            self.collect()
            self._put_mark(mark)

    def mark_idle(self) -> None:
        with self._lock:
            mark = self._mark or Mark()
            if not (self._pausing or mark.idle or mark.end):
                self._put_mark(Mark(mark.watermark, mark.kind, idle=True))

    def collect(self) -> None:
        with self._lock:
            for port in () if self._held else self.ports.values():
                if count := len(port.buffer):
                    rows = port.buffer[:count]
                    del port.buffer[:count]
                    one_by_one = self.screen or any(route.partitioner for route in port.routes)
                    load = Load.of_rows(rows) if one_by_one else Load.joining(rows)
                    port.size, port.last = 0, rows[-1]
                    appetite = min((route.appetite for route in port.routes), default=1)
                    port.budget = FLUSH_NEXT if self._pausing else min(FRAME_BYTES, load.size * appetite // count)
                    self._dispatch(port, load)

    def pause(self, patience: float) -> None:
        """Stop a source at its next packet. One that sends none within `patience` is stopped where it is."""
        with self._lock:
            self._pausing = True
            self._cut_budgets()
            self._changed.wait_for(lambda: self.blocked, patience)
            self.collect()
            self._held = True

    def resume(self) -> None:
        with self._lock:
            self._pausing = self._held = False
            self.collect()
            self._changed.notify_all()

    def shut(self) -> None:
        """The run is over. What `teardown` still emits goes nowhere, and must not wait."""
        with self._lock:
            self.journal = self.screen = self._mark = None
            for port in self.ports.values():
                port.routes = []
            self.resume()

    def frames_sent(self) -> dict[str, int] | None:
        """By link; None while something still waits."""
        with self._lock:
            empty = all(lane.empty for lane in self._lanes)
            return {name: link.sent for name, link in self._links.items()} if empty else None

    @property
    def backlog(self) -> int:
        return sum(lane.packets for lane in self._lanes)

    def claim(self, generation: str, name: str, patience: float) -> Link | None:
        """A link is served once, as what was sent on a broken stream is lost until the next generation."""
        with self._lock:
            self._changed.wait_for(lambda: self.generation == generation, patience)
            link = self._links.get(name)
            if self.generation != generation or link is None or link.taken:
                return None
            link.taken = True
            return link

    def next_frame(self, generation: str, link: Link) -> tuple[Frame, Load] | None:
        """Waits for something to send; None once the generation is over."""
        with self._lock:
            while self.generation == generation:
                if self._eager and not link.lane.packets:
                    self.collect()
                if taken := link.lane.take(link):
                    if not link.lane.full:
                        self._changed.notify_all()
                    if self.on_empty and link.lane.empty:
                        self.on_empty()
                    return taken
                if not (self._eager and not self._held and self._cut_budgets()):
                    link.lane.filled.wait()
            return None

    def _cut_budgets(self) -> bool:
        """Returns whether a packet slipped in before the cut."""
        for port in self.ports.values():
            port.budget = FLUSH_NEXT
        return any(port.buffer for port in self.ports.values())

    def _full(self) -> bool:
        if self.journal and self.journal.full:
            return True
        return any(route.full for port in self.ports.values() for route in port.routes)

    def _dispatch(self, port: Port, load: Load) -> None:
        if self._mark and self._mark.end:
            logging.warning("%d packets were emitted after the stream had ended, and go nowhere.", load.packets)
            return
        sorted_loads, mark = self.screen(port.name, load) if self.screen else ([(port.name, load)], None)
        for name, share in sorted_loads:
            self.packets_sent += share.packets
            if self.tap:
                self.tap(name, share)
            if self.journal:
                self.journal.record(name, share)
            for route in self.ports[name].routes:
                if rejected := route.put(share):
                    self._reject(rejected)
        if mark:
            self._put_mark(mark)

    def _put_mark(self, mark: Mark) -> None:
        self._mark = mark
        for lane in self._lanes:
            lane.put(mark)
