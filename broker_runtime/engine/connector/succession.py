"""New versions of members, which set up beside the old ones and then take their seats. It has no I/O of its own.

    arrives -> sets up, while the old one works -> a checkpoint -> the move

Until the move a successor is known by its member's name and a "+", and its failure or death is no crash.
"""

import logging
import math

from broker_runtime.engine.connector.roster import Roster, Seat
from broker_runtime.engine.connector.starts import Move
from broker_runtime.engine.connector.world import World
from broker_runtime.engine.wire import control
from broker_runtime.engine.wire.control import Hello, Report

SUCCESSOR = "+"
SETTLING = 0.5  # seconds for more of them, where nobody has said how many come
RETIRED_FOR = 600.0  # seconds in which one that was replaced is not let back in
VACANT_FOR = 5.0  # unless its seat has been empty so long
LEAVING_WITHIN = 5.0


class Succession:
    def __init__(self, roster: Roster, world: World) -> None:
        self.waiting: dict[str, Seat] = {}  # by the member that each is to be
        self.leaving: set[str] = set()  # those who were replaced, and must have let go of their files first
        self._roster, self._world = roster, world
        self._hellos: dict[str, Hello] = {}  # the last of each name
        self._retired: dict[tuple[str, str], float] = {}  # by address and host, since when
        self._arrived_at = self._replaced_at = self._vacant_since = -math.inf

    @property
    def is_ready(self) -> bool:
        """All who come together have set up."""
        if not self.waiting or any(seat.fingerprint is None for seat in self.waiting.values()):
            return False
        if any(it not in self.waiting for member in self.waiting for it in self._roster.blueprint.housemates(member)):
            return False
        cohort = max(self._hellos[member + SUCCESSOR].cohort for member in self.waiting)
        return len(self.waiting) >= cohort if cohort else self._world.monotonic() > self._arrived_at + SETTLING

    @property
    def have_left(self) -> bool:
        return not self.leaving or self._world.monotonic() > self._replaced_at + LEAVING_WITHIN

    def name_for(self, hello: Hello) -> str:
        """Under which it may join; nothing where it may not."""
        member, now = hello.member, self._world.monotonic()
        seated, holder = member in self._roster.seats, self._hellos.get(member)
        is_in_doubt = not seated and now < self._vacant_since + VACANT_FOR  # whether the holder comes back
        if now < self._retired.get((hello.address, hello.host), -math.inf) + RETIRED_FOR and (seated or is_in_doubt):
            return ""
        is_another = holder and holder.address != hello.address and member in self._roster.component_of
        name = member + SUCCESSOR if is_another and (seated or (is_in_doubt and hello.cohort)) else member
        return "" if name != member and hello.layout != self._roster.layout else name

    def joined(self, name: str, hello: Hello) -> bool:
        """Returns whether it is a successor."""
        self._hellos[name] = hello
        if name != hello.member:
            self.waiting[hello.member], self._arrived_at = Seat(hello.address), self._world.monotonic()
            self._world.send(name, control.Welcome(self._roster.counts))
        return name != hello.member

    def heard(self, name: str, report: Report) -> None:
        member = name.removesuffix(SUCCESSOR)
        if isinstance(report, control.Ready) and member in self.waiting:
            self.waiting[member].note(report, memoryview(b""))
        elif isinstance(report, control.Failed) and self.waiting.pop(member, None) is not None:
            logging.warning("The new version of %s does not start, so the old one stays.", member)
            self._world.send(name, control.Dismiss(cause=report.cause))
            for other in self._roster.blueprint.housemates(member):
                if self.waiting.pop(other, None):
                    self._world.send(other + SUCCESSOR, control.Dismiss())

    def left(self, name: str) -> None:
        if name.endswith(SUCCESSOR):
            self.waiting.pop(name.removesuffix(SUCCESSOR), None)

    def note_gathering(self) -> None:
        self._vacant_since = self._world.monotonic()

    def needs_new_generation(self, move: Move) -> bool:
        """A source's origin is compared, and files of keyed state or of a sink change hands, only as one begins."""
        return not all(self._is_light(member) and not move.snapshots[member].keyed for member in move.replaced)

    def replace(self) -> set[str]:
        """While all stand still. Returns the members that are now others."""
        replaced, self._replaced_at = set(self._present()), self._world.monotonic()
        logging.info("Changing to the new version of %s.", ", ".join(sorted(replaced)))
        for member in replaced:
            self._world.send(member, control.Dismiss(successor=self.waiting[member].address))
            self._seat(member)
        self.leaving = {member for member in replaced if not self._is_endpoint(member)}
        return replaced

    def fill_vacancies(self) -> None:
        """As the run gathers after a crash: a successor does not wait long for the old one to come back."""
        if self._world.monotonic() > self._vacant_since + VACANT_FOR:
            for member in set(self._roster.absent) & self.waiting.keys():
                self._seat(member)

    def dismiss_all(self) -> None:
        for member in self.waiting:
            self._world.send(member + SUCCESSOR, control.Dismiss())

    def _seat(self, member: str) -> None:
        old, self._hellos[member] = self._hellos[member], self._hellos.pop(member + SUCCESSOR)
        self._retired[old.address, old.host] = self._world.monotonic()
        seat = self._roster.seats[member] = self.waiting.pop(member)
        self._roster.newest = seat.nodes
        self._world.rename(member + SUCCESSOR, member)

    def _present(self) -> list[str]:
        return [member for member in self.waiting if member in self._roster.seats]

    def _is_endpoint(self, member: str) -> bool:
        node = self._roster.blueprint.node(self._roster.component_of[member])
        return (node.kind, node.uses) == ("broker", "endpoint")

    def _is_light(self, member: str) -> bool:
        node = self._roster.blueprint.node(self._roster.component_of[member])
        takes_packets = node.has_step and bool(self._roster.blueprint.inputs(node.name)) and not node.dialect
        return takes_packets or self._is_endpoint(member) or node.is_reply
