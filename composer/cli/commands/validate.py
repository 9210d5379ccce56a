from pathlib import Path

import click


@click.command("validate")
@click.argument("file", type=click.Path(path_type=Path))
def command(file: Path) -> None:
    """Report every mistake in a solution, each with its line and its mend."""
    from composer.check.planning import plan

    checked = plan(file)
    for notice in checked.notices:
        click.echo(notice, err=True)
    blueprint = checked.blueprint
    run = "an endless" if blueprint.endless else "a finite"
    click.echo(f"{file} is valid: {run} run of {len(blueprint.nodes)} components.")
