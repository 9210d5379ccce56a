"""How many replicas each component with a "min" and a "max" should have. It measures nothing, and has no I/O.

A component's work is the number of replicas that it keeps busy. Where one has too much, the flow could be faster by
some factor, before the sources, another component, the processors or memory set the limit. All get what that flow
needs in one move, and so the bottleneck is not chased from one to the next.
"""

import math
from collections import defaultdict, deque
from collections.abc import Collection, Mapping

from msgspec import Struct

from broker_runtime.data.blueprint import Blueprint, Node
from broker_runtime.data.graph import downstream, upstream
from broker_runtime.engine.connector.records import Load
from broker_runtime.system.machine import Room

# Shares of the time busy. The gaps between them keep a count from going up and down.
SATURATED, AFTER_GROWING, AFTER_SHRINKING = 0.85, 0.75, 0.6
MEASURING = 2.0  # seconds after a change, before it grows again
JUDGING = 10.0  # and before the change counts as useless
CALM, LONGEST_CALM = 60.0, 1800.0  # seconds of low load before it shrinks; doubled each time that was too soon
USELESS_FOR = 600.0  # seconds before it tries again; doubled each time
LEAST_GAIN = 0.3  # of what the new replicas should have brought
MOST_FACTOR = 100.0
MEMORY_SHARE = 0.8

Loads = Mapping[str, Load]


class Memory(Struct):
    """What has been learnt of one component."""

    calm: float = CALM
    shrunk_at: float = -math.inf
    before_growing: tuple[int, float] | None = None  # its replicas, and the seconds that a packet took
    ceiling: int = 0  # more replicas only made each call slower
    ceiling_until: float = -math.inf
    useless_for: float = USELESS_FOR


class Autoscaler:
    def __init__(self) -> None:
        self._learnt: dict[str, Memory] = defaultdict(Memory)
        self._needs: dict[str, deque[tuple[float, int]]] = defaultdict(deque)  # with their times

    def decide(
        self, now: float, steady_for: float, blueprint: Blueprint, loads: Loads, room: Room, stuck: Collection[str] = ()
    ) -> dict[str, int]:
        """The counts that should change. Those of the `stuck` components cannot."""
        if steady_for < MEASURING:
            return {}
        nodes = [node for node in blueprint.nodes if node.scaling and node.name not in stuck]
        most = {node.name: self._most(node, loads[node.name], now, steady_for) for node in nodes}
        if useless := {node.name: most[node.name] for node in nodes if most[node.name] < node.replicas}:
            return useless
        factors = {node.name: _factor(node, blueprint, loads, most) for node in nodes}
        by_cores = room.cores / max(sum(load.cores for load in loads.values()), 1e-3)
        grown = _within_memory(_grown(nodes, loads, factors, by_cores, most), blueprint, loads, room)
        if any(loads[name].busy > SATURATED for name in grown):
            self._note_growth([blueprint.node(name) for name in grown], loads, now)
            return grown
        shrunk = {node.name: self._shrunk(node, _work(node, loads) * factors[node.name], now) for node in nodes}
        return {name: count for name, count in shrunk.items() if count}

    def _most(self, node: Node, load: Load, now: float, steady_for: float) -> int:
        learnt = self._learnt[node.name]
        if load.seconds_each is None:
            return node.replicas  # its first call may be loading a model
        if learnt.before_growing and learnt.before_growing[0] < node.replicas:
            replicas, seconds = learnt.before_growing
            useful = node.replicas * seconds / max(load.seconds_each, 1e-9)
            if useful - replicas < LEAST_GAIN * (node.replicas - replicas) and load.busy > SATURATED:
                if steady_for < JUDGING:
                    return node.replicas
                learnt.ceiling, learnt.ceiling_until = max(replicas, math.ceil(useful)), now + learnt.useless_for
                learnt.useless_for *= 2
        learnt.before_growing = None
        return learnt.ceiling if now < learnt.ceiling_until else node.most_replicas

    def _note_growth(self, nodes: list[Node], loads: Loads, now: float) -> None:
        self._needs.clear()
        for node in nodes:
            learnt, seconds = self._learnt[node.name], loads[node.name].seconds_each
            learnt.before_growing = (node.replicas, seconds) if seconds else None
            too_soon = now < learnt.shrunk_at + LONGEST_CALM
            learnt.calm = min(2 * learnt.calm, LONGEST_CALM) if too_soon else CALM

    def _shrunk(self, node: Node, work: float, now: float) -> int:
        """The most that it has needed for a while, if that is less than it has; or else 0."""
        assert node.scaling
        learnt, needs = self._learnt[node.name], self._needs[node.name]
        needs.append((now, max(node.scaling.min, math.ceil(work / AFTER_SHRINKING))))
        if needs[-1][1] >= node.replicas:
            needs.clear()
        if not needs or now < needs[0][0] + learnt.calm:
            return 0
        count, learnt.shrunk_at = max(need for _, need in needs), now
        needs.clear()
        return count


def _work(node: Node, loads: Loads) -> float:
    """Checkpoints take as long at any rate."""
    load = loads[node.name]
    return max(load.busy - load.saving, 1e-6) * node.replicas


def _factor(node: Node, blueprint: Blueprint, loads: Loads, most: Mapping[str, int]) -> float:
    """By which the flow through it could grow."""
    sources = [name for name in upstream(blueprint, node.name) if not blueprint.inputs(name)]
    limits = [max((1 / max(1 - loads[name].blocked, 1 / MOST_FACTOR) for name in sources), default=1.0)]
    for other in map(blueprint.node, {name for source in sources for name in downstream(blueprint, source)}):
        limits.append(most.get(other.name, other.replicas) / _work(other, loads))
        if other.rate and not other.batch_size and loads[other.name].rate:
            limits.append(other.rate / loads[other.name].rate)
    return max(1.0, min(limits))


def _grown(
    nodes: list[Node], loads: Loads, factors: Mapping[str, float], by_cores: float, most: Mapping[str, int]
) -> dict[str, int]:
    counts = {}
    for node in nodes:
        work, load = _work(node, loads), loads[node.name]
        count = min(math.ceil(work * min(factors[node.name], by_cores) / AFTER_GROWING), most[node.name])
        is_at_its_rate = node.rate and not node.batch_size and load.rate > SATURATED * node.rate
        if load.busy > SATURATED and count > work * by_cores:
            count = round(work * by_cores)  # a replica for which there is no processor adds nothing
        if count > node.replicas and not is_at_its_rate:
            counts[node.name] = count
    return counts


def _within_memory(counts: dict[str, int], blueprint: Blueprint, loads: Loads, room: Room) -> dict[str, int]:
    more = {name: count - blueprint.node(name).replicas for name, count in counts.items()}
    share = min(1.0, MEMORY_SHARE * room.memory / max(1, sum(n * loads[name].memory for name, n in more.items())))
    return {name: blueprint.node(name).replicas + int(n * share) for name, n in more.items() if int(n * share) > 0}
