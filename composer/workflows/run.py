"""Runs a solution or a book as local processes."""

import os
import tempfile
from functools import partial
from pathlib import Path

from broker_runtime.data.blueprint import dump_blueprint
from broker_runtime.engine.placement import Placement
from broker_runtime.serving.endpoint.paths import WATCHED
from composer.build.codegen.stage import stage
from composer.check.plan import Plan
from composer.deploy.dead_letters import settle_claims
from composer.deploy.local.lock import only_run
from composer.deploy.local.log import RunLog
from composer.deploy.local.programs import programs
from composer.deploy.local.supervisor import Supervisor
from composer.deploy.token import ensure_token, needs_token
from composer.errors import UsageError
from composer.folders import letters_folder, results_folder
from composer.generated import write_if_changed
from composer.selection import in_profile
from composer.workflows.attending import Attending
from composer.workflows.debug import for_debugging, with_terminal
from composer.workflows.settings import RunSettings
from composer.workflows.status import conclude, stored_status
from composer.workflows.validate import checked
from composer.workflows.variables import require_variables


def run_file(path: Path, settings: RunSettings) -> int:
    subject = checked(path)
    if isinstance(subject, Plan):
        return run(subject, settings)
    if settings.debug:
        raise UsageError(f"{path} is a book, and --debug is for one solution. Name that solution's file.")
    from composer.workflows.books.local import run_book

    return run_book(subject, settings)


def run(plan: Plan, settings: RunSettings) -> int:
    """Returns the run's exit status."""
    plan = for_debugging(plan) if settings.debug else plan
    require_variables(plan)
    plan.home.mkdir(parents=True, exist_ok=True)
    write_if_changed(plan.home.parent / ".gitignore", b"*\n")
    settle_claims(plan.root)
    with only_run(plan.home), tempfile.TemporaryDirectory(prefix="compose-") as sockets:
        if plan.names_models:
            from composer.build.models import fetch_models

            fetch_models(plan)
        placement = _placement(plan, settings)
        staged = stage(plan, plan.home / "staged")
        write_if_changed(Path(placement.blueprint), dump_blueprint(plan.blueprint))
        everyone = partial(programs, plan, staged, placement, Path(sockets))
        renewal = None
        if os.environ.get(WATCHED):
            from composer.workflows.renewal import Renewal

            renewal = Renewal(plan, placement, Path(sockets), everyone)
        first = with_terminal(plan, everyone({})) if settings.debug else everyone({})
        supervisor = Supervisor(first, plan.root, Path(sockets), RunLog(plan.home), settings.json_logs)
        status = partial(stored_status, plan.file, placement.launch)
        quiet = settings.json_logs or settings.debug
        attending = Attending(status, supervisor, renewal.programs if renewal else everyone, quiet)
        supervisor.run(partial(renewal.attend, supervisor, status, attending) if renewal else attending)
        return conclude(
            plan, stored_status(plan.file, placement.launch), settings.json_logs, supervisor.interruptions > 0
        )


def _placement(plan: Plan, settings: RunSettings) -> Placement:
    return Placement(
        blueprint=str(plan.home / "blueprint.json"),
        keys=str(ensure_token(plan.home).parent) if needs_token(plan.blueprint) else "",
        root=str(plan.root),
        state=str(plan.home / "state"),
        cache=str(results_folder(plan.file, plan.blueprint.state)),
        dead_letters=str(settings.dead_letters or letters_folder(plan.file, plan.blueprint.state)),
        solution=in_profile(plan.file.name),
        launch=os.urandom(8).hex(),
        fresh=settings.fresh,
        forget=settings.forget,
        replay=settings.replay,
        log_format=settings.log_format,
        patience=Placement.from_environment().patience,
    )
