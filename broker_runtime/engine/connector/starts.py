"""What each member is told to begin with: after a start or a crash, and after a change of replicas."""

import math
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from broker_runtime.data.blueprint import Node
from broker_runtime.engine.connector.ledger import Ledger
from broker_runtime.engine.connector.resumption import sharing_of
from broker_runtime.engine.connector.roster import Roster
from broker_runtime.engine.connector.unfinished import dealt, gathered
from broker_runtime.engine.connector.world import LetterBox
from broker_runtime.engine.wire.control import Snapshot, Start
from broker_runtime.engine.wire.frames import Mark

Starts = Iterator[tuple[str, Start, bytes]]  # a member, its order, and its state


class Move(Struct, frozen=True):
    """All members as they stood still before a change of replicas or of versions."""

    snapshots: dict[str, Snapshot]
    states: dict[str, bytes]
    changed: set[str]  # components
    replaced: set[str] = set()  # members, by their new versions

    def keeps(self, member: str) -> bool:
        """Whether it goes on in its process, if it is still needed."""
        snapshot = None if member in self.replaced else self.snapshots.get(member)
        return snapshot is not None and (snapshot.may_stay or member.partition(".")[0] not in self.changed)


def from_checkpoint(roster: Roster, ledger: Ledger, letters: LetterBox) -> Starts:
    checkpoint, blueprint = ledger.checkpoint, roster.blueprint
    reshared = {name for name, now in sharing_of(blueprint).items() if checkpoint.sharing.get(name) != now}
    unfinished = dealt(checkpoint.unfinished, blueprint, reshared)
    for node in blueprint.nodes:
        to_replay = [] if checkpoint.number else letters.to_replay(node.name)
        for replica, (member, start) in enumerate(_starts(node, roster, ledger, node.name in reshared)):
            start.letters, start.anew = to_replay[replica :: node.replicas], node.name in ledger.anew
            start.unfinished = unfinished[member]
            if start.keys_moved and roster.blueprint.inputs(node.name):
                _hand_down(start, node, replica, checkpoint.states, checkpoint.marks)
            yield member, start, ledger.state_of(member)


def after_move(move: Move, number: int, roster: Roster, ledger: Ledger) -> Starts:
    staying = set(filter(move.keeps, roster.component_of))
    loose = {
        member: replace(it, unfinished=[each for each in it.unfinished if each.sender or member not in staying])
        for member, it in move.snapshots.items()
    }
    unfinished = dealt(gathered(loose), roster.blueprint, move.changed)
    marks = {member: snapshot.mark for member, snapshot in move.snapshots.items()}
    for node in roster.blueprint.nodes:
        for replica, (member, start) in enumerate(_starts(node, roster, ledger, node.name in move.changed)):
            start.move, start.stays, start.unfinished = number, member in staying, unfinished[member]
            if start.keys_moved:
                _hand_down(start, node, replica, move.states, marks)
            yield member, start, b"" if start.stays else move.states.get(member, b"")


def _starts(node: Node, roster: Roster, ledger: Ledger, moved: bool) -> Iterator[tuple[str, Start]]:
    run, checkpoint = ledger.run, ledger.checkpoint
    addresses = {member: seat.address for member, seat in roster.seats.items()}
    for member in node.members:
        start = Start(run.run_id, run.generation, checkpoint.number, ledger.unpublished, addresses)
        start.replicas, start.notes, start.secrets = roster.counts, checkpoint.notes, roster.secrets_before(node.name)
        start.deaths, start.keys_moved = run.restarts.get(member, 0), moved
        start.nodes = roster.newest if node.uses == "endpoint" else []
        start.keyed = ledger.keyed_state_of(member, moved)
        yield member, start


def _hand_down(start: Start, node: Node, replica: int, states: dict[str, bytes], marks: dict[str, Mark]) -> None:
    """Keys may come from any earlier replica, so time stands where it did for the one that was furthest behind."""
    earlier = [member for member in states if member.partition(".")[0] == node.name]
    known = [marks[member] for member in earlier if member in marks]
    start.mark = min(known, key=lambda it: (it.end, -math.inf if it.watermark is None else it.watermark), default=None)
    start.inherited = [] if replica else [states[member] for member in earlier if member not in node.members]
