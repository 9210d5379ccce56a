from pathlib import Path

import click


@click.command("convert")
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--out", type=click.Path(path_type=Path), help="The folder for a blueprint's solution; by default its name."
)
def command(file: Path, out: Path | None) -> None:
    """Write a solution.json for a Titan, Pyleus, Acumos or Graphene file."""
    from composer.spec.document import shown
    from composer.workflows.convert import convert

    written, notices = convert(file, out)
    for notice in notices:
        click.echo(notice, err=True)
    click.echo(f"Wrote {shown(written)}.")
