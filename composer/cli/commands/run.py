import sys
from pathlib import Path

import click


@click.command("run")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--fresh", is_flag=True, help="Discard the stored state, and begin anew.")
@click.option("--json-logs", is_flag=True, help="Log one JSON object a line.")
@click.option("--watch", is_flag=True, help="Run it again whenever it, or one of its bricks, is saved.")
def command(file: Path, fresh: bool, json_logs: bool, watch: bool) -> None:
    """Run FILE as local processes, with no Docker."""
    if watch:
        from composer.workflows.watch import run_on_every_save

        return run_on_every_save(file, ["--fresh"] * fresh + ["--json-logs"] * json_logs)

    from composer.check.planning import plan
    from composer.workflows.run import RunSettings, run

    if file.suffix == ".py":
        from composer.workflows.driver import run_driver

        sys.exit(run_driver(file, RunSettings(fresh=fresh, json_logs=json_logs)))
    planned = plan(file)
    for notice in planned.notices:
        click.echo(notice, err=True)
    sys.exit(run(planned, RunSettings(fresh=fresh, json_logs=json_logs)))
