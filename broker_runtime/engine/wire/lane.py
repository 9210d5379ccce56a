"""A queue of packets on their way out, and the links that take frames from it.

Replicas that share a connection's packets share one lane, so the next frame goes to whichever is free.
Every method here is called with the outbox's lock held.
"""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable
from operator import attrgetter

from broker_runtime.api.types import Type
from broker_runtime.data.codec.large import LARGE
from broker_runtime.data.codec.loads import NO_REQUEST, Load, Tag
from broker_runtime.data.codec.referred import Referred
from broker_runtime.data.codec.values import encode
from broker_runtime.engine.wire.arena import arena_bytes
from broker_runtime.engine.wire.frames import Ack, Frame, Mark
from broker_runtime.engine.wire.sharing import Lender

FRAME_BYTES = 512 << 10
# Of large packets, which are not copied into it. A link has up to four such frames under way.
SHARED_FRAME_BYTES = max(FRAME_BYTES, min(16 << 20, arena_bytes() // 8))
LANE_BYTES = 2 << 20
LEEWAY = 1.25  # a load that is a little too big is not worth splitting

_limit_of, _mark_of, _declared_of = map(attrgetter, ("ack.limit", "mark", "declared"))


class Signal(threading.Condition):
    """It also reaches the receivers in this process, which wait for more than one lane."""

    def __init__(self, lock: threading.RLock) -> None:
        super().__init__(lock)
        self.bells: list[Callable[[], None]] = []

    def notify_all(self) -> None:
        self.notify(sys.maxsize)
        self.notify_near()

    def notify_near(self) -> None:
        for ring in self.bells:
            ring()


class Traced(tuple[bytes, ...]):
    """The spans that have sent the next load in a lane, which gets a frame to itself."""


class OutgoingLink:
    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self.ack = Ack()
        self.sent = 0
        self.packets = 0
        self.mark: Mark | None = None  # due with the next frame
        self.declared: Type | None = None  # likewise
        self.lender: Lender | None = None  # once it is taken

    @property
    def shut(self) -> bool:
        """Until its receiver asks for more."""
        ack = self.ack
        return self.sent - ack.frames >= ack.window or (ack.credit is not None and self.packets >= ack.credit)


class Lane:
    def __init__(self, lock: threading.RLock, hands_in: bool = False) -> None:
        self.hands_in = hands_in  # a checkpoint may hold what waits here
        self.filled = Signal(lock)
        self.links: list[OutgoingLink] = []
        self.kept_for: OutgoingLink | None = None  # a link within this process; the others then get marks alone
        self.items: deque[Load | Mark | Type | Traced] = deque()
        self.packets = 0
        self.size = 0

    def add_link(self) -> OutgoingLink:
        self.links.append(OutgoingLink(self))
        return self.links[-1]

    def demand(self) -> int:
        return sum(map(_limit_of, self.links))

    def is_full(self) -> bool:
        return self.packets > self.demand() or (self.size > LANE_BYTES and self.size >= self.frame_bytes)

    @property
    def frame_bytes(self) -> int:
        is_shared = self.packets * LARGE <= self.size and all(link.ack.shares for link in self.links)
        return SHARED_FRAME_BYTES if is_shared else FRAME_BYTES

    @property
    def empty(self) -> bool:
        return not (self.items or any(map(_mark_of, self.links)) or any(map(_declared_of, self.links)))

    def put(self, item: Load | Mark | Type | Traced) -> None:
        if isinstance(item, Load):
            self.packets += item.packets
            self.size += item.size
        elif self.items and type(self.items[-1]) is type(item):
            self.items.pop()
        self.items.append(item)
        self.filled.notify_near() if self.kept_for else self.filled.notify_all()

    def keep_for(self, link: OutgoingLink | None) -> None:
        self.kept_for = link
        self.filled.notify_all()

    def close(self) -> None:
        """Its generation is over. It lets go of shared memory now, as the collector may never come to it."""
        self.items.clear()
        for link in self.links:
            link.lender = None
        self.filled.notify_all()

    def take(self, link: OutgoingLink) -> tuple[Frame, Load] | None:
        """The next frame for `link`: all that waits, up to what its receiver asked for."""
        parts: list[bytes] = []
        tags: list[Tag] = []
        packets = size = 0
        columnar, limit, most_bytes = False, link.ack.limit, self.frame_bytes
        traces: tuple[bytes, ...] = ()
        while self.items and not (traces and packets) and self.kept_for in (None, link):
            if not isinstance(item := self.items[0], Load):
                if packets and not isinstance(item, Mark):
                    break
                if isinstance(item, Traced):
                    traces = tuple(item)
                    self.items.popleft()
                else:
                    self._pass_to_all(item)
            elif packets and (columnar or item.columnar or packets + item.packets > limit or size >= most_bytes):
                break
            else:
                load = self._take_load(item, limit)
                if packets or not isinstance(load.parts, Referred):
                    parts += load.parts
                else:
                    parts = load.parts
                if tags or load.tags:
                    tags += [NO_REQUEST] * (packets - len(tags))
                    tags += load.tags or [NO_REQUEST] * load.packets
                packets, size, columnar = packets + load.packets, size + load.size, load.columnar
        if not packets and not link.mark and not link.declared:
            return None
        frame = Frame(packets, columnar, link.mark, encode(tags) if tags else b"", link.declared, traces=traces)
        link.mark = link.declared = None
        link.sent, link.packets = link.sent + 1, link.packets + packets
        return frame, Load(parts, packets, size, columnar)

    def _take_load(self, load: Load, most: int) -> Load:
        if load.columnar or load.packets <= most * LEEWAY:
            self.items.popleft()
        else:
            rows, size, tags = load.rows(), load.size, load.tags
            load = Load.of_rows(rows[:most], tags[:most])
            self.items[0] = Load(rows[most:], len(rows) - most, size - load.size, False, tags[most:])
        self.packets -= load.packets
        self.size -= load.size
        return load

    def _pass_to_all(self, item: Mark | Type) -> None:
        self.items.popleft()
        for link in self.links:
            if isinstance(item, Mark):
                link.mark = item
            else:
                link.declared = item
        if len(self.links) > 1:
            self.filled.notify_all()
