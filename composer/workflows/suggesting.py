"""Which components would cost less `together`: quick bricks whose packets would then pass by reference."""

import ast
import json
from contextlib import suppress

from broker_runtime.api.types import ANY
from broker_runtime.data.blueprint import Connection
from broker_runtime.data.graph import reachable
from broker_runtime.engine.connector.records import Load, Status
from composer.check.plan import Plan
from composer.workflows.insight import WORTH_MEASURING

LINKS_COST = 3e-6  # seconds a packet; a brick that needs less spends most of that on its links


def group_notes(plan: Plan, status: Status) -> list[str]:
    if all(member.beat.times.total < WORTH_MEASURING for member in status.members.values()):
        return []
    quick = {name for name, load in status.loads.items() if _is_quick(load)}
    start = status.bottleneck or max(status.loads, key=lambda name: status.loads[name].busy, default="")
    costly = [
        way for way in plan.blueprint.connections if {way.source, way.target} <= quick and _would_refer(plan, way)
    ]
    pairs = [{way.source, way.target} for way in costly]
    group = reachable([start], lambda name: [other for pair in pairs if name in pair for other in pair])
    if len(names := [node.name for node in plan.blueprint.nodes if node.name in group]) < 2:
        return []
    saving = "they would share one core, and need less processor time in all"
    return [f'Links take much of the time. With "together": {json.dumps([names])} {saving}.']


def _is_quick(load: Load) -> bool:
    """On a crowded machine, only its processor time shows that."""
    return (load.seconds_each or LINKS_COST) < LINKS_COST or 0 < load.cores < load.rate * LINKS_COST


def _would_refer(plan: Plan, way: Connection) -> bool:
    source, target = ends = plan.blueprint.node(way.source), plan.blueprint.node(way.target)
    if any(it.together or it.kind != "brick" or it.dialect or it.live or it.scaling or it.replicas > 1 for it in ends):
        return False
    is_untyped = target.takes == ANY or target.takes.kind == "map"
    return is_untyped and len(plan.blueprint.outputs(source.name)) == 1 and _gives_own_dicts(plan, source.name)


def _gives_own_dicts(plan: Plan, name: str) -> bool:
    from broker_runtime.engine.step.handling import handling_in

    part, takes_packet = plan.parts[name], bool(plan.blueprint.inputs(name))
    assert part.entry
    path, brick = f"/{part.entry.module.replace('.', '/')}.py", part.entry.name
    with suppress(OSError, SyntaxError, StopIteration):
        module = ast.parse(next(file for own, file in part.sources.items() if f"/{own}".endswith(path)).read_bytes())
        defined = (it for it in module.body if isinstance(it, ast.ClassDef | ast.FunctionDef))
        found = next(it for it in defined if it.name in ([brick] if brick else ["process", "Brick"]))
        if isinstance(found, ast.FunctionDef):
            return handling_in(found, takes_packet, is_method=False).gives_own
        method = next(it for it in found.body if isinstance(it, ast.FunctionDef) and it.name == "process")
        return handling_in(method, takes_packet, is_method=True).gives_own
    return False
