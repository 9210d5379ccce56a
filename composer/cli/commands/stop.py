from pathlib import Path

import click


@click.command("stop")
@click.argument("file", type=click.Path(exists=True, path_type=Path))
def command(file: Path) -> None:
    """Suspend a run, so that the next start resumes it."""
    from composer.deploy.compose import stop
    from composer.deploy.local_lock import stop_local_run
    from composer.folders import home_of

    stopped = stop_local_run(home_of(file)) or stop(file)
    click.echo(
        f"{file} is stopped; the next start goes on with it." if stopped else f"{file} is not running.", err=True
    )
