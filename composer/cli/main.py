"""The entry point: gathers the commands, and turns our errors into a message and an exit status."""

import sys

import click

from composer.cli import authoring, building, operating, running
from composer.errors import ComposerError


@click.group(
    cls=click.CommandCollection,
    sources=[authoring.commands, building.commands, running.commands, operating.commands],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="brick-composer")
def compose() -> None:
    """Turn Python functions and data sources into a deployed pipeline.

    Exit status: 0 done, 1 failed, 2 a mistake in the command or the files, 3 finished with packets set aside.
    """


def main() -> None:
    try:
        compose(prog_name="compose")
    except Exception as error:
        from broker_runtime.errors import RunError

        if not isinstance(error, ComposerError | RunError | OSError):
            raise
        click.echo(str(error), err=True)
        sys.exit(getattr(error, "exit_status", 1))
