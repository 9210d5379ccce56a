"""Checks the free-form values that reach the blueprint: options, settings and `env`."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from broker_runtime.system.variables import REFERENCE
from composer.spec.credentials import has_password, is_secret_name, is_written_out
from composer.spec.document import Location
from composer.spec.report import Report


def check_values(values: dict[str, Any], at: Location, report: Report, secret: Collection[str] = ()) -> None:
    """`secret` names more keys that hold one."""
    for key, value, place in _scalars(values, "", at):
        text = str(value) if type(value) in (str, int) else ""
        if has_password(text):
            report.refuse(place, _use_a_variable("PASSWORD"))
        elif (key in secret or is_secret_name(_as_variable(key), key)) and is_written_out(text):
            report.refuse(place, _use_a_variable(_as_variable(key)))
        elif "${" in REFERENCE.sub("", text):
            report.refuse(place, "A variable is written ${NAME} or ${NAME:-default}. For a literal ${, write $${.")


def _scalars(value: Any, key: str, at: Location) -> Iterator[tuple[str, Any, Location]]:
    """Each with the nearest key around it."""
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _scalars(item, inner, at / inner)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _scalars(item, key, at / index)
    else:
        yield key, value, at


def _as_variable(key: str) -> str:
    return re.sub(r"\W+|(?<=[a-z])(?=[A-Z])", "_", key, flags=re.ASCII).strip("_").upper()


def _use_a_variable(name: str) -> str:
    return (
        f"A secret written here would be stored in the blueprint. Write ${{{name}}} in its place, "
        f"and set {name} in the environment when the solution starts."
    )
