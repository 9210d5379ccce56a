"""Changes the number of replicas while a run goes on. Like the coordinator, it has no I/O of its own.

    wanted -> the newcomers set up, while packets flow -> a pause -> the move

A member beyond its component's count is a spare. It sets up only once it is wanted, and its death is no crash.
"""

import logging
import math
from collections import Counter

from msgspec import Struct

from broker_runtime.data.blueprint import MOST_REPLICAS, Blueprint
from broker_runtime.engine.connector.ledger import Ledger
from broker_runtime.engine.connector.resumption import Holdings, obstacle
from broker_runtime.engine.connector.roster import Roster, Seat
from broker_runtime.engine.connector.world import Launch, World
from broker_runtime.engine.wire import control
from broker_runtime.engine.wire.control import Report, Snapshot
from broker_runtime.system.wording import did_you_mean

GIVEN_UP_AFTER = 30.0  # seconds; a run then goes on without its last replicas, where nobody is sure to start them
FOLLOWED_AFTER = 5.0  # and where it takes in whoever comes later
SETTLING = 1.0  # seconds without a member arriving or leaving, so that those of one change move together
MOST_FALSE_STARTS = 3
MOST_ANSWERS = 20


class Spare(Struct):
    seat: Seat
    sets_up_for: int = 0  # so many replicas


