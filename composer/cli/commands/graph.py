from pathlib import Path

import click


@click.command("graph")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--format", "form", type=click.Choice(["dot", "mermaid", "svg"]), default="dot", show_default=True)
def command(file: Path, form: str) -> None:
    """Print a picture of the components and their connections."""
    from composer.workflows.graph import graph

    click.echo(graph(file, form))
