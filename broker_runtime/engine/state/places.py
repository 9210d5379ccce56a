"""Where state may lie: a brick's attributes, and the globals, classes and functions of the user's own modules."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

RUNNERS_OWN = {"adapter", "conf", "context"}


class Place(NamedTuple):
    label: str  # such as "self." or "helpers."
    read: Callable[[], dict[str, Any]]
    write: Callable[[str, Any], None]
    delete: Callable[[str], None]


def users_modules(folder: Path, known: dict[str, bool]) -> dict[str, ModuleType]:
    """`known` remembers the answer for each module, as there may be thousands."""
    within = os.path.join(folder, "")  # noqa: PTH118 (pathlib would take ten times as long)
    for name in sys.modules.keys() - known.keys():
        known[name] = False
        with suppress(AttributeError, KeyError):
            # Asked in the usual way, a lazy module would load.
            known[name] = object.__getattribute__(sys.modules[name], "__file__").startswith(within)
    return {name: sys.modules[name] for name, own in known.items() if own and name in sys.modules}


def places(brick: Any, modules: dict[str, ModuleType]) -> Iterator[Place]:
    if brick is not None:
        yield _attributes("self.", brick, RUNNERS_OWN)
    for name, module in modules.items():
        yield _attributes(f"{name}.", module)
        for key, value in list(vars(module).items()):
            if isinstance(value, type | FunctionType) and value.__module__ == name:
                yield _attributes(f"{name}.{key}.", value)
                if isinstance(value, FunctionType) and value.__closure__:
                    yield _closure(f"{name}.{key}:", value)


def _attributes(label: str, owner: Any, hidden: set[str] | None = None) -> Place:
    def read() -> dict[str, Any]:
        values = dict(getattr(owner, "__dict__", {}))
        if not isinstance(owner, type):
            slots = (name for name, slot in vars(type(owner)).items() if inspect.ismemberdescriptor(slot))
            values |= {name: getattr(owner, name) for name in slots if hasattr(owner, name)}
        return {name: value for name, value in values.items() if name not in (hidden or ()) and _is_data(name, value)}

    def delete(name: str) -> None:
        with suppress(AttributeError):
            delattr(owner, name)

    return Place(label, read, partial(setattr, owner), delete)


def _closure(label: str, function: FunctionType) -> Place:
    cells: dict[str, CellType] = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))

    def read() -> dict[str, Any]:
        values = {name: cell.cell_contents for name, cell in cells.items() if cell != CellType()}
        return {name: value for name, value in values.items() if _is_data(name, value)}

    return Place(label, read, lambda name, value: setattr(cells[name], "cell_contents", value), lambda name: None)


def _is_data(name: str, value: Any) -> bool:
    if (name.startswith("__") and name.endswith("__")) or name == "_abc_impl":
        return False
    if isinstance(value, FunctionType):
        return "<" in value.__qualname__  # a lambda or a closure may carry values
    code = (ModuleType, type, property, staticmethod, classmethod)
    return not (isinstance(value, code) or inspect.isdatadescriptor(value) or inspect.ismethoddescriptor(value))
