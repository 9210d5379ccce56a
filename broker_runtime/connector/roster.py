"""Who is present in this generation, and what each has last said."""

from dataclasses import dataclass, field

from broker_runtime.blueprint import Blueprint
from broker_runtime.wire.control import Beat, Quiet, Snapshot


@dataclass
class Seat:
    address: str
    fingerprint: str | None = None  # known once its `setup` is done
    beat: Beat = field(default_factory=Beat)
    quiet: Quiet | None = None
    snapshot: Snapshot | None = None
    state: bytes = b""
    published: int = 0
    unsaveable: bool = False


class Roster:
    def __init__(self, blueprint: Blueprint) -> None:
        self.component_of = {member: node.name for node in blueprint.nodes for member in node.members}
        self.seats: dict[str, Seat] = {}

    @property
    def absent(self) -> list[str]:
        return [member for member in self.component_of if member not in self.seats]

    @property
    def beats(self) -> list[Beat]:
        return [seat.beat for seat in self.seats.values()]

    def all_ready(self) -> bool:
        return not self.absent and all(seat.fingerprint is not None for seat in self.seats.values())

    def has_finished(self, component: str) -> bool:
        return all(seat.beat.finished for member, seat in self.seats.items() if self.component_of[member] == component)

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
