"""The arguments and options that several commands share."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from composer.selection import ENV_FILE, PROFILE, PUBLIC
from composer.workflows.settings import RunSettings

if TYPE_CHECKING:
    from composer.workflows.build import BuildSettings

F = TypeVar("F", bound=Callable[..., Any])


def _together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def _select(_context: click.Context, option: click.Parameter, value: str | None) -> None:
    if value and option.name == "profile" and not re.fullmatch(r"[a-z][a-z0-9-]*", value):
        raise click.BadParameter("A profile's name has small letters, digits and -.")
    if value:
        os.environ[str(option.envvar)] = str(value)


_selecting = partial(click.option, callback=_select, expose_value=False)
profile_option = _selecting("--profile", envvar=PROFILE, metavar="NAME", help="Lay this profile over the solution.")
env_file_option = _selecting(
    "--env-file",
    envvar=ENV_FILE,
    type=click.Path(exists=True, dir_okay=False, resolve_path=True),
    help="Take variables from this file, in place of .env.",
)
file_argument = _together(click.argument("file", type=click.Path(path_type=Path)), profile_option, env_file_option)
build_options = _together(
    file_argument,
    click.option(
        "--out",
        type=click.Path(file_okay=False, path_type=Path),
        help="Where to write, in place of the solution's folder.",
    ),
    click.option(
        "--base-image",
        default="",
        envvar="COMPOSER_BASE_IMAGE",
        metavar="IMAGE",
        help='The base of components that name none; "host" is this machine\'s Python. [default: python:3.X-slim]',
    ),
    click.option("--platform", default="", metavar="LIST", help="linux/amd64, linux/arm64, or both with a comma."),
    click.option("--label", "labels", multiple=True, metavar="KEY=VALUE", help="A label for every image."),
    click.option("--update", is_flag=True, help="Move the lock to the newest base, requirements and models."),
    click.option("--locked", is_flag=True, help="Fail if the lock would have to change."),
)

run_options = _together(
    click.option("--fresh", is_flag=True, help="Discard the stored state, and begin anew."),
    click.option("--forget", multiple=True, metavar="COMPONENT", help="Discard the stored state of this one alone."),
    click.option("--resume", is_flag=True, help="In a book, leave out what succeeded last time."),
    click.option("--json-logs", is_flag=True, help="Log one JSON object a line."),
)
where_options = _together(
    click.option("--on", "target", type=click.Choice(["compose", "swarm", "kubernetes"]), help="Where it runs."),
    click.option("--namespace", default="", help="Its Kubernetes namespace or Swarm stack."),
)
public_option = _selecting("--public", envvar=PUBLIC, is_flag=True, help="Push even where anyone can pull the code.")
tag_option = _together(
    click.option("--tag", "tags", multiple=True, help="A tag to push, beside the one made from the digest."),
    public_option,
)


def build_settings(labels: tuple[str, ...], **options: Any) -> "BuildSettings":
    from composer.workflows.build import BuildSettings

    if options["update"] and options["locked"]:
        raise click.UsageError("--update changes the lock, and --locked forbids that. Give one of them.")
    if wrong := [label for label in labels if label.find("=") < 1]:
        raise click.BadParameter(f'"{wrong[0]}" is not KEY=VALUE.', param_hint="--label")
    return BuildSettings(labels=dict(label.partition("=")[::2] for label in labels), **options)


def run_settings(file: Path, fresh: bool, forget: tuple[str, ...], resume: bool, json_logs: bool) -> RunSettings:
    if forget:
        from composer.spec.books import refuse_books

        refuse_books(file)
    if fresh and resume:
        raise click.UsageError("--resume goes on, and --fresh begins anew. Give one of them.")
    return RunSettings(fresh=fresh, forget=",".join(forget), resume=resume, json_logs=json_logs)
