"""The `${NAME}`s that a deployment needs at its start, and how a target is told to fill them in."""

from collections.abc import Callable
from typing import Any

import msgspec

from broker_runtime.system.variables import REFERENCE, references


def variables_in(value: Any) -> dict[str, bool]:
    """By name, whether it must be set."""
    found = set(references(msgspec.to_builtins(value)))
    return {name: (name, None) in found for name in sorted({name for name, _ in found})}


def escaped(text: str) -> str:
    """Compose, Swarm and Kubernetes all take $$ for a dollar sign."""
    return text.replace("$", "$$")


def respelled(text: str, variable: Callable[[str, str | None], str]) -> str:
    """`variable` gives the target's own spelling of a name and its default."""
    pieces, end = [], 0
    for found in REFERENCE.finditer(text):
        spelled = variable(found["name"], found["default"]) if found["name"] else "$${"
        pieces += [escaped(text[end : found.start()]), spelled]
        end = found.end()
    return "".join((*pieces, escaped(text[end:])))
