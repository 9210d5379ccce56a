"""What the connector stores, and what it tells `compose status`."""

from collections import Counter
from typing import Any, Literal

from msgspec import Struct, field

from broker_runtime.engine.keyed.manifest import Manifest, TableSize
from broker_runtime.engine.wire.control import Beat, Origin, Unfinished
from broker_runtime.engine.wire.frames import Mark

Outcome = Literal["finished", "stopped", "failed", "refused"]

STOPPED_UNFINISHED = 130


class Verdict(Struct):
    outcome: Outcome
    message: str = ""
    at: float = 0.0
    delivered: bool = False  # every member has heard it


class Run(Struct):
    """Stored before each generation is announced."""

    run_id: str = ""
    generation: int = 0
    launch: str = ""
    fingerprint: str = ""
    endless: bool = False
    crashes: dict[str, int] = field(default_factory=dict)  # by member, since the last checkpoint
    restarts: dict[str, int] = field(default_factory=dict)
    published: int = 0  # the last checkpoint that is known to be published in full
    resumable: bool = True
    forgot: tuple[str, ...] = ()  # the components whose state that launch has dropped
    verdict: Verdict | None = None
    incremental: list[str] = []  # the members whose position the next run takes over
    carried: dict[str, bytes] = {}  # their states at the end of the last finished run
    origins: dict[str, Origin] = {}  # of those positions
    replicas: dict[str, tuple[int, int]] = {}  # by component: as written, and as they are, where those differ


class Checkpoint(Struct):
    run_id: str = ""
    number: int = 0
    publish: bool = False
    final: bool = False
    states: dict[str, bytes] = field(default_factory=dict)  # by member
    saved: dict[str, list[str]] = field(default_factory=dict)  # the names in each brick's state, by member
    sharing: dict[str, str] = field(default_factory=dict)  # how each component's packets are shared among replicas
    set_aside: dict[str, int] = field(default_factory=dict)  # by component
    letters: dict[str, Any] = field(default_factory=dict)  # receipts for the dead letters, by component
    notes: list[bytes] = []  # from members, for all members
    origins: dict[str, Origin] = {}  # of the positions, by component
    unfinished: list[Unfinished] = []
    keyed: dict[str, Manifest] = {}  # by member
    marks: dict[str, Mark] = {}


class Load(Struct):
    """Of a member, or the mean of a component's. The first four are shares of the time."""

    busy: float = 0.0
    waiting: float = 0.0
    blocked: float = 0.0
    saving: float = 0.0  # within `busy`
    seconds_each: float | None = None  # for a packet
    rate: float = 0.0  # packets a second, over all replicas
    cores: float = 0.0  # likewise
    memory: int = 0  # of the largest replica


class MemberStatus(Struct):
    component: str
    present: bool
    ready: bool
    beat: Beat
    restarts: int
    saved: list[str]
    rate: float = 0.0  # packets a second: received, or sent for a source
    keyed: dict[str, TableSize] = {}  # at the last checkpoint
    load: Load = field(default_factory=Load)  # of the last few seconds; or of the whole run, once that is over
    address: str = ""  # tells one version of it from the next


class Status(Struct):
    name: str
    launch: str
    endless: bool
    phase: str
    updated: float
    generation: int
    checkpoints: int
    checkpoint_at: float | None
    paused_seconds: float
    members: dict[str, MemberStatus]
    set_aside: dict[str, int]
    verdict: Verdict | None
    connector_restarts: int = 0
    loads: dict[str, Load] = {}  # by component
    bottleneck: str = ""
    holdups: dict[str, list[str]] = {}  # by a source's member, the components whose watermark it holds back
    done: float | None = None  # the share of a finite run's input, where its sources know
    seconds_left: float | None = None
    wanted: dict[str, int] = {}  # by component, the replicas that are on their way
    spares: list[str] = []
    requests: list[str] = []  # for replicas, that are being met
    answers: dict[str, str] = {}  # by request: the refusal, or nothing once it is done
    refusals: dict[str, str] = {}  # by component, why its replicas have not changed
    outage: str = ""  # why the connector waits for its store
    format_version: int = 1

    @property
    def replicas(self) -> dict[str, int]:
        return dict(Counter(member.component for member in self.members.values()))

    @property
    def totals(self) -> dict[str, dict[str, int]]:
        """By component: received, sent and set_aside."""
        found: dict[str, dict[str, int]] = {}
        for member in self.members.values():
            aside = self.set_aside.get(member.component, 0)
            total = found.setdefault(member.component, {"received": 0, "sent": 0, "set_aside": aside})
            total["received"] += member.beat.counts.received
            total["sent"] += member.beat.counts.sent
        return found

    @property
    def exit_status(self) -> int:
        outcome = self.verdict.outcome if self.verdict else "failed"
        if outcome in ("failed", "refused"):
            return 1 if outcome == "failed" else 2
        if outcome == "stopped" and not self.endless:
            return STOPPED_UNFINISHED
        return 3 if any(self.set_aside.values()) else 0
