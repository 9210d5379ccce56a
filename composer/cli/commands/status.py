import sys
import time
from contextlib import suppress
from pathlib import Path

import click


@click.command("status")
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print it once, as JSON.")
@click.option("--once", is_flag=True, help="Print the table once, also on a terminal.")
@click.option("--on", "cluster", type=click.Choice(["kubernetes", "swarm"]), help="Ask the cluster that runs it.")
@click.option("--namespace", default="", help="Its Kubernetes namespace or Swarm stack.")
def command(file: Path, as_json: bool, once: bool, cluster: str | None, namespace: str) -> None:
    """Show rates, backlog, watermarks, errors and restarts."""
    from broker_runtime.engine.connector.records import Status
    from composer.errors import ComposerError
    from composer.workflows.status import state_of, status_json, status_table, stored_status

    def read() -> Status:
        if cluster:
            from composer.workflows.cluster_status import cluster_status

            return cluster_status(cluster, file, namespace)
        if status := stored_status(file):
            return status
        raise ComposerError(f"{file} has not run yet. Start it with `compose run` or `compose up`.")

    status = read()
    if as_json or once or not sys.stdout.isatty():
        click.echo(status_json(status) if as_json else status_table(status))
        return
    from rich.live import Live
    from rich.text import Text

    with suppress(KeyboardInterrupt), Live(Text(status_table(status), no_wrap=True)) as live:
        while state_of(status) in ("starting", "running"):
            time.sleep(1)
            live.update(Text(status_table(status := read()), no_wrap=True))
