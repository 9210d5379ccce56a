"""The commands that attend to a run, wherever it is deployed."""

import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from composer.cli.options import file_argument, profile_option, where_options

if TYPE_CHECKING:
    from composer.workflows.sites import Where

commands = click.Group()


def _where(file: Path, target: str | None, namespace: str) -> "Where":
    from composer.workflows.sites import Where

    if not file.exists():
        raise click.BadParameter(f"There is no file {file}.", param_hint="FILE")
    where = Where(target or "", namespace)
    if namespace and not where.is_cluster:
        raise click.UsageError("--namespace is for --on kubernetes and --on swarm.")
    return where


@commands.command("stop")
@file_argument
@where_options
def stop_command(file: Path, target: str | None, namespace: str) -> None:
    """Suspend a run, so that the next start resumes it."""
    from composer.spec.books import book_file
    from composer.workflows.stop import stop

    where = _where(file, target, namespace)
    ending = "is stopped." if book_file(file) else "is stopped; the next start goes on with it."
    click.echo(f"{file} {ending if stop(file, where) else 'is not running.'}", err=True)


@commands.command("status")
@file_argument
@where_options
@click.option("--json", "as_json", is_flag=True, help="Print it once, as JSON.")
@click.option("--once", is_flag=True, help="Print the table once, also on a terminal.")
def status_command(file: Path, target: str | None, namespace: str, as_json: bool, once: bool) -> None:
    """Show rates, backlog, watermarks, errors and restarts."""
    from composer.workflows.report import report

    status = report(file, where := _where(file, target, namespace))
    if as_json or once or not (status.worth_watching and sys.stdout.isatty()):
        click.echo(status.json if as_json else status.table)
        return
    from rich.live import Live
    from rich.text import Text

    with suppress(KeyboardInterrupt), Live(Text(status.table, no_wrap=True)) as live:
        while status.worth_watching:
            time.sleep(1)
            status = report(file, where)
            live.update(Text(status.table, no_wrap=True))


@commands.command("scale")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("counts", metavar="COMPONENT=N...", nargs=-1, required=True)
@profile_option
@where_options
def scale_command(file: Path, counts: tuple[str, ...], target: str | None, namespace: str) -> None:
    """Change replicas while it runs.

    Keyed state moves with its keys. The next start has the replicas that the file gives.
    """
    from composer.workflows.scale import read_counts, scale

    wanted = read_counts(counts)
    if _where(file, target, namespace).target == "swarm":
        raise click.UsageError('On Swarm, change "replicas", and deploy the stack again.')
    if target == "kubernetes":
        from composer.workflows import kubernetes

        kubernetes.scale(file, wanted, namespace)
    else:
        scale(file, wanted)
    for name, count in wanted.items():
        click.echo(f"{name} has {count} replica{'s' * (count != 1)}.", err=True)


@commands.command("peek")
@file_argument
@click.argument("sender", metavar="SENDER[.PORT]")
@where_options
@click.option("-n", "--count", type=click.IntRange(1), help="End after so many packets.")
def peek_command(file: Path, sender: str, target: str | None, namespace: str, count: int | None) -> None:
    """Print the packets that a running component sends."""
    from composer.workflows.peek import peek

    left = count or sys.maxsize
    with suppress(KeyboardInterrupt), closing(peek(file, sender, _where(file, target, namespace))) as reports:
        for peeked in reports:
            for packet in peeked.packets[:left]:
                click.echo(packet)
            if (left := left - len(peeked.packets)) <= 0:
                return
            if peeked.passed_over:
                click.echo(f"… and {peeked.passed_over:,} more", err=True)


@commands.command("logs")
@file_argument
@click.argument("components", nargs=-1)
@where_options
@click.option("-f", "--follow", is_flag=True, help="Go on printing new lines, until Ctrl-C.")
@click.option("--tail", type=click.IntRange(0), metavar="N", help="Only each member's last N lines.")
def logs_command(
    file: Path, components: tuple[str, ...], target: str | None, namespace: str, follow: bool, tail: int | None
) -> None:
    """Print what the members have logged, each line under its name."""
    from composer.workflows.looking_back import logs

    with suppress(KeyboardInterrupt):
        for line in logs(file, _where(file, target, namespace), components, follow, tail):
            click.echo(line)


@commands.command("history")
@file_argument
@where_options
@click.option("--json", "as_json", is_flag=True, help="As JSON, with each component's counts.")
def history_command(file: Path, target: str | None, namespace: str, as_json: bool) -> None:
    """List past runs with their verdicts, counts and times."""
    from composer.workflows.looking_back import history

    click.echo(history(file, _where(file, target, namespace), as_json))


@commands.command("letters")
@file_argument
@click.argument("components", nargs=-1)
@where_options
def letters_command(file: Path, components: tuple[str, ...], target: str | None, namespace: str) -> None:
    """Print the dead letters, one JSON object a line."""
    from composer.workflows.looking_back import letters

    click.echo(letters(file, _where(file, target, namespace), components), nl=False)


@commands.command("replay")
@file_argument
@where_options
def replay_command(file: Path, target: str | None, namespace: str) -> None:
    """Feed the dead letters in again, adding to the output."""
    from composer.check.planning import plan
    from composer.workflows.replay import replay

    sys.exit(replay(plan(file), _where(file, target, namespace)))
