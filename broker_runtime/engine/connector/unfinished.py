"""Packets that a checkpoint holds because no brick had finished them, and which member gets each back."""

import math
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from broker_runtime.data.blueprint import Blueprint, Connection, Node
from broker_runtime.data.codec.keys import Partitioner
from broker_runtime.data.codec.packets import join
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.wire.control import Snapshot, Unfinished

HAND_IN_AFTER = 0.4  # seconds of draining, which is cheaper for quick bricks
REST = 4  # times as long as bricks have stood still for the calls under way in those that have state
BYTES_A_SECOND = 3 << 20  # of packets handed in, in a finite run, whose output waits for no checkpoint


class HandingIn:
    """Decides when a pause stops waiting for bricks to work their packets off."""

    def __init__(self, blueprint: Blueprint) -> None:
        nodes = blueprint.nodes
        drains = any(way.back_edge for way in blueprint.connections) or any(map(_needs_draining, nodes))
        holds = any(node.in_flight > 1 or node.rate or node.batch_size or node.batch_wait for node in nodes)
        self._patience = math.inf if drains else 0.0 if holds else HAND_IN_AFTER
        self._due = self._since = math.inf
        self._is_finite = not blueprint.endless

    def pause(self, now: float) -> bool:
        """A pause begins. Returns whether packets are handed in from its start."""
        self._due, self._since = now + self._patience, math.inf
        return self.is_due(now)

    def is_due(self, now: float) -> bool:
        """True once in a pause."""
        if now < self._due:
            return False
        self._due, self._since = math.inf, now
        return True

    def give_up(self) -> None:
        self._due = self._since = math.inf

    def rest(self, quiet_at: float, snapshots: dict[str, Snapshot]) -> float:
        """Seconds before the next pause."""
        size = sum(len(each.body) for each in gathered(snapshots)) if self._is_finite else 0
        return max(REST * (quiet_at - self._since), size / BYTES_A_SECOND)


def _needs_draining(node: Node) -> bool:
    """Like loops, these learn something from a checkpoint at which no packet is on its way."""
    wiring = node.settings.get("wiring") if node.uses == "collator" else None
    pairs_by_order = bool(wiring and wiring.get("endless") and wiring.get("in_step") and not node.settings.get("key"))
    return pairs_by_order or node.dialect in ("erdos", "pyleus") or node.is_reply


def gathered(snapshots: dict[str, Snapshot]) -> list[Unfinished]:
    """What had reached its receiver comes before what still waited at its sender."""
    return sorted(
        (each for snapshot in snapshots.values() for each in snapshot.unfinished), key=lambda it: bool(it.sender)
    )


def dealt(unfinished: list[Unfinished], blueprint: Blueprint, reshared: set[str]) -> dict[str, list[Unfinished]]:
    """By member. Packets of the `reshared` components were meant for other replicas, or another grouping."""
    by_member = defaultdict(list)
    for turn, each in enumerate(unfinished):
        node = blueprint.node(each.receiver)
        inputs = [one for one in blueprint.inputs(node.name) if one.target_port == each.port]
        if node.name in reshared and inputs and not each.is_outcome:
            shares = list(_regrouped(each, inputs[0], node.replicas, turn))
        else:
            shares = [((turn if each.replica is None else each.replica) % node.replicas, each)]
        for replica, share in shares:
            by_member[node.member(replica)].append(share)
    return by_member


def _regrouped(each: Unfinished, way: Connection, replicas: int, turn: int) -> Iterator[tuple[int, Unfinished]]:
    if way.grouping == "fields":
        rows = Parcel(each.body, each.count, each.columnar, each.port).encoded()
        *keyed, keyless = Partitioner(way.fields, replicas, way.nan_is_null).indices(rows)
        for replica, indices in enumerate([sorted(keyed[0] + keyless), *keyed[1:]]):
            body = b"".join(join([rows[index] for index in indices]))
            yield from [(replica, replace(each, body=body, count=len(indices), columnar=False))] if indices else ()
    elif way.grouping == "all":
        # Each replica had its own copy.
        yield from [(each.replica or 0, each)] if (each.replica or 0) < replicas else ()
    else:
        yield 0 if way.grouping == "global" else turn % replicas, each
