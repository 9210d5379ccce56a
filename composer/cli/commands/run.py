import sys
from pathlib import Path

import click


@click.command("run")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--fresh", is_flag=True, help="Discard the stored state, and begin anew.")
@click.option("--json-logs", is_flag=True, help="Log one JSON object a line.")
def command(file: Path, fresh: bool, json_logs: bool) -> None:
    """Run FILE as local processes, with no Docker."""
    from composer.workflows.plan import plan
    from composer.workflows.run import RunSettings, run

    planned = plan(file)
    for notice in planned.notices:
        click.echo(notice, err=True)
    sys.exit(run(planned, RunSettings(fresh=fresh, json_logs=json_logs)))
