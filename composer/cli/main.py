"""The entry point: finds the commands, and turns our errors into a message and an exit status."""

import importlib
import pkgutil
import sys

import click

from composer.cli import commands


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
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
        from composer.errors import ComposerError

        if not isinstance(error, ComposerError | RunError | OSError):
            raise
        click.echo(str(error), err=True)
        sys.exit(getattr(error, "exit_status", 1))
