"""The positions that incremental brokers carry from a finished run into the next.

A run's last checkpoint holds the positions and the receipts of its output, and is always published in the end.
So the two move together.
"""

from broker_runtime.data.blueprint import Blueprint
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
