"""The commands that start a run."""

import gc
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from composer.cli.options import (
    build_options,
    build_settings,
    file_argument,
    profile_option,
    public_option,
    run_options,
    run_settings,
)
from composer.errors import UsageError

commands = click.Group()


def _on_kubernetes(command: Any) -> Any:
    on = click.option(
        "--on", "cluster", type=click.Choice(["kubernetes"]), help="In the cluster that kubectl points at."
    )
    return on(click.option("--namespace", default="", help="Its namespace there.")(command))


@commands.command("run")
@file_argument
@run_options
@click.option(
    "--limit",
    type=click.IntRange(1),
    metavar="N",
    help="Try N packets a source, away from real outputs and state.",
)
@click.option("--watch", is_flag=True, help="Run it again whenever it, or one of its bricks, is saved.")
@click.option("--debug", is_flag=True, help="Run all bricks in one process, and stop at breakpoint() and at errors.")
def run_command(
    file: Path,
    fresh: bool,
    forget: tuple[str, ...],
    resume: bool,
    json_logs: bool,
    watch: bool,
    debug: bool,
    limit: int | None,
) -> None:
    """Run FILE as local processes, with no Docker."""
    settings = replace(run_settings(file, fresh, forget, resume, json_logs), debug=debug)
    if watch and debug:
        raise UsageError("--watch would end the run while you are in the debugger. Give one of the two.")
    if watch:
        from composer.workflows.watch import run_on_every_save

        flags = ["--fresh"] * fresh + [f"--forget={name}" for name in forget] + ["--json-logs"] * json_logs
        flags += [f"--limit={limit}"] if limit else []
        return run_on_every_save(file, flags)
    if file.suffix == ".py" and not limit:
        from composer.flow.driver import run_driver

        sys.exit(run_driver(file, settings))
    from composer.deploy.local.forking import warm_up

    warm_up()
    gc.set_threshold(50_000)  # imports leave no garbage
    if limit:
        from composer.workflows.trial import run_trial

        status = run_trial(file, limit, settings)
    else:
        from composer.workflows.run import run_file

        status = run_file(file, settings)
    gc.freeze()  # nor is any worth collecting as Python exits
    sys.exit(status)


@commands.command("up")
@build_options
@click.option("-d", "--detach", is_flag=True, help="Start the containers and return.")
@run_options
@_on_kubernetes
@public_option
@click.option("--registry", default="", metavar="HOST/PREFIX", help="Where to push the images for Kubernetes.")
def up_command(file: Path, detach: bool, cluster: str | None, namespace: str, registry: str, **options: Any) -> None:
    """Build, run in containers, and exit with the run's own status."""
    settings = run_settings(file, *map(options.pop, ("fresh", "forget", "resume", "json_logs")))
    if cluster:
        from composer.workflows import up_on_kubernetes

        sys.exit(up_on_kubernetes.up(file, build_settings(**options), settings, detach, namespace, registry))
    if namespace or registry:
        raise click.UsageError("--namespace and --registry are for --on kubernetes.")
    from composer.workflows.up import up

    sys.exit(up(file, build_settings(**options), settings, detach))


@commands.command("token")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@profile_option
@click.option("--renew", is_flag=True, help="Make a new token. The old one is refused after a restart.")
@_on_kubernetes
def token_command(file: Path, renew: bool, cluster: str | None, namespace: str) -> None:
    """Show or renew the token of a solution's endpoints.

    It is the same for local runs and containers. A cluster keeps the one that it was first given.
    """
    from composer.check.planning import plan
    from composer.deploy.token import ensure_token, needs_token

    planned = plan(file)
    if not needs_token(planned.blueprint):
        raise UsageError(f'{file} has no generated token: that is for an endpoint with neither "token" nor "public".')
    if cluster:
        from composer.workflows.kubernetes import send_keys, token_there

        if renew:
            send_keys(file, namespace, replace=(ensure_token(planned.home, renew).name,))
        click.echo(token_there(file, namespace))
    else:
        click.echo(ensure_token(planned.home, renew).read_text().strip())
    if renew:
        click.echo("A running solution keeps the old token: start it again, or export and deploy again.", err=True)


@commands.command("keys")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@profile_option
@click.option("--renew", is_flag=True, help="Make a new authority. No earlier certificate is accepted after a restart.")
@_on_kubernetes
def keys_command(file: Path, renew: bool, cluster: str | None, namespace: str) -> None:
    """Show or renew the keys of a solution's containers.

    It prints the folder that holds ca.pem, cert.pem and key.pem for your own gRPC clients.
    With --on kubernetes, it gives the cluster keys if that has none.
    """
    from composer.deploy.keys import ensure_keys
    from composer.folders import home_of

    if cluster:
        from composer.workflows.kubernetes import provide_keys

        return click.echo(provide_keys(file, namespace, renew), err=True)
    keys = ensure_keys(home_of(file), renew=renew)
    click.echo(keys.client)
    click.echo(f"Valid until {time.strftime('%Y-%m-%d', time.gmtime(keys.expires))}.", err=True)
    if renew:
        click.echo(
            "Running containers keep the old keys: run `compose up` again, or export and deploy again.", err=True
        )
