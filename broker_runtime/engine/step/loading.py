"""Imports the user's module, and picks the brick in it."""

import importlib
import importlib.util
import inspect
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec

from broker_runtime.api.brick import BrickBase
from broker_runtime.errors import RunError
from broker_runtime.system.own_modules import alias_of, is_shared, key_of

CONVENTIONAL_NAMES = ("Brick", "process", "process_batch", "do_brick_processing")
MEMBERS = "together"  # within the folder of a group's lead, this has a folder for each of its components
CONTENTS = "contents"  # in that: its Entry, if it is a brick, and its descriptors


class Entry(msgspec.Struct, frozen=True):
    """Where a brick is, within a folder that is laid out like the solution's."""

    module: str
    name: str = ""
    search: tuple[str, ...] = (".",)  # folders to import from


def import_entry(entry: Entry, folder: Path) -> ModuleType:
    folders = [(folder / search).resolve() for search in entry.search]
    sys.path[:0] = [str(path) for path in folders if str(path) not in sys.path]
    return _import(entry.module, folders[0])


def pick_brick(module: ModuleType, name: str = "") -> Any:
    if name:
        if not callable(getattr(module, name, None)):
            raise RunError(f'The module {module.__name__} has no function or class "{name}".')
        return getattr(module, name)
    for conventional in CONVENTIONAL_NAMES:
        if callable(getattr(module, conventional, None)):
            return getattr(module, conventional)
    own = [value for value in vars(module).values() if getattr(value, "__module__", None) == module.__name__]
    classes = [value for value in own if inspect.isclass(value) and issubclass(value, BrickBase)]
    functions = [value for value in own if inspect.isfunction(value) and not value.__name__.startswith("_")]
    candidates = classes or functions
    if len(candidates) == 1:
        return candidates[0]
    mend = f'add ":{candidates[0].__name__}" or another name to "brick"' if candidates else "define one"
    raise RunError(f'The module {module.__name__} has no function "process" and no class "Brick"; {mend}.')


def _import(name: str, folder: Path) -> ModuleType:
    file = folder / f"{name}.py"
    for loaded in map(key_of, (name, alias_of(name))):
        if getattr(sys.modules.get(loaded), "__file__", None) == str(file):
            return sys.modules[loaded]
    if not file.is_file() or is_shared(name) or not (name in sys.modules or name in sys.stdlib_module_names):
        return importlib.import_module(name)
    # A brick in select.py or random.py must neither be hidden by the standard module nor hide it.
    sys.path.remove(str(folder))
    sys.path.append(str(folder))
    spec = importlib.util.spec_from_file_location(alias_of(name), file)
    assert spec and spec.loader
    module = sys.modules[key_of(spec.name)] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
