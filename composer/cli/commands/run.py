import sys
from pathlib import Path

import click

from composer.cli.run_options import run_options, run_settings


@click.command("run")
@click.argument("file", type=click.Path(path_type=Path))
@run_options
@click.option("--watch", is_flag=True, help="Run it again whenever it, or one of its bricks, is saved.")
def command(file: Path, fresh: bool, resume: bool, json_logs: bool, watch: bool) -> None:
    """Run FILE as local processes, with no Docker."""
    settings = run_settings(fresh, resume, json_logs)
    if watch:
        from composer.workflows.watch import run_on_every_save

        return run_on_every_save(file, ["--fresh"] * fresh + ["--json-logs"] * json_logs)
    if file.suffix == ".py":
        from composer.flow.driver import run_driver

        sys.exit(run_driver(file, settings))
    from composer.workflows.run import run_file

    sys.exit(run_file(file, settings))
