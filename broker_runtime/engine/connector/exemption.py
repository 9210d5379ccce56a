"""The parts of a solution that only answer requests. They have nothing to save, so no checkpoint holds them up."""

import msgspec

from broker_runtime.data.blueprint import Blueprint, Node
from broker_runtime.data.graph import downstream, reachable
from broker_runtime.engine.connector.records import Checkpoint
from broker_runtime.engine.connector.roster import Seat
from broker_runtime.engine.wire import control
from broker_runtime.engine.wire.control import Order


class Exemption:
    """The connector answers for their members. A part loses that for good if state shows in it."""

    def __init__(self, blueprint: Blueprint, checkpoint: Checkpoint, endless: bool) -> None:
        stateful = {_component(member) for member, names in checkpoint.saved.items() if names}
        self._parts = [part for part in _serving_parts(blueprint) if endless and not part & stateful]
        self._left_out: set[str] = set()  # of the checkpoint that is being taken

    @property
    def components(self) -> set[str]:
        return set().union(*self._parts)

    def receivers(self, order: Order, seats: dict[str, Seat]) -> list[str]:
        """The members that must get an order for all."""
        if isinstance(order, control.Pause):
            needy = {_component(member) for member, it in seats.items() if it.beat.keeps_state or it.beat.finished}
            self._parts = [part for part in self._parts if not part & needy]
            self._left_out = set() if order.stopping or order.moving else self.components
        return [
            member
            for member, seat in seats.items()
            if not (_component(member) in self._left_out and _answer_for(seat, order))
        ]


def _answer_for(seat: Seat, order: Order) -> bool:
    """Returns whether the member need not hear it."""
    match order:
        case control.Pause() | control.Repause():
            seat.quiet = control.Quiet(order.checkpoint, {}, {})
        case control.TakeSnapshot():
            state = msgspec.msgpack.encode({"counts": seat.beat.counts})
            seat.snapshot, seat.state = control.Snapshot(order.checkpoint, seat.beat.counts), state
        case control.Commit():
            seat.published = order.checkpoint
            return False
        case _:
            return False
    return True


def _serving_parts(blueprint: Blueprint) -> list[set[str]]:
    def neighbours(name: str) -> list[str]:
        return [end for way in blueprint.inputs(name) + blueprint.outputs(name) for end in (way.source, way.target)]

    replies = {node.name for node in blueprint.nodes if node.is_reply}
    parts = {frozenset(reachable([name], neighbours)) for name in replies}
    return [set(part) for part in parts if all(_only_serves(blueprint, blueprint.node(it), replies) for it in part)]


def _only_serves(blueprint: Blueprint, node: Node, replies: set[str]) -> bool:
    if node.kind == "sink":
        return node.uses in ("reply", "stdout")
    if (
        node.event_time
        or node.tick
        or node.keeps_state
        or node.dialect
        or not downstream(blueprint, node.name) & replies
    ):
        return False
    if not blueprint.inputs(node.name):
        return (node.kind, node.uses) == ("broker", "endpoint")
    return node.uses != "collator"  # it learns from a checkpoint that no partner is on its way


def _component(member: str) -> str:
    return member.partition(".")[0]
