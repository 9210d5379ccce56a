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
from typing import Literal, Protocol

from broker_runtime.api.plugin import Rejected
from broker_runtime.api.types import Type
from broker_runtime.data.blueprint import Blueprint, Connection, Node
from broker_runtime.data.codec.loads import Load
from broker_runtime.engine.tracing import tracer_for
from broker_runtime.engine.wire.arena import Arena
from broker_runtime.engine.wire.control import Unfinished
from broker_runtime.engine.wire.frames import Frame, Mark, links_of
from broker_runtime.engine.wire.lane import FRAME_BYTES, SHARED_FRAME_BYTES, Lane, OutgoingLink
from broker_runtime.engine.wire.port import FLUSH_NEXT, Port
from broker_runtime.engine.wire.route import Route
from broker_runtime.engine.wire.sharing import Lender
from broker_runtime.system.stopwatch import Stopwatch

HANDED_IN_BYTES = 64 << 20


Screened = tuple[list[tuple[str, Load]], Mark | None]  # what goes to which port, and any new watermark

#   flowing   packets pass
#   draining  they still do, and the owner is woken whenever a lane runs empty
#   pausing   a source waits at its next packet
#   paused    and whatever it still puts in a buffer stays there
#   shut      the run is over; what `teardown` emits goes nowhere, and never waits
Phase = Literal["flowing", "draining", "pausing", "paused", "shut"]


# What the lanes to bricks do about a checkpoint:
#   sending    they must run empty
#   loosened   they need not, and take more than usual, so that the producer gets out of its call
#   held       they send nothing, as the snapshot holds what waits in them
Lanes = Literal["sending", "loosened", "held"]


class Owner(Protocol):
    """Each is called with the outbox's lock held."""

    def screen(self, port: str, load: Load) -> Screened:
        """Sees every load once, before it is routed."""

    def holds_back(self) -> bool:
        """Whether the producer must wait, however empty the lanes are."""

    def reject(self, rejected: list[Rejected]) -> None: ...

    def wake(self) -> None: ...

    def overflowing(self) -> None:
        """The producer must wait although the lanes are loosened."""


