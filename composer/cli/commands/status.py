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
    from composer.workflows.report import report

    status = report(file, cluster, namespace)
    if as_json or once or not (status.worth_watching and sys.stdout.isatty()):
        click.echo(status.json if as_json else status.table)
        return
    from rich.live import Live
    from rich.text import Text

    with suppress(KeyboardInterrupt), Live(Text(status.table, no_wrap=True)) as live:
        while status.worth_watching:
            time.sleep(1)
            status = report(file, cluster, namespace)
            live.update(Text(status.table, no_wrap=True))
