import sys
from pathlib import Path
from typing import Any

import click

from composer.cli.build_options import build_options, build_settings


@click.command()
@build_options
@click.option("-d", "--detach", is_flag=True, help="Start the containers and return.")
@click.option("--fresh", is_flag=True, help="Discard the state of the last run.")
@click.option("--json-logs", is_flag=True, help="Log one JSON object a line.")
def command(file: Path, detach: bool, fresh: bool, json_logs: bool, **options: Any) -> None:
    """Build, run in containers, and exit with the run's own status."""
    from composer.workflows.up import up

    sys.exit(up(file, build_settings(**options), detach, fresh, json_logs))
