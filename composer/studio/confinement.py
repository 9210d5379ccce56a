"""Keeps checks and previews from reading beyond the project folder on a solution's word."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from broker_runtime.engine.plugins import load_plugin
from broker_runtime.errors import RunError
from broker_runtime.system.variables import fill, references
from composer.spec.keys import BrickKeys
from composer.spec.model import Component, Solution
from composer.studio.project import Project
from composer.workflows.variables import environment_for


def confine(solution: Solution, project: Project) -> dict[str, str]:
    """Take each component that would be read from elsewhere out of the model, and return why, by name."""
    reasons = {}
    for name, component in list(solution.components.items()):
        used = references([component.settings, component.keys.env])
        # Checks see the shell's variables, and previews those of `.env` too.
        for variables in dict(os.environ), environment_for(solution.root, {variable for variable, _ in used}):
            for path in _paths_read(component, variables):
                with suppress(RunError):  # with its variable unset, nothing can be read there
                    found = Path(os.path.expanduser(fill(path, variables | component.keys.env)))  # noqa: PTH111
                    if not project.holds(solution.root / found):
                        reasons[name] = f"{path} is outside the project folder, where the studio does not read."
        if name in reasons:
            del solution.components[name]
            solution.unreadable.add(name)
    return reasons


def _paths_read(component: Component, variables: dict[str, str]) -> Iterator[str]:
    keys = component.keys
    if isinstance(keys, BrickKeys):
        yield from (keys.brick.partition(":")[0], *keys.files.values())
        yield from [keys.include] if isinstance(keys.include, str) else keys.include
        yield from [keys.requirements] if isinstance(keys.requirements, str) else keys.requirements or []
    if isinstance(proto := getattr(keys, "proto", None), str):
        yield proto
    if component.kind == "broker":
        with suppress(RunError, ImportError):
            plugin = load_plugin("broker", component.uses)
            for setting in (it for it in plugin.PATHS if isinstance(component.settings.get(it), str)):
                value = component.settings[setting]
                with suppress(RunError):
                    value = fill(value, variables).replace("${", "$${") if "${" in value else value
                if located := plugin.locate(setting, value):
                    yield located.path
