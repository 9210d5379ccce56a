"""The commands for writing and checking a solution."""

import json
import os
import shlex
import signal
import threading
from contextlib import suppress
from pathlib import Path

import click

from composer.cli.options import file_argument
from composer.errors import ComposerError, InvalidSolution
from composer.selection import PROFILE

commands = click.Group()


@commands.command("init")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, file_okay=False))
def init_command(folder: Path) -> None:
    """Write a small working solution, with a test."""
    from composer.workflows.init import init

    for file in init(folder):
        click.echo(f"wrote {file}")
    click.echo(f"\nRun it:  compose run {shlex.quote(str(folder / 'solution.json'))}")
    click.echo(f"Test it: pytest {shlex.quote(str(folder))}")


@commands.command("validate")
@file_argument
def validate_command(file: Path) -> None:
    """Report every mistake in a solution or a book, each with its line and its mend."""
    from composer.workflows.validate import checked, summary

    click.echo(f"{file} is valid: {summary(checked(file))}.")


@commands.command("graph")
@file_argument
@click.option("--format", "form", type=click.Choice(["dot", "mermaid", "svg"]), default="dot", show_default=True)
def graph_command(file: Path, form: str) -> None:
    """Print a picture of the components and their connections."""
    from composer.workflows.graph import graph

    click.echo(graph(file, form))


@commands.command("inspect")
@file_argument
@click.argument("component")
@click.option("--rows", type=click.IntRange(0), default=5, show_default=True, help="How many rows to show.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def inspect_command(file: Path, component: str, rows: int, as_json: bool) -> None:
    """Show a broker's source table, target table, mapping and first rows."""

    from composer.workflows.inspect import inspect, report_of, text_of

    found = inspect(file, component, rows)
    report = report_of(found)
    click.echo(json.dumps(report, indent=2) if as_json else text_of(report, found))
    if found.mistakes:
        raise InvalidSolution(found.mistakes)
    if failure := found.preview.failure or "\n".join(found.match.problems):
        raise ComposerError(failure)


@commands.command("convert")
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--out", type=click.Path(path_type=Path), help="The folder for a blueprint's solution; by default its name."
)
def convert_command(file: Path, out: Path | None) -> None:
    """Write a solution.json for a Titan, Pyleus, Acumos or Graphene file."""
    from composer.spec.document import shown
    from composer.workflows.convert import convert

    written, notices = convert(file, out)
    for notice in notices:
        click.echo(notice, err=True)
    click.echo(f"Wrote {shown(written)}.")


@commands.command("studio")
@click.argument("file", type=click.Path(path_type=Path), default="solution.json")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, any free one.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def studio_command(file: Path, port: int, no_browser: bool) -> None:
    """Open FILE in the visual editor. A new one is written when you save."""
    import webbrowser

    from composer.studio.server import Studio
    from composer.studio.storage import file_to_open

    os.environ.pop(PROFILE, None)  # it edits the file as it is written
    for stop_signal in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop_signal, signal.default_int_handler)
    with suppress(KeyboardInterrupt), Studio(file_to_open(file), port) as studio:
        click.echo(f"The studio is at {studio.origin}/{studio.token}/")
        click.echo("Ctrl-C closes it, and stops what it is running.", err=True)
        if not no_browser:
            threading.Thread(target=webbrowser.open, args=[f"{studio.origin}/{studio.ticket}/"], daemon=True).start()
        studio.serve_forever()


@commands.command("schema")
@click.option("--markdown", is_flag=True, help="Print the same as a reference page.")
def schema_command(markdown: bool) -> None:
    """Print the JSON Schema of a solution file, for editors."""

    from composer.spec.json_schema import solution_schema
    from composer.spec.reference import reference

    click.echo(reference().rstrip() if markdown else json.dumps(solution_schema(), indent=2))


@commands.command("completion")
@click.argument("shell", type=click.Choice(["bash", "fish", "zsh"]))
@click.pass_context
def completion_command(context: click.Context, shell: str) -> None:
    """Print the script for shell completion.

    For bash, add this to ~/.bashrc:  eval "$(compose completion bash)"
    """
    from click.shell_completion import get_completion_class

    completion = get_completion_class(shell)
    assert completion
    click.echo(completion(context.find_root().command, {}, "compose", "_COMPOSE_COMPLETE").source())
