"""The state of Python itself that results depend on: the random generators that modules keep."""

import sys
from typing import Any

_GENERATORS = {
    "random": ("getstate", "setstate"),
    "numpy.random": ("get_state", "set_state"),
    "torch": ("get_rng_state", "set_rng_state"),
}


class Generators:
    def __init__(self) -> None:
        self._first = {module: _comparable(state) for module, state in _states().items()}

    def used(self) -> dict[str, Any]:
        """The state of each that has been drawn from since `setup`, by module."""
        return {module: it for module, it in _states().items() if _comparable(it) != self._first.get(module)}


def restore_generators(states: dict[str, Any]) -> None:
    for module, state in states.items():
        __import__(module)
        getattr(sys.modules[module], _GENERATORS[module][1])(state)


def _states() -> dict[str, Any]:
    readers = {module: getattr(sys.modules.get(module), names[0], None) for module, names in _GENERATORS.items()}
    return {module: read() for module, read in readers.items() if read}


def _comparable(state: Any) -> Any:
    parts = state if isinstance(state, tuple) else [state]
    return [part.tolist() if hasattr(part, "tolist") else part for part in parts]
