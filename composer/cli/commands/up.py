import sys
from pathlib import Path
from typing import Any

import click

from composer.cli.build_options import build_options, build_settings
from composer.cli.run_options import run_options, run_settings


@click.command()
@build_options
@click.option("-d", "--detach", is_flag=True, help="Start the containers and return.")
@run_options
def command(file: Path, detach: bool, fresh: bool, resume: bool, json_logs: bool, **options: Any) -> None:
    """Build, run in containers, and exit with the run's own status."""
    from composer.workflows.up import up

    sys.exit(up(file, build_settings(**options), run_settings(fresh, resume, json_logs), detach))
