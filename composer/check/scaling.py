"""Whose replicas may change while the run goes on."""

from collections.abc import Mapping

from broker_runtime.data.blueprint import Blueprint
from broker_runtime.data.graph import downstream, key_fields
from broker_runtime.serving.endpoint.paths import on_request_paths
from composer.check.draft import Draft
from composer.spec.keys import ReplicaRange
from composer.spec.model import Link, Solution
from composer.spec.report import Report


def settle_scaling(solution: Solution, drafts: Mapping[str, Draft], links: list[Link], report: Report) -> None:
    blueprint = Blueprint(
        name="", nodes=[it.node for it in drafts.values()], connections=[it.connection for it in links]
    )
    for draft in drafts.values():
        node = draft.node
        node.fixed = _why_fixed(draft, blueprint)
        node.knows_replica = bool(draft.findings and draft.findings.knows_replica)
        if node.fixed and draft.component.keys.replicas is None:
            node.scaling = None  # of the solution's range, it keeps the least
        if node.scaling and node.fixed and not draft.miswired:
            report.refuse(draft.at / "replicas", f"These cannot follow the load: {node.fixed}. Write a number.")
    written = [(it.at, it.component.keys.replicas) for it in drafts.values()]
    for at, replicas in [(solution.at, solution.defaults.replicas), *written]:
        if isinstance(replicas, ReplicaRange) and replicas.min > replicas.max:
            report.refuse(at / "replicas", '"min" is above "max". Swap them.')


def _why_fixed(draft: Draft, blueprint: Blueprint) -> str:
    node, inputs = draft.node, blueprint.inputs(draft.name)
    if node.together:
        return 'it runs "together" with others'
    if draft.is_source:
        return "each replica of a source has a position of its own"
    if node.kind == "sink":
        return "each replica of a sink keeps track of what it has delivered"
    if node.kind == "service" and ("image" in node.settings or not node.has_step):
        return "each replica has its own model, or its own stream to it"
    if node.dialect in ("erdos", "pyleus"):
        return "it was written for a system with a fixed number of tasks"
    if any(way.first and way.grouping is None for way in inputs):
        return 'each would get only a share of the input that is marked "first", which needs "grouping": "all"'
    if node.name in on_request_paths(blueprint) and any(way.grouping == "all" for way in inputs):
        return "each gets every request"
    if draft.component.ready_made and (why := _why_one(draft, blueprint)):
        return why
    later = map(blueprint.node, sorted(downstream(blueprint, node.name)))
    if pairing := [it.name for it in later if it.uses == "collator" and not it.settings.get("key")]:
        return f'they would change the order by which {pairing[0]} pairs packets, as it has no "key"'
    return ""


def _why_one(draft: Draft, blueprint: Blueprint) -> str:
    """The key of a ready-made brick is its grouping, unless a brick with one replica was given another."""
    key, fields = draft.node.settings.get("key"), key_fields(blueprint, draft.name)
    groupings = {way.grouping for way in blueprint.inputs(draft.name)}
    if draft.node.uses in ("mapper", "splitter") or (key and groupings == {"fields"} and _covers(key, fields, draft)):
        return ""
    return 'its connection has another "grouping" than its key' if key else 'it has no "key" to share its packets by'


def _covers(key: str | list[str], fields: tuple[str, ...], draft: Draft) -> bool:
    keys = (key, draft.node.settings.get("right_key") or key)
    return list(fields) in [[it] if isinstance(it, str) else it for it in keys]
