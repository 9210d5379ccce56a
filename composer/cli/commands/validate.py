from pathlib import Path

import click


@click.command("validate")
@click.argument("file", type=click.Path(path_type=Path))
def command(file: Path) -> None:
    """Report every mistake in a solution or a book, each with its line and its mend."""
    from composer.workflows.validate import checked, summary

    click.echo(f"{file} is valid: {summary(checked(file))}.")
