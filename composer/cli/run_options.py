"""The options that `run` and `up` share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from composer.workflows.settings import RunSettings

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = (
    click.option("--fresh", is_flag=True, help="Discard the stored state, and begin anew."),
    click.option("--resume", is_flag=True, help="In a book, leave out what succeeded last time."),
    click.option("--json-logs", is_flag=True, help="Log one JSON object a line."),
)


def run_options(function: F) -> F:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def run_settings(fresh: bool, resume: bool, json_logs: bool) -> RunSettings:
    if fresh and resume:
        raise click.UsageError("--resume goes on, and --fresh begins anew. Give one of them.")
    return RunSettings(fresh=fresh, resume=resume, json_logs=json_logs)
