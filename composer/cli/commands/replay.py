import sys
from pathlib import Path

import click


@click.command("replay")
@click.argument("file", type=click.Path(path_type=Path))
def command(file: Path) -> None:
    """Feed the dead letters in again, adding to the output."""
    from composer.check.planning import plan
    from composer.workflows.replay import replay

    sys.exit(replay(plan(file)))
