import shlex
from pathlib import Path

import click


@click.command("init")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, file_okay=False))
def command(folder: Path) -> None:
    """Write a small working solution, with a test."""
    from composer.workflows.init import init

    for file in init(folder):
        click.echo(f"wrote {file}")
    click.echo(f"\nRun it:  compose run {shlex.quote(str(folder / 'solution.json'))}")
    click.echo(f"Test it: pytest {shlex.quote(str(folder))}")
