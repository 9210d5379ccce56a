"""A position belongs to its source: what a start does when a source is no longer the one that was read.

Reference data is read again, as a join holds nothing else. For any other change, the user has to say what it means.
"""

from collections.abc import Collection

from broker_runtime.data.blueprint import Blueprint, Connection, Node
from broker_runtime.data.graph import downstream, reachable, upstream
from broker_runtime.engine.connector.roster import Seat
from broker_runtime.engine.wire.control import DATA, Origin, digest
from broker_runtime.errors import RunError

_CODE = "(code)"  # all else that decides what a component makes of its packets

Origins = dict[str, Origin]  # by component


def origins_of(blueprint: Blueprint, seats: dict[str, Seat]) -> Origins:
    origins, finite = {}, _finite_part(blueprint) if blueprint.endless else set()
    for node in blueprint.nodes:
        seat = seats[node.member(0)]
        origins[node.name] = dict(seat.origin)
        if node.name in finite:
            origins[node.name][_CODE] = digest([node.code_digest, node.mapping, node.gives, seat.fingerprint])
    return origins


def as_first_seen(now: Origins, first: Origins) -> Origins:
    """After a member's crash, the run goes on with the data that it has read, as it would have without the crash."""
    kept = {name: {key: it[key] for key in (DATA, _CODE) if key in it} for name, it in first.items()}
    return {name: origin | kept[name] for name, origin in now.items()}


def to_run_anew(blueprint: Blueprint, stored: Origins, now: Origins, with_state: Collection[str]) -> set[str]:
    """The components of an endless run that start over. Raises RunError where a source has changed otherwise."""
    anew: set[str] = set()
    for sources, components in _reference_data(blueprint):
        unknowable = any(blueprint.node(name).kind == "broker" and DATA not in now[name] for name in sources)
        changed = any(stored.get(name) != now[name] for name in components)
        if unknowable or changed or not components <= set(with_state):
            anew |= components
    for node in blueprint.nodes:
        if node.name in with_state and node.name not in anew:
            refuse_other_source(node, stored.get(node.name, {}), now[node.name])
    anew |= _behind_new_sources(blueprint, set(with_state) - anew)
    for connection in blueprint.connections:
        if connection.first:
            _refuse_half_forgotten(blueprint, connection, set(with_state) - anew)
    return anew


def refuse_other_source(node: Node, stored: Origin, now: Origin) -> None:
    changed = sorted(key for key in stored.keys() & now.keys() - {_CODE} if stored[key] != now[key])
    consent = digest([[stored[key], now[key]] for key in changed])[:8]
    if not changed or node.same_source == consent:
        return
    settings = " and ".join(f'"{key}"' for key in changed if key != DATA)
    what = f"has a position that belongs to another {settings}" if settings else "has read data that has changed since"
    raise RunError(
        f"{node.name} {what}. Undo the change; or start with --forget {node.name} to read the source from its "
        f'beginning; or add "same_source": "{consent}" to {node.name} to go on where it was.'
    )


def _finite_part(blueprint: Blueprint) -> set[str]:
    live = {node.name for node in blueprint.nodes if node.live}
    return {node.name for node in blueprint.nodes if not live & {node.name, *upstream(blueprint, node.name)}}


def _reference_data(blueprint: Blueprint) -> list[tuple[set[str], set[str]]]:
    """The sources of each part that does nothing but fill joins, and all its components with those joins."""
    finite = _finite_part(blueprint)
    sent = [it for it in blueprint.connections if it.source in finite]
    fills = [it for it in sent if it.target in finite or _fills(blueprint, it)]

    def neighbours(name: str) -> list[str]:
        return [it.target if it.source == name else it.source for it in fills if name in (it.source, it.target)]

    parts = []
    for part in {frozenset(reachable([name], neighbours)) for name in finite}:
        leaves = any(it.source in part and it not in fills for it in sent)
        publishes = any(not blueprint.outputs(name) for name in part & finite)
        if part - finite and not leaves and not publishes:
            parts.append(({name for name in part if not blueprint.inputs(name)}, set(part)))
    return parts


def _fills(blueprint: Blueprint, connection: Connection) -> bool:
    """An outer join also remembers which rows have found a partner."""
    join = blueprint.node(connection.target)
    is_lookup = join.uses == "join" and join.settings.get("wiring", {}).get("reference")
    return bool(is_lookup and connection.first and join.settings.get("how", "inner") in ("inner", "left"))


def _behind_new_sources(blueprint: Blueprint, with_state: set[str]) -> set[str]:
    """What lies behind a forgotten finite source has ended, and must take packets again."""
    finite = _finite_part(blueprint)
    new = {name for name in finite - with_state if not blueprint.inputs(name)}
    behind = {name for source in new for name in downstream(blueprint, source)} & finite
    for name in sorted(behind & with_state):
        others = sorted(it for it in upstream(blueprint, name) - new if not blueprint.inputs(it))
        if others and blueprint.node(name).kind != "sink":
            raise RunError(f"{name} has to start over, and needs all its input for that. Add --forget {others[0]}.")
    return behind


def _refuse_half_forgotten(blueprint: Blueprint, first: Connection, with_state: set[str]) -> None:
    """What was read first lives on only in its receiver's state."""
    senders = {first.source, *upstream(blueprint, first.source)}
    sources = {name for name in senders if not blueprint.inputs(name)}
    if first.target not in with_state and (read := sorted(sources & with_state)):
        raise RunError(f"{first.target} starts with no state, and so needs {read[0]} again. Add --forget {read[0]}.")
    if first.target in with_state and blueprint.node(first.target).uses == "join" and sources - with_state:
        raise RunError(f"{first.target} would hold its old reference data beside the new. Add --forget {first.target}.")
