"""What members report to the connector, and what it orders them to do."""

import hashlib
from collections.abc import Sequence
from typing import Protocol

import msgspec
from msgspec import Struct, field

from broker_runtime.api.plugin import Outage
from broker_runtime.data.blueprint import Blueprint, Node
from broker_runtime.engine.keyed.manifest import Manifest
from broker_runtime.engine.wire.frames import Mark
from broker_runtime.system.histogram import Histogram
from broker_runtime.system.secrets import Mask

SAMPLES_SWITCH = "COMPOSER_SAMPLES"
DATA = "(data)"

Origin = dict[str, str]  # a digest of each setting that names a broker's source, and of its DATA where that is known


class Counts(Struct):
    received: int = 0
    sent: int = 0
    cached: int = 0  # of those received, the ones that needed no call


class Hello(Struct, tag=True):
    member: str
    address: str
    layout: str
    host: str = ""  # tells a pod or a task from its replacement
    replicas: int = 0  # of its component, if it has begun to set up for so many
    cohort: int = 0  # of a new version: how many members take over together, where that is known


class Ready(Struct, tag=True):
    """`setup` is done."""

    fingerprint: str
    secrets: list[Mask] = []
    origin: Origin = {}
    nodes: list[Node] = []  # of a new version: its blueprint's


class PortView(Struct):
    sent: int  # since this process started
    backlog: dict[str, int]  # by receiver
    samples: list[str]  # the last packets, shortened


class Times(Struct, array_like=True):
    """Seconds since a process began to work. What is neither busy nor blocked has been spent waiting for packets."""

    total: float = 0.0
    busy: float = 0.0  # a call counts by its share of `in_flight`
    blocked: float = 0.0  # by receivers that are behind
    saving: float = 0.0  # of the busy ones, those for checkpoints
    cpu: float = 0.0
    packets: float = 0.0


class Beat(Struct, tag=True):
    """Sent whenever it differs from the last. Its times alone count as a difference once a second."""

    counts: Counts = field(default_factory=Counts)
    backlog: int = 0
    busy_for: int = 0  # seconds on one packet
    watermark: float | None = None
    can_checkpoint: bool = False
    changed: bool = False  # since its last checkpoint
    urgent: bool = False  # its replay buffer is filling, or callers wait for a checkpoint
    unsaved: int = 0  # packets that a live source has taken in, and that no checkpoint holds
    awaits_loop: bool = False  # only its back edges are still open
    finished: bool = False
    staged_at: str = ""
    outage: Outage | None = None
    ports: dict[str, PortView] = field(default_factory=dict)  # only under SAMPLES_SWITCH
    idle: bool = False  # it holds no watermark back
    done: float | None = None  # the share of its data that a finite source has sent, if it knows
    times: Times = field(default_factory=Times)
    began: float = 0.0  # tells one process's times from the next one's
    memory: int = 0  # bytes, at its most
    keeps_state: bool = False  # an endpoint knows that its requests reach some
    lag: int | None = None  # records that wait in its source, if it knows
    histograms: dict[str, Histogram] = {}
    refusals: dict[int, int] = {}  # an endpoint's, by HTTP status


class Quiet(Struct, tag=True):
    """The member has nothing to do. When both ends of every link agree, nothing is in flight anywhere."""

    checkpoint: int
    sent: dict[str, int]
    done: dict[str, int]


class Unfinished(Struct):
    """Packets for a brick that has not finished them, or whose outcome has not had its turn."""

    receiver: str  # a component
    replica: int | None  # None where any may take them
    port: str
    body: bytes
    count: int
    columnar: bool = False
    sender: str = ""  # the component at which they still waited
    is_outcome: bool = False


class Snapshot(Struct, tag=True):
    """The body is the member's saved state."""

    checkpoint: int
    counts: Counts = field(default_factory=Counts)
    saved: list[str] = field(default_factory=list)  # the names of a brick's state
    finished: bool = False
    declined: bool = False  # a source that cannot name its position just now
    unsaveable: str = ""
    remade: str = ""  # as unsaveable, unless no member has state
    left_out: int = 0  # packets that an inlet has sent since its position
    note: bytes = b""  # for all members, once the checkpoint is durable
    unfinished: list[Unfinished] = []
    keyed: Manifest | None = None
    mark: Mark = Mark()
    may_stay: bool = False  # in its process, however many replicas its component gets


class Block(Struct, tag=True):
    """The body is to be added to a part of the member's keyed state."""

    part: str


class Overflowing(Struct, tag=True):
    """One call gives more than can be handed in, so this checkpoint must wait until it has been worked off."""

    checkpoint: int


