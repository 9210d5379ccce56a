"""`compose up`: build, run in containers, and end with the run's own status."""

import contextlib
import os
import uuid
from pathlib import Path

from broker_runtime.engine.placement import Placement
from composer.build.images.progress import say
from composer.deploy import compose
from composer.deploy.compose_log import ComposeLog
from composer.deploy.compose_models import once
from composer.deploy.compose_process import compose_program, follow
from composer.deploy.console import Console, stdout_sinks
from composer.deploy.deployment import FROM_THE_SHELL
from composer.errors import ComposerError
from composer.workflows.build import Build, BuildSettings, load
from composer.workflows.status import conclude, stored_status
from composer.workflows.variables import names_in, take_from_env_file


def up(
    path: Path,
    settings: BuildSettings,
    detach: bool = False,
    fresh: bool = False,
    json_logs: bool = False,
) -> int:
    job = Build(path, settings)
    command = [*compose_program(), "--file", str(job.out / compose.FILE), "up"]
    take_from_env_file(job.plan.root, names_in(job.plan.blueprint.nodes))  # Compose looks only beside its own file
    images = load(job)
    if compose.stop(job.plan.file):
        say("Stopped the containers that were running")
    deployment = compose.write(job.plan, images, job.out)
    members = {it.name: it.member for it in deployment.services} | {it.name: it.title for it in deployment.models}
    compose.remove_all_but(job.plan.file, members)
    log = ComposeLog(Console(json_logs, members.values(), stdout_sinks(job.plan.blueprint)), members)

    launch = Placement(launch=uuid.uuid4().hex, fresh=fresh, log_format="json" if json_logs else "text")
    env = environment_of(launch)
    with ending_stragglers(job.plan.file, launch.launch):
        status, interrupted = follow([*command, "--detach"] if detach else command, env, job.plan.file, log)
    if status and not interrupted:
        compose.stop(job.plan.file)
        raise ComposerError("Docker Compose could not run the containers, for the reason above.")
    if detach:
        say(f"Started. See `compose status {path}`, and end it with `compose stop {path}`.")
        return 0
    return conclude(job.plan, launch.launch, json_logs, interrupted)


def environment_of(launch: Placement) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in FROM_THE_SHELL}
    return {**inherited, **launch.environment(), "COMPOSE_IGNORE_ORPHANS": "true", "COMPOSE_MENU": "false"}


def ending_stragglers(file: Path, launch: str) -> contextlib.AbstractContextManager[None]:
    """Compose would wait for a model, which never exits, and for a member that was killed just as it left."""

    def is_over() -> bool:
        return bool((status := stored_status(file, launch)) and status.verdict) and compose.connector_has_exited(file)

    return once(is_over, lambda: compose.stop(file))
