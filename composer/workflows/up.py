"""`compose up`: build, run in containers, and end with the run's own status."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from broker_runtime.books.programme import RESUME
from broker_runtime.engine.placement import Placement
from composer.build.images.progress import say
from composer.check.plan import Plan
from composer.deploy.console import Console, stdout_sinks
from composer.deploy.description.service import Deployment
from composer.deploy.docker import compose, containers
from composer.deploy.docker.log import ComposeLog
from composer.deploy.docker.process import COULD_NOT_RUN, compose_program, follow
from composer.deploy.docker.spelling import FROM_THE_SHELL
from composer.deploy.local.lock import stop_local_run
from composer.errors import ComposerError
from composer.selection import chosen_env_file, profile
from composer.workflows.books import up as books
from composer.workflows.books.starting import open_ledger, refuse_to_start
from composer.workflows.build import Build, BuildSettings, load, write_compose_file
from composer.workflows.rolling import note_deployed, roll_out
from composer.workflows.settings import RunSettings
from composer.workflows.status import conclude, stored_status
from composer.workflows.variables import names_in, take_from_env_file


def up(path: Path, build_settings: BuildSettings, settings: RunSettings, detach: bool = False) -> int:
    job = Build(path, build_settings)
    subject, env_file = job.subject, [f"--env-file={chosen}"] if (chosen := chosen_env_file()) else []
    command = [*compose_program(), *env_file, "--file", str(job.out / compose.FILE), "up"]
    if isinstance(subject, Plan):
        take_from_env_file(subject.root, names_in(subject.blueprint))  # Compose looks only beside its own file
    else:
        refuse_to_start(subject)
    images = load(job)
    goes_on = not (settings.fresh or settings.forget or settings.replay)
    if goes_on and isinstance(subject, Plan) and (running := roll_out(subject, images)):
        log = _log_of(subject, write_compose_file(job, images), settings.json_logs)
        return 0 if detach else _attach(command[:-1], subject, running, log, settings.json_logs)
    deployment = _take_over(job, images)
    launch = Placement(
        launch=os.urandom(8).hex(),
        fresh=settings.fresh,
        forget=settings.forget,
        replay=settings.replay,
        log_format=settings.log_format,
    )
    env = _environment_of(launch) | {RESUME: str(int(settings.resume))}

    if isinstance(subject, Plan):
        log = _log_of(subject, deployment, settings.json_logs)
        note_deployed(subject, images, launch.launch)
        with _ending_stragglers(subject.file, launch.launch):
            interrupted = _start([*command, "--detach"] if detach else command, env, subject.file, log)
        if not detach:
            return conclude(subject, stored_status(subject.file, launch.launch), settings.json_logs, interrupted)
    else:
        # Should Compose fail before the opening runs, the last start's verdicts must not pass for this one's.
        open_ledger(subject, settings.resume)
        if not detach:
            return books.attend(subject, command, env, settings.json_logs)
        if subject.programme.kind == "book":
            books.hand_over(subject, command, env)
        else:
            _start([*command, "--detach"], env, subject.file, ComposeLog(Console(settings.json_logs)))
    named = f"{path} --profile {profile()}" if profile() else path
    say(f"Started. See `compose status {named}`, and end it with `compose stop {named}`.")
    return 0


def _attach(program: list[str], plan: Plan, launch: str, log: ComposeLog, json_logs: bool) -> int:
    """To containers that an earlier start has left running."""
    with _ending_stragglers(plan.file, launch):
        env = _environment_of(Placement(launch=launch))
        interrupted = _start([*program, "logs", "--follow", "--tail=0"], env, plan.file, log)
    return conclude(plan, stored_status(plan.file, launch), json_logs, interrupted)


def _take_over(job: Build, images: dict[str, str]) -> Deployment:
    """From the containers of the last start."""
    subject = job.subject
    # The Compose process of a detached book would go on starting applications.
    was_attended = not isinstance(subject, Plan) and stop_local_run(subject.home)
    if containers.stop(subject.file) or was_attended:
        say("Stopped the containers that were running")
    deployment = write_compose_file(job, images)
    containers.remove_all_but(subject.file, [service.name for service in deployment.services])
    return deployment


def _start(command: list[str], env: dict[str, str], file: Path, log: ComposeLog) -> bool:
    """Returns whether a signal stopped it."""
    status, interrupted = follow(command, env, file, log)
    if status and not interrupted:
        containers.stop(file)
        raise ComposerError(COULD_NOT_RUN)
    return interrupted


def _log_of(plan: Plan, deployment: Deployment, json_logs: bool) -> ComposeLog:
    members = {service.name: service.member for service in deployment.services}
    return ComposeLog(Console(json_logs, members.values(), stdout_sinks(plan.blueprint)), members)


def _environment_of(launch: Placement) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in FROM_THE_SHELL}
    quiet = {"COMPOSE_IGNORE_ORPHANS": "true", "COMPOSE_MENU": "false"}
    return {**inherited, **launch.environment(), compose.RESTARTS: "0", **quiet}


@contextmanager
def _ending_stragglers(file: Path, launch: str) -> Iterator[None]:
    """Compose would wait for a model, which never exits, and for a member that was killed just as it left."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(0.2):
            status = stored_status(file, launch)
            if status and status.verdict and containers.connector_has_exited(file):
                containers.stop(file)
                return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
