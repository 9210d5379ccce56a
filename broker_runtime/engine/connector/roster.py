"""Who is present in this generation, and what each has last said."""

from msgspec import Struct, field
from msgspec.structs import replace

from broker_runtime.data.blueprint import Blueprint, Node
from broker_runtime.data.graph import feeders_of_loop, upstream
from broker_runtime.engine.wire.control import Beat, Origin, Published, Quiet, Ready, Report, Snapshot, layout_of
from broker_runtime.system.secrets import Mask


class Seat(Struct):
    address: str
    fingerprint: str | None = None  # known once its `setup` is done
    secrets: list[Mask] = []
    origin: Origin = {}
    beat: Beat = field(default_factory=Beat)
    quiet: Quiet | None = None
    snapshot: Snapshot | None = None
    state: bytes = b""
    published: int = 0
    nodes: list[Node] = []  # as a new version has them

    def note(self, report: Report, body: memoryview) -> None:
        match report:
            case Ready(fingerprint, secrets, origin, nodes):
                self.fingerprint, self.secrets, self.origin, self.nodes = fingerprint, secrets, origin, nodes
            case Beat():
                self.beat = report
            case Quiet():
                self.quiet = report
            case Snapshot():
                self.snapshot, self.state = report, bytes(body)
                self.beat = replace(self.beat, counts=report.counts, urgent=False)
            case Published(checkpoint, counts):
                self.published = max(self.published, checkpoint)  # a member that is exempt may say it late
                self.beat = replace(self.beat, counts=counts or self.beat.counts)


class Roster:
    def __init__(self, blueprint: Blueprint) -> None:
        self.written, self.layout = blueprint, layout_of(blueprint)
        self.seats: dict[str, Seat] = {}
        self.newest: list[Node] = []  # of the last version that has taken over
        self.rescale(blueprint)

    def rescale(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self.counts = {node.name: node.replicas for node in blueprint.nodes}
        self.component_of = {member: node.name for node in blueprint.nodes for member in node.members}

    def members_of(self, component: str) -> list[str]:
        return self.blueprint.node(component).members

    @property
    def absent(self) -> list[str]:
        return [member for member in self.component_of if member not in self.seats]

    @property
    def beats(self) -> list[Beat]:
        return [seat.beat for seat in self.seats.values()]

    @property
    def saveable(self) -> bool:
        """A brick whose state cannot be saved is not asked again until it has finished, and needs none."""
        return all(
            seat.beat.finished or not (seat.snapshot and seat.snapshot.unsaveable) for seat in self.seats.values()
        )

    def all_ready(self) -> bool:
        return not self.absent and all(seat.fingerprint is not None for seat in self.seats.values())

    def can_stand_still(self) -> bool:
        """A source can, though it may have no position. A member that waits for its `first` inputs cannot."""
        takers = (seat for member, seat in self.seats.items() if self.blueprint.inputs(self.component_of[member]))
        return all(seat.beat.can_checkpoint for seat in takers)

    def secrets_before(self, component: str) -> list[Mask]:
        """Those that packets may bring to it."""
        senders = upstream(self.blueprint, component) - {component}
        return [mask for name in senders for mask in self.seats[self.blueprint.node(name).member(0)].secrets]

    def stuck_sink(self) -> str:
        """One that has long waited for its server, and so would hold up a stop; with the cause."""
        for member, seat in self.seats.items():
            outage = seat.beat.outage
            if outage and outage.overdue and self.blueprint.inputs(self.component_of[member]):
                return f"{member}: {outage.cause}"
        return ""

    def published(self, checkpoint: int) -> bool:
        return all(seat.published == checkpoint for seat in self.seats.values())

    def loops_to_close(self) -> list[str]:
        """The members that wait for a loop to which nothing new can come, once it has drained."""
        waiting = [member for member, seat in self.seats.items() if seat.beat.awaits_loop]
        unfinished = {self.component_of[member] for member, seat in self.seats.items() if not seat.beat.finished}
        return [
            member for member in waiting if not feeders_of_loop(self.blueprint, self.component_of[member]) & unfinished
        ]

    def drained(self, checkpoint: int) -> bool:
        """Every member is idle, and the two ends of every link agree on how many frames there were."""
        sent: dict[str, int] = {}
        done: dict[str, int] = {}
        for seat in self.seats.values():
            if seat.quiet is None or seat.quiet.checkpoint != checkpoint:
                return False
            sent |= seat.quiet.sent
            done |= seat.quiet.done
        return sent == done

    def snapshots(self, checkpoint: int) -> dict[str, Snapshot] | None:
        """None until every member has handed one in."""
        taken = {member: seat.snapshot for member, seat in self.seats.items() if seat.snapshot}
        complete = len(taken) == len(self.seats) and all(each.checkpoint == checkpoint for each in taken.values())
        return taken if complete else None