class Outbox:
    def __init__(self, blueprint: Blueprint, node: Node, member: str, owner: Owner) -> None:
        self.ports = {output.source_port: Port(output.source_port) for output in blueprint.outputs(node.name)}
        self.generation = ""
        self.wiring = ""  # names the present links, which a change of replicas replaces within a generation
        self.packets_sent = 0
        self.blocked = False
        self.blocked_time = Stopwatch()
        self.arena = Arena()
        self.is_bulky = False  # the last packets were large, and its receivers share its memory
        self.stranded = 0  # packets that were still in the buffers when it was shut
        self.tracer = tracer_for(blueprint.name, node, member, self.collect)
        self._owner = owner
        self._phase: Phase = "flowing"
        self._lanes_are: Lanes = "sending"
        self._bricks = {each.name for each in blueprint.nodes if each.has_step}
        self.is_eager = not blueprint.inputs(node.name)  # a brick with inputs flushes after each of their frames
        self._is_limited = node.limit is not None
        self._timed = node.event_time is not None
        self._component, self._member = node.name, member
        self.relink(blueprint)
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._links: dict[str, OutgoingLink] = {}
        self._routes: list[Route] = []
        self._lanes: list[Lane] = []
        self._chained: list[Callable[[], None]] = []  # each has a port's receiver work on its buffer, if it can
        self._mark: Mark | None = None
        self._may_wait = True
        self._declared: Type | None = None
        self._sinks = {each.name for each in blueprint.nodes if each.kind == "sink"}

    def count_from(self, packets_sent: int) -> None:
        self.packets_sent = packets_sent

    def relink(self, blueprint: Blueprint) -> None:
        """For the next `open`."""
        self._link_names: dict[Connection, list[str]] = defaultdict(list)
        for link in links_of(blueprint, self._component):
            if link.sender == self._member and link.connection.source == self._component:
                self._link_names[link.connection].append(link.name)

    def open(self, generation: str, resent: list[tuple[str, Load]], move: int = 0) -> None:
        """Begin a generation with empty lanes, but for what is sent again from the last one."""
        with self._lock:
            for lane in self._lanes:
                lane.close()
            self.arena = self.arena.successor()
            routes = self._routes = [
                Route(way, names, self._lock, way.target in self._bricks) for way, names in self._link_names.items()
            ]
            for port in self.ports.values():
                port.routes = [route for route in routes if route.connection.source_port == port.name]
                port.is_split = self._timed or any(route.partitioner for route in port.routes)
            self._links = {name: link for route in routes for name, link in route.links.items()}
            self._lanes, self._chained = [lane for route in routes for lane in route.lanes], []
            self.generation, self.wiring = generation, f"{generation}/{move}" if move else generation
            self._put_declared()
            for name, load in resent:
                for route in self.ports[name].routes:
                    route.put(load)
            if self._mark:
                self._put_mark(self._mark)
            self.resume()

    def flush(self) -> None:
        """Hand the buffers to the links, and wait while a receiver is behind or a checkpoint is being taken."""
        if self._is_clear():
            return
        with self._lock:
            self.collect()
            while self._may_wait and (self._holds_producer() or self._full()):
                if self._lanes_are != "sending" and self._phase != "paused" and self._overflows():
                    self._owner.overflowing()
                if not self.blocked:
                    self.blocked = True
                    self.blocked_time.run()
                    self._changed.notify_all()
                self._changed.wait()
            if self.blocked:
                self.blocked = False
                self.blocked_time.stop()

    def pass_on(self) -> None:
        """As `flush`, for a producer that is between calls and holds no lock, and so may do its receivers' work."""
        for carry in self._chained:
            carry()
        self.flush()

    def chain(self, wiring: str, carry: Callable[[], None]) -> None:
        with self._lock:
            if self.wiring == wiring and not (self.tracer or self._timed or self._is_limited):
                self._chained = [*self._chained, carry]

    def take_past_lane(self, wiring: str, port: Port, lane: Lane) -> Load | None:
        """The buffer of a port that has no other lane. None where something else must go first."""
        with self._lock:
            is_open = self.wiring == wiring and self._phase == "flowing" and not (self._mark and self._mark.end)
            if not (is_open and port.buffer and lane.empty):
                return None
            [(_, load)], _ = self._owner.screen(port.name, self._take_buffer(port, by_producer=True))
            self.packets_sent += load.packets
            return load

    @contextmanager
    def turn(self) -> Iterator[None]:
        """What happens in here is all before a checkpoint, or all after it."""
        with self._lock:
            self.flush()
            yield

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """A turn for any number of packets: nothing in here waits for a receiver, so `flush` after it."""
        with self._lock:
            self._changed.wait_for(lambda: not self._holds_producer())
            before, self._may_wait = self._may_wait, False
            try:
                yield
            finally:
                self._may_wait = before

    def buffered(self) -> list[tuple[str, bytes]]:
        return [(port.name, packet) for port in self.ports.values() for packet in port.encoded()]

    def put(self, port: Port, load: Load) -> None:
        with self._lock:
            self.collect()
            self._dispatch(port, load)

    def mark(self, mark: Mark) -> None:
        with self._lock:
            self.collect()
            self._put_mark(mark)

    def declare(self, declared: Type | None) -> None:
        """Tell the sinks among the receivers the type of the packets that follow."""
        with self._lock:
            if declared and declared != self._declared:
                self.collect()
                self._declared = declared
                self._put_declared()

    def mark_idle(self) -> None:
        with self._lock:
            mark = self._mark or Mark()
            if not (self._holds_producer() or mark.idle or mark.end):
                self._put_mark(Mark(mark.watermark, mark.kind, idle=True))

    def collect(self) -> None:
        with self._lock:
            for port in () if self._phase == "paused" else self.ports.values():
                if port.buffer:
                    self._dispatch(port, self._take_buffer(port))

    def drain(self) -> None:
        with self._lock:
            self._enter("draining" if self._phase == "flowing" else self._phase)

    def pause(self, patience: float) -> None:
        """Stop a source at its next packet. One that sends none within `patience` is stopped where it is."""
        with self._lock:
            self._enter("paused" if self._phase == "paused" else "pausing")
            self._cut_budgets()
            self._changed.wait_for(lambda: self.blocked, patience)
            self.collect()
            self._enter("paused")

    def resume(self) -> None:
        with self._lock:
            self._enter("flowing")
            self.loosen(False)
            self.collect()
            self._changed.notify_all()

    def loosen(self, loosened: bool) -> None:
        with self._lock:
            self._lanes_are = "loosened" if loosened else "sending"
            self._changed.notify_all()
            for lane in self._lanes:
                lane.filled.notify_all()

    def unfinished(self) -> list[Unfinished]:
        with self._lock:
            return [each for route in self._routes for each in route.unfinished()]

    def shut(self) -> None:
        with self._lock:
            self.stranded = self.stranded if self._phase == "shut" else len(self.buffered())
            self._enter("shut")
            self._changed.notify_all()
        if self.tracer:
            self.tracer.close()

    def frames_sent(self, hand_in: bool = False) -> dict[str, int] | None:
        """By link; None while something still waits that must be sent. What is to be handed in stays from now on."""
        with self._lock:
            self._lanes_are = "held" if hand_in else self._lanes_are
            empty = all(lane.empty or (hand_in and lane.hands_in) for lane in self._lanes)
            return {name: link.sent for name, link in self._links.items()} if empty else None

    @property
    def is_idle(self) -> bool:
        return bool(self._mark and self._mark.idle)

    @property
    def backlog(self) -> int:
        return sum(lane.packets for lane in self._lanes)

    def claim(self, wiring: str, name: str, patience: float) -> OutgoingLink | None:
        """A link is served once, as what was sent on a broken stream is lost until the next generation."""
        with self._lock:
            self._changed.wait_for(lambda: self.wiring == wiring, patience)
            link = self._links.get(name)
            if self.wiring != wiring or link is None or link.lender:
                return None
            link.lender = Lender(self.arena)
            return link

    def keep_lane(self, link: OutgoingLink, keeps: bool) -> None:
        """For `link` alone, or no longer."""
        if keeps != (link.lane.kept_for is link):
            with self._lock:
                link.lane.keep_for(link if keeps else None)

    def next_frame(self, wiring: str, link: OutgoingLink, wait: bool = True) -> tuple[Frame, Load] | None:
        """None once the wiring is gone; or, if it may not `wait`, while there is nothing to send."""
        with self._lock:
            while self.wiring == wiring:
                if self.is_eager and not link.lane.packets:
                    self.collect()
                held = self._lanes_are == "held" and link.lane.hands_in
                if not held and (taken := link.lane.take(link)):
                    if not link.lane.is_full():
                        self._changed.notify_all()
                    if self._phase != "flowing" and link.lane.empty:
                        self._owner.wake()
                    return taken
                if not (self.is_eager and self._phase != "paused" and self._cut_budgets()):
                    if not wait:
                        break
                    link.lane.filled.wait()
            return None

    def _enter(self, phase: Phase) -> None:
        self._phase = "shut" if self._phase == "shut" else phase

    def _holds_producer(self) -> bool:
        return self._phase in ("pausing", "paused")

    def _take_buffer(self, port: Port, by_producer: bool = False) -> Load:
        load = port.take(by_producer)
        self.is_bulky = load.is_bulky and any(link.ack.shares for link in self._links.values())
        most = SHARED_FRAME_BYTES - 1 if self.is_bulky else FRAME_BYTES
        port.budget = FLUSH_NEXT if self._holds_producer() else min(most, load.size * port.demand // load.packets)
        return load

    def _cut_budgets(self) -> bool:
        """Returns whether a packet slipped in before the cut."""
        for port in self.ports.values():
            port.cut_budget()
        return any(port.buffer for port in self.ports.values())

    def _is_clear(self) -> bool:
        """Most flushes find nothing to do. It needs no lock, as only the producer adds packets."""
        for port in self.ports.values():
            if port.buffer:
                return False
        for lane in self._lanes:
            if lane.packets:
                return False
        return self._phase == "flowing" and not (self.blocked or self._owner.holds_back())

    def _full(self) -> bool:
        if self._phase == "shut":
            return False
        if self._lanes_are != "sending":
            return self._overflows() or any(route.is_full() for route in self._routes if not route.lanes[0].hands_in)
        return self._owner.holds_back() or any(map(Route.is_full, self._routes))

    def _overflows(self) -> bool:
        return any(lane.hands_in and lane.size > HANDED_IN_BYTES and len(lane.items) > 1 for lane in self._lanes)

    def _dispatch(self, port: Port, load: Load) -> None:
        if self._phase == "shut":
            return
        if self._mark and self._mark.end:
            if not self._is_limited:
                logging.warning("%d packets were emitted after the stream had ended, and go nowhere.", load.packets)
            return
        sorted_loads, mark = self._owner.screen(port.name, load)
        for name, share in sorted_loads:
            self.packets_sent += share.packets
            for part, traces in self.tracer.departing(share, self.is_eager) if self.tracer else ((share, ()),):
                for route in self.ports[name].routes:
                    if rejected := route.put(part, traces):
                        self._owner.reject(rejected)
        if mark:
            self._put_mark(mark)

    def _put_declared(self) -> None:
        for lane in (lane for route in self._routes if route.connection.target in self._sinks for lane in route.lanes):
            if self._declared:
                lane.put(self._declared)

    def _put_mark(self, mark: Mark) -> None:
        self._mark = mark
        for lane in self._lanes:
            lane.put(mark)
