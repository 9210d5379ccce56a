"""The positions that incremental brokers carry from a finished run into the next.

A run's last checkpoint holds the positions and the receipts of its output, and is always published in the end.
So the two move together.
"""

from broker_runtime.data.blueprint import Blueprint
from broker_runtime.data.graph import downstream
from broker_runtime.engine.connector.records import Checkpoint, Run
from broker_runtime.errors import RunError


def carried_on(run: Run, checkpoint: Checkpoint, blueprint: Blueprint) -> dict[str, bytes]:
    """What the run after `run` begins with. Raises RunError where a broker seems to have been renamed."""
    carried = dict(run.carried)
    if checkpoint.final:
        carried |= {member: checkpoint.states[member] for member in run.incremental}
    for node in (node for node in blueprint.nodes if node.incremental):
        if (before := sum(member.partition(".")[0] == node.name for member in carried)) not in (0, node.replicas):
            raise RunError(
                f"Earlier runs shared the source of {node.name} among {before}, and each kept its own position. Give "
                f'it "replicas": {before} again, or start with --fresh to take everything again.'
            )
    gone = [member for member in carried if member not in blueprint.incremental]
    new = [member for member in blueprint.incremental if member not in carried]
    if gone and new:
        raise RunError(
            f"Earlier runs kept the position of {gone[0]}, and {new[0]} has none. If it was renamed, give it its name "
            f"back. If it is another source, run once without {new[0]}, or start with --fresh to take everything again."
        )
    return {member: state for member, state in carried.items() if member not in gone}


def state_left_behind(blueprint: Blueprint, component: str, names: list[str]) -> str:
    """Why a finite run must not publish what `component` makes of this state, if the next would go on without it."""
    node = blueprint.node(component)
    for broker in (it.name for it in blueprint.nodes if it.incremental and not node.per_run):
        fed = {broker, *downstream(blueprint, broker)}
        if component in fed and not _needs_no_earlier_run(blueprint, component, fed):
            return (
                f"{component} keeps state ({', '.join(names)}), which begins anew with each run, and {broker} is "
                "incremental. So its results would leave out all that earlier runs took. To keep the state, give "
                f'{broker} "poll" in place of "incremental"; to read everything each time, remove "incremental". '
                f'If its results are meant to cover one run alone, give {component} "per_run": true.'
            )
    return ""


def _needs_no_earlier_run(blueprint: Blueprint, component: str, fed: set[str]) -> bool:
    """A join's reference data is read whole by each run, and a collator reports a packet that has no partner."""
    node = blueprint.node(component)
    if "wiring" not in node.settings:
        return False
    has_reference = any(way.first and way.source not in fed for way in blueprint.inputs(component))
    return node.uses == "collator" or (node.uses == "join" and has_reference)
