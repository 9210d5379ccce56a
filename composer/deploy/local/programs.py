"""A solution as processes on this machine, joined by Unix sockets in a private folder."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from broker_runtime.data.blueprint import CONNECTOR, Blueprint, Node
from broker_runtime.engine.placement import PREFIX, Placement
from broker_runtime.system.variables import references
from composer.check.environments import interpreter_for
from composer.check.plan import Part, Plan
from composer.deploy.console import stdout_sinks
from composer.errors import UsageError
from composer.folders import CONNECTOR_REQUIREMENTS, REMOTE_STATE_REQUIREMENTS
from composer.tuning import ENVIRONMENT

# A solution may refer to these, but they are no secret, and any process may need them.
EVERYONES = {"HOME", "LANG", "LOGNAME", "PATH", "PWD", "TMPDIR", "TZ", "USER"}


@dataclass(frozen=True)
class Program:
    name: str
    command: list[str]
    environment: dict[str, str]
    owns_stdout: bool = False  # what it prints is the run's output, and gets no label

    @property
    def address(self) -> str:
        return self.environment.get(f"{PREFIX}ADDRESS", "")


def programs(
    plan: Plan, staged: dict[str, Path], shared: Placement, sockets: Path, replicas: Mapping[str, int]
) -> list[Program]:
    """The connector, and then every member. `replicas` are in place of the solution's."""
    for node in plan.blueprint.nodes:
        if node.kind == "service" and "image" in node.settings:
            mend = 'Use `compose up`; or start the model yourself, and give its "address".'
            raise UsageError(
                f"{plan.file.name}: {node.name} is an image, and `compose run` starts no container. {mend}"
            )
    shared = replace(shared, connector=f"unix:{sockets / CONNECTOR}", scratch=str(sockets), sockets=str(sockets))
    connector = replace(shared, listen=shared.connector)
    command = [connectors_python(plan.blueprint), "-P", "-m", "broker_runtime.engine.connector"]
    found = [Program(CONNECTOR, command, _environment(plan.blueprint, None, connector))]
    printers = stdout_sinks(plan.blueprint)
    for number, node in enumerate(plan.blueprint.scaled(replicas).leads):
        command = [str(interpreter_for(plan.part_of(node.name))), "-P", str(staged[node.name] / "wrapper.py")]
        for replica, member in enumerate(node.members):
            address = f"unix:{sockets}/{number}.{replica}"
            placement = replace(shared, replica=replica, listen=address, address=address)
            found.append(Program(member, command, _environment(plan.blueprint, node, placement), member in printers))
    return found


def connectors_python(blueprint: Blueprint) -> str:
    needs = (*CONNECTOR_REQUIREMENTS, *REMOTE_STATE_REQUIREMENTS) if blueprint.state_is_remote else ()
    return str(interpreter_for(Part(CONNECTOR, requirements=needs)))


def _environment(blueprint: Blueprint, node: Node | None, placement: Placement) -> dict[str, str]:
    nodes = blueprint.group(node.name) if node else []
    borrowed = [mount.source for each in nodes for _, mount in blueprint.borrowed_by(each)]
    used: list[object] = [[each.settings, each.env] for each in nodes] or [blueprint.state, blueprint.storage]
    own = dict(references([used, borrowed]))
    others = {name for _, name, _ in blueprint.variables} - own.keys() - EVERYONES
    placing = {PREFIX + name.upper() for name in Placement.__struct_fields__}
    inherited = {name: value for name, value in os.environ.items() if name not in others | placing}
    # Some variables count only if they are there when Python starts. The member fills in the rest itself.
    fixed = {name: value for each in nodes for name, value in each.env.items() if "${" not in value}
    return ENVIRONMENT | inherited | fixed | placement.environment()
