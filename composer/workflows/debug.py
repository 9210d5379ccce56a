"""`compose run --debug`: the same solution, with all of its bricks in one process that has the terminal."""

import dataclasses

from msgspec.structs import replace

from broker_runtime.data.blueprint import Node
from broker_runtime.system.debugging import SWITCH
from composer.check.environments import InstallError, interpreter_for
from composer.check.plan import Plan
from composer.deploy.local.programs import Program
from composer.errors import UsageError


def for_debugging(plan: Plan) -> Plan:
    """Each brick has one replica, makes one call at a time, and may take for ever over it."""
    bricks = [node for node in plan.blueprint.nodes if node.kind == "brick" and node.dialect not in ("erdos", "pyleus")]
    if not bricks:
        raise UsageError(f"{plan.file.name} has no brick that could be debugged. Run it without --debug.")
    _refuse_two_environments(plan, bricks)
    calm = {"replicas": 1, "scaling": None, "fixed": "it is being debugged", "in_flight": 1, "timeout": None}
    nodes = [
        replace(node, together=bricks[0].name, **calm) if node in bricks else replace(node, together="")
        for node in plan.blueprint.nodes
    ]
    plan = dataclasses.replace(plan, blueprint=replace(plan.blueprint, nodes=nodes))
    try:
        interpreter_for(plan.part_of(bricks[0].name))
    except InstallError as error:
        cause = str(error).partition("\n")[2]
        raise UsageError(f"--debug runs all bricks in one process, but their requirements conflict.\n{cause}") from None
    return plan


def with_terminal(plan: Plan, programs: list[Program]) -> list[Program]:
    leads = {node.together for node in plan.blueprint.nodes}
    return [
        dataclasses.replace(it, environment=it.environment | {SWITCH: "1"}) if it.name in leads else it
        for it in programs
    ]


def _refuse_two_environments(plan: Plan, bricks: list[Node]) -> None:
    first: dict[str, tuple[str, str]] = {}
    for node in bricks:
        python = plan.parts[node.name].python
        for name, value in (node.env | ({'"python"': python} if python else {})).items():
            if (other := first.setdefault(name, (node.name, value)))[1] != value:
                raise UsageError(
                    f"--debug runs all bricks in one process, but {other[0]} and {node.name} differ in {name}. "
                    "Give both the same, or call one of them with composer.testing.run_brick."
                )
