"""The commands that start a run, and those that attend to one."""

import gc
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from composer.cli.options import build_options, build_settings, file_argument, profile_option, run_options, run_settings
from composer.errors import UsageError

commands = click.Group()


@commands.command("run")
@file_argument
@run_options
@click.option("--watch", is_flag=True, help="Run it again whenever it, or one of its bricks, is saved.")
def run_command(file: Path, fresh: bool, forget: tuple[str, ...], resume: bool, json_logs: bool, watch: bool) -> None:
    """Run FILE as local processes, with no Docker."""
    settings = run_settings(file, fresh, forget, resume, json_logs)
    if watch:
        from composer.workflows.watch import run_on_every_save

        flags = ["--fresh"] * fresh + [f"--forget={name}" for name in forget] + ["--json-logs"] * json_logs
        return run_on_every_save(file, flags)
    if file.suffix == ".py":
        from composer.flow.driver import run_driver

        sys.exit(run_driver(file, settings))
    from composer.deploy.local.forking import warm_up

    warm_up()
    gc.set_threshold(50_000)  # imports leave no garbage
    from composer.workflows.run import run_file

    status = run_file(file, settings)
    gc.freeze()  # nor is any worth collecting as Python exits
    sys.exit(status)


@commands.command("up")
@build_options
@click.option("-d", "--detach", is_flag=True, help="Start the containers and return.")
@run_options
def up_command(
    file: Path, detach: bool, fresh: bool, forget: tuple[str, ...], resume: bool, json_logs: bool, **options: Any
) -> None:
    """Build, run in containers, and exit with the run's own status."""
    from composer.workflows.up import up

    sys.exit(up(file, build_settings(**options), run_settings(file, fresh, forget, resume, json_logs), detach))


@commands.command("stop")
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@profile_option
def stop_command(file: Path) -> None:
    """Suspend a run, so that the next start resumes it."""
    from composer.spec.books import book_file
    from composer.workflows.stop import stop

    book = book_file(file)
    ending = "is stopped." if book else "is stopped; the next start goes on with it."
    click.echo(f"{file} {ending if stop(book or file) else 'is not running.'}", err=True)


@commands.command("scale")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("counts", metavar="COMPONENT=N...", nargs=-1, required=True)
@profile_option
def scale_command(file: Path, counts: tuple[str, ...]) -> None:
    """Change replicas while it runs.

    Keyed state moves with its keys. The next start has the replicas that the file gives.
    """
    from composer.workflows.scale import read_counts, scale

    scale(file, wanted := read_counts(counts))
    for name, count in wanted.items():
        click.echo(f"{name} has {count} replica{'s' * (count != 1)}.", err=True)


@commands.command("status")
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@profile_option
@click.option("--json", "as_json", is_flag=True, help="Print it once, as JSON.")
@click.option("--once", is_flag=True, help="Print the table once, also on a terminal.")
@click.option("--on", "cluster", type=click.Choice(["kubernetes", "swarm"]), help="Ask the cluster that runs it.")
@click.option("--namespace", default="", help="Its Kubernetes namespace or Swarm stack.")
def status_command(file: Path, as_json: bool, once: bool, cluster: str | None, namespace: str) -> None:
    """Show rates, backlog, watermarks, errors and restarts."""
    from composer.workflows.report import report

    status = report(file, cluster, namespace)
    if as_json or once or not (status.worth_watching and sys.stdout.isatty()):
        click.echo(status.json if as_json else status.table)
        return
    from rich.live import Live
    from rich.text import Text

    with suppress(KeyboardInterrupt), Live(Text(status.table, no_wrap=True)) as live:
        while status.worth_watching:
            time.sleep(1)
            status = report(file, cluster, namespace)
            live.update(Text(status.table, no_wrap=True))


@commands.command("replay")
@file_argument
def replay_command(file: Path) -> None:
    """Feed the dead letters in again, adding to the output."""
    from composer.check.planning import plan
    from composer.workflows.replay import replay

    sys.exit(replay(plan(file)))


@commands.command("token")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@profile_option
@click.option("--renew", is_flag=True, help="Make a new token. The old one is refused after a restart.")
def token_command(file: Path, renew: bool) -> None:
    """Show or renew the token of a solution's endpoints.

    It is the same for local runs, containers and exports.
    """
    from composer.check.planning import plan
    from composer.deploy.token import ensure_token, needs_token

    planned = plan(file)
    if not needs_token(planned.blueprint):
        raise UsageError(f'{file} has no generated token: that is for an endpoint with neither "token" nor "public".')
    click.echo(ensure_token(planned.home, renew).read_text().strip())
    if renew:
        click.echo("A running solution keeps the old token: start it again, or export and deploy again.", err=True)


@commands.command("keys")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@profile_option
@click.option("--renew", is_flag=True, help="Make a new authority. No earlier certificate is accepted after a restart.")
def keys_command(file: Path, renew: bool) -> None:
    """Show or renew the keys of a solution's containers.

    It prints the folder that holds ca.pem, cert.pem and key.pem for your own gRPC clients.
    """

    from composer.deploy.keys import ensure_keys
    from composer.folders import home_of

    keys = ensure_keys(home_of(file), renew=renew)
    click.echo(keys.client)
    click.echo(f"Valid until {time.strftime('%Y-%m-%d', time.gmtime(keys.expires))}.", err=True)
    if renew:
        click.echo(
            "Running containers keep the old keys: run `compose up` again, or export and deploy again.", err=True
        )
