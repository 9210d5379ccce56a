"""Who reaches whom in a blueprint."""

from collections.abc import Callable

from broker_runtime.blueprint import Blueprint


def upstream(blueprint: Blueprint, name: str) -> set[str]:
    return _reach(name, lambda at: [connection.source for connection in blueprint.inputs(at)])


def downstream(blueprint: Blueprint, name: str) -> set[str]:
    return _reach(name, lambda at: [connection.target for connection in blueprint.outputs(at)])


def feeders_of_loop(blueprint: Blueprint, name: str) -> set[str]:
    """The components outside the loop through `name` that send into it."""
    loop = upstream(blueprint, name) & downstream(blueprint, name)
    return {connection.source for connection in blueprint.connections if connection.target in loop} - loop


def carries_time(blueprint: Blueprint, name: str) -> bool:
    return any(blueprint.node(source).event_time for source in upstream(blueprint, name) | {name})


def _reach(start: str, neighbours: Callable[[str], list[str]]) -> set[str]:
    reached: set[str] = set()
    frontier = [start]
    while frontier:
        fresh = set(neighbours(frontier.pop())) - reached
        reached |= fresh
        frontier += fresh
    return reached
