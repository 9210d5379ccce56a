"""Lays a blueprint out in columns, from the sources on the left."""

from collections import defaultdict
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.data.blueprint import Blueprint

Slot = str | tuple[int, int]  # a component; or a connection's number and a column that it passes through


@dataclass(frozen=True)
class Grid:
    columns: list[list[Slot]]
    routes: dict[int, list[Slot]]  # by the number of each connection that is no back edge


def lay_out(blueprint: Blueprint) -> Grid:
    forward = {number: each for number, each in enumerate(blueprint.connections) if not each.back_edge}
    senders: dict[str, list[str]] = {node.name: [] for node in blueprint.nodes}
    for connection in forward.values():
        senders[connection.target].append(connection.source)
    depth: dict[str, int] = {}
    for name in TopologicalSorter(senders).static_order():
        depth[name] = max((depth[sender] + 1 for sender in senders[name]), default=0)

    columns: list[list[Slot]] = [[] for _ in range(max(depth.values()) + 1)]
    for node in blueprint.nodes:
        columns[depth[node.name]].append(node.name)
    routes: dict[int, list[Slot]] = {}
    for number, connection in forward.items():
        passed = [(number, column) for column in range(depth[connection.source] + 1, depth[connection.target])]
        for slot in passed:
            columns[slot[1]].append(slot)
        routes[number] = [connection.source, *passed, connection.target]
    _untangle(columns, routes, {number for number, each in forward.items() if each.source_port != DEFAULT_PORT})
    return Grid(columns, routes)


def _untangle(columns: list[list[Slot]], routes: dict[int, list[Slot]], from_named_ports: set[int]) -> None:
    """Put each slot near the middle of those that feed it. Named ports lie below the default one."""
    feeders: dict[Slot, list[tuple[Slot, float]]] = defaultdict(list)
    for number, route in routes.items():
        for before, after in pairwise(route):
            feeders[after].append((before, 0.25 * (number in from_named_ports)))
    for left, right in pairwise(columns):
        rows = {slot: row for row, slot in enumerate(left)}
        right.sort(key={slot: fmean(rows[it] + below for it, below in feeders[slot]) for slot in right}.__getitem__)
