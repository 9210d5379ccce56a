"""`${NAME}` and `${NAME:-default}` in settings. `$${` is a literal `${`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from broker_runtime.errors import RunError

REFERENCE = re.compile(r"\$\$\{|\$\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\}")


def references(value: Any) -> Iterator[tuple[str, str | None]]:
    """Every variable in the strings of `value`, with its default."""
    if isinstance(value, str):
        yield from ((found["name"], found["default"]) for found in REFERENCE.finditer(value) if found["name"])
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references(item)


def fill(value: Any, variables: Mapping[str, str]) -> Any:
    def replace(found: re.Match[str]) -> str:
        name, default = found["name"], found["default"]
        if name is None:
            return "${"
        if variables.get(name):
            return variables[name]
        if default is not None:
            return default
        if name not in variables:
            raise RunError(f"${{{name}}} is not set. Set {name} in the environment, or write ${{{name}:-default}}.")
        return ""

    if isinstance(value, str):
        return REFERENCE.sub(replace, value)
    if isinstance(value, dict):
        return {key: fill(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [fill(item, variables) for item in value]
    return value
