from pathlib import Path

import click


@click.command("stop")
@click.argument("file", type=click.Path(exists=True, path_type=Path))
def command(file: Path) -> None:
    """Suspend a run, so that the next start resumes it."""
    from composer.spec.books import book_file
    from composer.workflows.stop import stop

    book = book_file(file)
    ending = "is stopped." if book else "is stopped; the next start goes on with it."
    click.echo(f"{file} {ending if stop(book or file) else 'is not running.'}", err=True)