class Blamed(Struct, tag=True):
    """The member's last death was a packet's doing."""


class HoldBack(Struct, tag=True):
    """A brick has raised Retry. It is reported by one replica, and ordered to the others."""

    seconds: float


class Published(Struct, tag=True):
    checkpoint: int
    counts: Counts | None = None  # after a start, as the run may end before the member's first beat


class SetAside(Struct, tag=True):
    """The body is a JSON array of dead letters."""

    count: int
    cause: str


class Broken(Struct, tag=True):
    sender: str
    move: int = 0  # whose link it was


class Leaving(Struct, tag=True):
    """Its cluster is about to end it. It goes on working until it is dismissed."""


class Failed(Struct, tag=True):
    cause: str
    intact: bool = False  # the member can still take part in a last checkpoint


class StopAsked(Struct, tag=True):
    pass


class Farewell(Struct, tag=True):
    """The member was dismissed, and is about to exit with 0."""


class Peeked(Struct, tag=True):
    port: str
    packets: list[str]  # as JSON
    passed_over: int = 0


class Peek(Struct, tag=True):
    """Report what leaves this port, for a moment."""

    port: str


class Welcome(Struct, tag=True):
    replicas: dict[str, int] = {}  # by component
    spare: bool = False  # it is not needed, and waits for another welcome


class Start(Struct, tag=True):
    """The body is the member's saved state, if it has any."""

    run_id: str
    generation: int
    checkpoint: int
    publish: bool
    addresses: dict[str, str]
    letters: list[tuple[str, bytes]] = field(default_factory=list)  # input port and packet, to be replayed
    secrets: list[Mask] = []  # of the components before it
    anew: bool = False  # it starts over within the run, keeping only its counts and a sink's receipt
    notes: list[bytes] = []
    unfinished: list[Unfinished] = []
    deaths: int = 0  # of this member, in this run
    keyed: list[Manifest] = []  # its own; or those of all earlier replicas, if
    keys_moved: bool = False
    mark: Mark | None = None  # in place of its own, where they have
    inherited: list[bytes] = []  # the saved states of replicas that are gone
    replicas: dict[str, int] = {}  # by component
    move: int = 0  # counts the changes of replicas within a generation
    stays: bool = False  # it has stood still since its last snapshot, and only its links change
    exempt: list[str] = []  # the components that take part only in the checkpoints of a stop or a move
    nodes: list[Node] = []  # for an endpoint: those of the last version that has taken over


class Pause(Struct, tag=True):
    checkpoint: int
    stopping: bool
    hand_in: bool = False  # bricks hand their unfinished packets in, and do not work them off
    moving: bool = False  # replicas may change after it


class Repause(Struct, tag=True):
    """The pause goes on under a new number, and in the other manner."""

    checkpoint: int
    hand_in: bool


class TakeSnapshot(Struct, tag=True):
    checkpoint: int
    set_aside: list[str] = []  # the components that have set packets aside in this run


class Commit(Struct, tag=True):
    checkpoint: int
    publish: bool
    notes: list[bytes] = []
    stateful: list[str] = []  # the components whose bricks keep state
    hold: bool = False  # until the next Start


class Abandon(Struct, tag=True):
    hold: bool = False


class CloseLoop(Struct, tag=True):
    pass


class Restart(Struct, tag=True):
    anew: bool = False  # even if it has only set up, as that was for another number of replicas


class Dismiss(Struct, tag=True):
    spare: bool = False  # the run goes on without it
    successor: str = ""  # the address of the new version that takes its place
    cause: str = ""  # why it, a new version, does not


Report = (
    Hello
    | Ready
    | Beat
    | Quiet
    | Snapshot
    | Published
    | SetAside
    | Broken
    | Leaving
    | Failed
    | StopAsked
    | Farewell
    | Overflowing
    | Blamed
    | Block
    | Peeked
    | HoldBack
)
Order = (
    Welcome
    | Start
    | Pause
    | TakeSnapshot
    | Commit
    | Abandon
    | CloseLoop
    | Restart
    | Dismiss
    | Peek
    | Repause
    | HoldBack
)


class Reporter(Protocol):
    def report(self, report: Report, body: Sequence[bytes] = ()) -> None: ...

    def catch_up(self) -> None:
        """Wait for the connector, so that reports do not pile up in memory."""


REPORTS = msgspec.msgpack.Decoder(Report)
ORDERS = msgspec.msgpack.Decoder(Order)


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]


def layout_of(blueprint: Blueprint) -> str:
    """What all members must agree on for their links to fit."""
    return digest([blueprint.name, blueprint.connections, [node.members for node in blueprint.nodes]])
