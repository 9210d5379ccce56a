"""Who reaches whom in a blueprint."""

from collections.abc import Callable, Iterable

from broker_runtime.data.blueprint import Blueprint


def upstream(blueprint: Blueprint, name: str) -> set[str]:
    return reachable([name], lambda at: [connection.source for connection in blueprint.inputs(at)])


def downstream(blueprint: Blueprint, name: str) -> set[str]:
    return reachable([name], lambda at: [connection.target for connection in blueprint.outputs(at)])


def feeders_of_loop(blueprint: Blueprint, name: str) -> set[str]:
    """The components outside the loop through `name` that send into it."""
    loop = upstream(blueprint, name) & downstream(blueprint, name)
    return {connection.source for connection in blueprint.connections if connection.target in loop} - loop


def key_fields(blueprint: Blueprint, name: str) -> tuple[str, ...]:
    """Those by which its packets are grouped, as the first such connection names them."""
    return next((each.fields for each in blueprint.inputs(name) if each.grouping == "fields"), ())


def carries_time(blueprint: Blueprint, name: str) -> bool:
    return any(blueprint.node(source).event_time for source in upstream(blueprint, name) | {name})


def time_fields(blueprint: Blueprint, name: str, known: dict[str, set[str]] | None = None) -> set[str]:
    """The fields that carry time in what `name` sends, if users' bricks keep their names."""
    known = {} if known is None else known
    if name not in known:
        node, known[name] = blueprint.node(name), set()
        ready_made = node.uses if "wiring" in node.settings else ""
        inputs = [it for it in blueprint.inputs(name) if not (ready_made == "join" and it.target_port == "right")]
        fields = {field for connection in inputs for field in time_fields(blueprint, connection.source, known)}
        if ready_made == "mapper":
            renamed = {source: target for target, source in node.settings["mapping"].items()}
            fields = {renamed.get(field, field) for field in fields}
        own = node.event_time.field if node.event_time else "end" if ready_made.endswith("-window") else None
        known[name] = {own} if own else fields
    return known[name]


def reachable(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    """In one step or more, so a start is among them only if a way leads back to it."""
    reached: set[str] = set()
    frontier = list(starts)
    while frontier:
        fresh = set(neighbours(frontier.pop())) - reached
        reached |= fresh
        frontier += fresh
    return reached
