"""The values of a solution's `${NAME}`s, which come from the shell or else from `.env`, as for Docker Compose."""

import os
import sys
from pathlib import Path

from broker_runtime.data.blueprint import Blueprint
from composer.check.plan import Plan
from composer.errors import UsageError
from composer.selection import env_file_in


def names_in(blueprint: Blueprint) -> set[str]:
    return {name for _, name, _ in blueprint.variables}


def environment_for(folder: Path, names: set[str]) -> dict[str, str]:
    """The shell's variables, and of those in `.env` only these, so that its other secrets reach no component."""
    if not (wanted := names - os.environ.keys()) or not env_file_in(folder).is_file():
        return dict(os.environ)
    from composer.spec.env_file import read_env_file

    read = read_env_file(env_file_in(folder), os.environ)
    for name in sorted(wanted & read.notices.keys()):
        print(read.notices[name], file=sys.stderr)
    return os.environ | {name: read.values[name] for name in wanted & read.values.keys()}


def take_from_env_file(folder: Path, names: set[str]) -> None:
    """For this process, and all that it starts."""
    os.environ.update(environment_for(folder, names))


def require_variables(plan: Plan) -> None:
    take_from_env_file(plan.root, names_in(plan.blueprint))
    refuse_unset(plan.file, [(user, name) for user, name, default in plan.blueprint.variables if default is None])


def refuse_unset(file: Path, required: list[tuple[str, str]]) -> None:
    """`required` pairs a component or an application with a variable that has no default."""
    unset = [
        f"{file.name}: {owner} uses ${{{name}}}, which is not set. Set it, or write ${{{name}:-default}}."
        for owner, name in dict.fromkeys(required)
        if name not in os.environ
    ]
    if unset:
        raise UsageError("\n".join(unset))