class Rescaling:
    def __init__(self, roster: Roster, ledger: Ledger, launch: Launch, world: World) -> None:
        self.wanted: dict[str, int] = {}  # where that is not what there is
        self.spares: dict[str, Spare] = {}
        self.answers: dict[str, str] = {}  # by request: the refusal, or nothing once it is done
        self.refusals: dict[str, str] = {}  # the last, by component
        self._roster, self._ledger, self._launch, self._world = roster, ledger, launch, world
        self.requests: list[str] = []  # that wait for their answers
        self._leaving: set[str] = set()
        self._false_starts: Counter[str] = Counter()
        self._wanted_since = self._stirred_at = math.inf

    @property
    def target(self) -> Blueprint:
        return self._roster.blueprint.scaled(self.wanted)

    @property
    def is_ready(self) -> bool:
        """A move is wanted, and all who are new to it have set up."""
        spares = (self.spares.get(member) for member in self._newcomers())
        return bool(self.wanted) and all(spare and spare.seat.fingerprint is not None for spare in spares)

    def request(self, counts: dict[str, int], request: str) -> None:
        """The user's. It is met whole, or not at all."""
        refusals = (self._unfit(name, count) or self._hindered(name, count) for name, count in counts.items())
        if refusal := next(filter(None, refusals), ""):
            return self._answer([request], refusal)
        self.requests.append(request)
        self._want(counts)

    def propose(self, counts: dict[str, int]) -> None:
        """The run's own wish, of which it takes what it can."""
        refusals = {name: self._hindered(name, count) for name, count in counts.items()}
        for name in filter(refusals.get, counts):
            self._note_refusal(name, refusals[name])
        self._want({name: count for name, count in counts.items() if not refusals[name]})

    def admit(self, hello: control.Hello) -> bool:
        """Returns whether it is for the coordinator to seat."""
        component = self._roster.component_of.get(hello.member)
        if hello.replicas not in (0, self._roster.counts[component] if component else 0):
            self._world.send(hello.member, control.Restart(anew=True))
            return False
        if component is None:
            self.spares[hello.member], self._stirred_at = Spare(Seat(hello.address)), self._world.monotonic()
            self._world.send(hello.member, control.Welcome(spare=True))
            self._call_up()
        return component is not None

    def heard(self, member: str, report: Report) -> None:
        """From a spare, or from a replica on its way out."""
        spare = self.spares.get(member)
        if isinstance(report, control.Ready) and spare:
            spare.seat.note(report, memoryview(b""))
        elif isinstance(report, control.Failed) and spare and spare.sets_up_for:
            self._refuse(member.partition(".")[0], f"{member} could not be set up: {report.cause}")
        elif isinstance(report, control.Failed):
            logging.warning("%s: %s", member, report.cause)

    def note_leaving(self, member: str) -> None:
        self._leaving.add(member)
        self._stirred_at = self._world.monotonic()

    def left(self, member: str) -> None:
        self._leaving.discard(member)
        if (spare := self.spares.pop(member, None)) and spare.sets_up_for:
            self._false_starts[member] += 1
            if self._false_starts[member] >= MOST_FALSE_STARTS:
                cause = f"{member} died {MOST_FALSE_STARTS} times as it set up. Is there memory for it?"
                self._refuse(member.partition(".")[0], cause)

    def advance(self, now: float) -> None:
        if self.wanted and now > self._wanted_since + self._patience():
            self._do_without_absent()
        if self._launch.follow and not self.wanted and now > self._stirred_at + SETTLING:
            self._stirred_at = math.inf
            self._follow()

    def may_move(self, snapshots: dict[str, Snapshot], durable: bool) -> bool:
        """Asked while all stand still."""
        for name, count in self.wanted.items():
            refusal = obstacle(name, Holdings.of(snapshots), self.target) or self._hindered(name, count)
            if not (refusal or durable or all(snapshots[it].may_stay for it in self._roster.members_of(name))):
                refusal = f"The replicas of {name} would have to start again, and this run has no checkpoint for that."
            if refusal:
                self._refuse(name, refusal)
                return False
        return self.is_ready

    def move(self, snapshots: dict[str, Snapshot]) -> None:
        """Give the run its new replicas. Those that cannot stay as they are start again."""
        before, counts = self._roster.counts, self.wanted
        changes = [f"{name} from {before[name]} to {count}" for name, count in counts.items()]
        logging.info("Changing the replicas of %s.", ", ".join(changes))
        self._reseat(self.target, {member for member, snapshot in snapshots.items() if snapshot.may_stay})
        self.wanted = {}
        self.refusals = {name: refusal for name, refusal in self.refusals.items() if name not in counts}

    def note_started(self) -> None:
        if not self.wanted:
            self._answer(self.requests, "")
        self._stirred_at = self._world.monotonic()

    def shed_absent(self) -> bool:
        """As the run gathers: go on without the last replicas, if they stay away and their state can move."""
        counts = {}
        for node in self._roster.blueprint.nodes:
            least = 1 if self._launch.follow else self._roster.written.node(node.name).replicas
            count = max([least, *(at + 1 for at, member in enumerate(node.members) if member in self._roster.seats)])
            is_in_doubt = node.keeps_state and not self._ledger.checkpoint.number  # whether it could grow again
            if count < node.replicas and not is_in_doubt and not self._hindered(node.name, count):
                logging.warning("Going on with %d of the %d replicas of %s.", count, node.replicas, node.name)
                counts[node.name] = count
        if counts:
            self._reseat(self._roster.blueprint.scaled(counts), set())
            self._want({})
        return bool(counts)

    def _want(self, counts: dict[str, int]) -> None:
        present = self._roster.counts
        self.wanted = {name: count for name, count in (self.wanted | counts).items() if count != present[name]}
        self._wanted_since = self._world.monotonic()
        self._false_starts.clear()
        self._call_up()
        if not self.wanted:
            self._answer(self.requests, "")

    def _newcomers(self) -> list[str]:
        present = self._roster.counts
        return [f"{name}.{at}" for name, count in self.wanted.items() for at in range(present[name], count)]

    def _call_up(self) -> None:
        newcomers = set(self._newcomers())
        for member, spare in list(self.spares.items()):
            count = self.wanted[member.partition(".")[0]] if member in newcomers else 0
            if spare.sets_up_for not in (0, count):
                del self.spares[member]
                self._world.send(member, control.Dismiss(spare=True))
            elif spare.sets_up_for != count:
                spare.sets_up_for = count
                self._world.send(member, control.Welcome(self._roster.counts | self.wanted))

    def _reseat(self, target: Blueprint, may_stay: set[str]) -> None:
        roster, before = self._roster, self._roster.counts
        self._ledger.rescale(target)
        roster.rescale(target)
        for member in list(roster.seats):
            component = roster.component_of.get(member)
            if component is None or (roster.counts[component] != before[component] and member not in may_stay):
                del roster.seats[member]
                self._world.send(member, control.Restart(anew=True) if component else control.Dismiss(spare=True))
        for member in self.spares.keys() & roster.component_of.keys():
            roster.seats[member] = self.spares.pop(member).seat

    def _patience(self) -> float:
        return self._launch.patience if self.requests else GIVEN_UP_AFTER

    def _do_without_absent(self) -> None:
        self._wanted_since = self._world.monotonic()
        absent = [member for member in self._newcomers() if member not in self.spares]
        if absent and self.requests:
            self._refuse(absent[0].partition(".")[0], f"{absent[0]} does not come. Its own log should say why.")
        elif absent:
            self._want({name: min(count, self.available(name)) for name, count in self.wanted.items()})

    def available(self, name: str) -> int:
        """The replicas that could work now."""
        count = self._roster.counts[name]
        while f"{name}.{count}" in self.spares:
            count += 1
        return count

    def _follow(self) -> None:
        """The cluster decides how many there are. Any but the last replicas leave as in a crash, and come again."""
        counts = {}
        for node in self._roster.blueprint.nodes:
            staying = [member for member in node.members if member not in self._leaving]
            if staying == node.members and not node.scaling:
                counts[node.name] = self.available(node.name)
            elif staying and staying == node.members[: len(staying)]:
                counts[node.name] = len(staying)
        stuck = {name for name in self.refusals if counts.get(name, 0) > self._roster.counts[name]}
        self.propose({name: count for name, count in counts.items() if name not in stuck})
        self._release_leaving()

    def _release_leaving(self) -> None:
        needed = {member for node in self.target.nodes for member in node.members}
        for member in self._leaving & needed:
            self._world.send(member, control.Dismiss(spare=True))
        self._leaving -= needed

    def _unfit(self, name: str, count: int) -> str:
        if name not in self._roster.counts:
            return f'The run has no component "{name}". {did_you_mean(name, self._roster.counts)}'.strip()
        if scaling := self._roster.blueprint.node(name).scaling:
            return f'{name} follows its load, from {scaling.min} to {scaling.max} replicas. Change its "replicas".'
        if self._launch.follow or self._launch.replay:
            return "A replay keeps its replicas." if self._launch.replay else "The cluster decides on the replicas."
        return "" if 1 <= count <= MOST_REPLICAS else f"{name} can have from 1 to {MOST_REPLICAS} replicas."

    def _hindered(self, name: str, count: int) -> str:
        """As far as the last checkpoint shows, to which a crash would go back."""
        blueprint = self._roster.blueprint
        if count == self._roster.counts[name]:
            return ""
        if fixed := blueprint.node(name).fixed:
            return f"The replicas of {name} cannot change while it runs: {fixed}."
        return obstacle(name, Holdings.in_checkpoint(self._ledger.checkpoint), blueprint.scaled({name: count}))

    def _refuse(self, name: str, refusal: str) -> None:
        if not self.requests:
            self._note_refusal(name, refusal)
        self._answer(self.requests, refusal)
        self.wanted = {}
        self._call_up()
        self._release_leaving()

    def _note_refusal(self, name: str, refusal: str) -> None:
        if self.refusals.get(name) != refusal:
            logging.warning("%s keeps its replicas. %s", name, refusal)
        self.refusals[name] = refusal

    def _answer(self, requests: list[str], refusal: str) -> None:
        self.answers = dict([*self.answers.items(), *((request, refusal) for request in requests)][-MOST_ANSWERS:])
        requests.clear()
