"""`compose up` on a solution that is serving: the changed components are replaced while it goes on."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from broker_runtime.data.blueprint import CONNECTOR
from broker_runtime.engine.wire.control import digest
from broker_runtime.serving.endpoint.paths import is_endpoint
from broker_runtime.system.files import write_atomically
from composer.build.images.engine import reporting
from composer.build.images.progress import say
from composer.check.plan import Plan
from composer.deploy.description.service import Config, Deployment, Secret, revision_of
from composer.deploy.description.solution import describe_solution
from composer.deploy.docker.containers import own_containers
from composer.deploy.docker.spelling import MEMBER_LABEL
from composer.deploy.docker.successors import Successor, is_left_over
from composer.deploy.versions import MORE_HAS_CHANGED, Version, serves, version_of
from composer.errors import ComposerError
from composer.workflows.status import stored_status

LOOK_EVERY = 0.1
FRESH = 5.0  # seconds in which a running connector renews its status


class Deployed(msgspec.Struct):
    launch: str
    version: Version
    format_version: int = 1


def note_deployed(plan: Plan, images: Mapping[str, str], launch: str) -> None:
    if serves(plan.blueprint):
        deployed = Deployed(launch, _version(plan, images, describe_solution(plan, images)))
        write_atomically(plan.home / "deployed.json", msgspec.json.encode(deployed))


def roll_out(plan: Plan, images: Mapping[str, str]) -> str:
    """Returns the launch that now runs this version; nothing where the solution must be started anew."""
    if not (running := _running(plan)):
        return ""
    deployment = describe_solution(plan, images)
    version = _version(plan, images, deployment)
    changed, containers = version.changed_from(running.version), own_containers(plan.file)
    if version.frame != running.version.frame or any(map(is_left_over, containers)):
        say(MORE_HAS_CHANGED)
        return ""
    if fronts := sorted(name for name in changed if plan.blueprint.node(name).published_ports):
        say(f"{fronts[0]} has changed, and Docker gives a port to one container alone. So it stops and starts again")
        return ""
    if changed:
        say(f"Starting the new version of {', '.join(sorted(changed))} beside the old one")
        members = {it["Labels"].get(MEMBER_LABEL, ""): it["Id"] for it in containers}
        with reporting("start the new version"):
            _replace(
                plan, images, deployment, running.launch, {m: it for m, it in members.items() if _of(m) in changed}
            )
    say("The new version is serving" if changed else "Nothing that runs has changed")
    note_deployed(plan, images, running.launch)
    return running.launch


def _replace(plan: Plan, images: Mapping[str, str], deployment: Deployment, launch: str, old: dict[str, str]) -> None:
    """`old` has the containers, by member."""
    [config] = deployment.mounted(Config)
    # The file that the old containers have must stay as it is, in case they are needed.
    (blueprint := plan.home / "versions" / f"{digest(config.content)}.json").parent.mkdir(exist_ok=True)
    blueprint.write_bytes(config.content)
    variables = {_of(it.member): {name: os.environ.get(name) for name in it.variables} for it in deployment.services}
    status = stored_status(plan.file, launch)
    working = {name for name in status.members if name in old} if status else set()
    cohort = sum(len(plan.blueprint.housemates(member)) for member in working)
    started: dict[str, Successor] = {}
    try:
        for member, container in old.items():
            started[member] = Successor.start(container, images[_of(member)], variables[_of(member)], blueprint, cohort)
        _await(plan.file, launch, {member: started[member] for member in working})
    except BaseException:
        for successor in started.values():
            successor.remove()
        raise
    for successor in started.values():
        successor.take_over()


def _await(file: Path, launch: str, successors: dict[str, Successor]) -> None:
    while True:
        status = stored_status(file, launch)
        if status and status.verdict:
            raise ComposerError(f"The run has ended as the new version took over. {status.verdict.message}")
        if status and all(status.members[member].address == it.address for member, it in successors.items()):
            return
        for member, successor in successors.items():
            if not successor.is_running:
                mend = "The old version goes on serving."
                raise ComposerError(f"The new version of {member} did not start. {mend}\n{successor.log()}".strip())
        time.sleep(LOOK_EVERY)


def _running(plan: Plan) -> Deployed | None:
    with suppress(OSError, msgspec.DecodeError):
        deployed = msgspec.json.decode((plan.home / "deployed.json").read_bytes(), type=Deployed)
        status = stored_status(plan.file, deployed.launch)
        is_up = status and status.phase == "running" and time.time() < status.updated + FRESH
        return deployed if is_up and serves(plan.blueprint) and own_containers(plan.file) else None
    return None


def _version(plan: Plan, images: Mapping[str, str], deployment: Deployment) -> Version:
    """A successor is a copy of its container, so all that describes that belongs to the frame."""
    own = {node.name: images.get(node.name) for node in plan.blueprint.nodes if not is_endpoint(node)}
    version = version_of(plan.blueprint, plan.root, own, endpoints_follow=True)
    shapes = [
        replace(
            it, revision="", image="", variables={}, volumes=tuple(v for v in it.volumes if not isinstance(v, Config))
        )
        for it in deployment.services
    ]
    frame = [version.frame, repr(shapes), revision_of(deployment.mounted(Secret)), images[CONNECTOR]]
    return Version(digest(frame), version.components)


def _of(member: str) -> str:
    return member.partition(".")[0]
