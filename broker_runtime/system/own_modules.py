"""Gives each member of a process its own copy of the user's modules, under their usual names.

Two bricks that import one `utils.py`, or two files of that name, then have the globals that they would have apart, and
their state is stored under the same names. A member's copy lies in `sys.modules` as NAME@MEMBER. Under NAME lies a
`Shared`, for what looks a module up by name, as pickle does. An import gives the copy itself.
"""

import builtins
import importlib
import os
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from broker_runtime.system.owners import owner

_shared: set[str] = set()


class Shared(ModuleType):
    """Stands for the copy of whichever member asks. It loads none, as libraries look through all modules."""

    def __getattribute__(self, name: str) -> Any:
        own = _copy_behind(self)
        return getattr(own, name) if own else super().__getattribute__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_copy_behind(self), name, value)


def is_shared(name: str) -> bool:
    return name in _shared


def key_of(name: str) -> str:
    """In `sys.modules`, of this member's module of that name."""
    return f"{name}@{owner()}" if name in _shared else name


def alias_of(name: str) -> str:
    """For a brick whose file is called like a module that is already there."""
    return f"{name}_brick"


def keep_apart(folders: Mapping[str, Sequence[Path]], packages: Mapping[str, str]) -> None:
    """By member: the folders that it imports from, and the installed package that its brick lies in, if one does."""
    counts = Counter(name for member, own in folders.items() for name in {*_names(own, packages.get(member, ""))})
    for name in (name for name, count in counts.items() if count > 1):
        top = name.partition(".")[0]
        is_taken = top in sys.modules or top in sys.stdlib_module_names
        _shared.update([name] if not is_taken else [alias_of(name)] if name == top else [])
    sys.modules.update({name: Shared(name) for name in _shared})
    if _shared:
        importer = _Importer(folders, {*packages.values()})
        builtins.__import__, importlib.import_module = importer.statement, importer.by_name


class _Importer:
    def __init__(self, folders: Mapping[str, Sequence[Path]], packages: set[str]) -> None:
        self._paths = {member: [*map(str, own), *sys.path] for member, own in folders.items()}
        self._packages = packages
        self._statement, self._by_name = builtins.__import__, importlib.import_module
        self._tops = {name.partition(".")[0] for name in _shared}
        self._locks: dict[str, threading.RLock] = defaultdict(threading.RLock)

    def statement(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        package = (globals or {}).get("__package__") if level else None
        full = resolve_name("." * level + name, package) if package else name
        if full.partition(".")[0] not in self._tops:
            return self._statement(name, globals, locals, fromlist, level)
        module = self._load(full)
        for part in (getattr(module, "__all__", ()) if "*" in fromlist else fromlist) if fromlist else ():
            if f"{full}.{part}" in _shared and not hasattr(module, part):
                self._load(f"{full}.{part}")
        found = self._statement(name, globals, locals, fromlist, level)
        return _copy_behind(found) if type(found) is Shared else found

    def by_name(self, name: str, package: str | None = None) -> ModuleType:
        full = resolve_name(name, package)
        return self._load(full) if full.partition(".")[0] in self._tops else self._by_name(name, package)

    def _load(self, name: str) -> ModuleType:
        parent_name, _, last = name.rpartition(".")
        parent = self._load(parent_name) if parent_name else None
        if name not in _shared:
            return self._by_name(name)
        with self._locks[key := key_of(name)]:
            if key not in sys.modules:
                spec = self._spec(name, parent)
                module = sys.modules[key] = module_from_spec(spec)
                try:
                    spec.loader.exec_module(module) if spec.loader else None
                except BaseException:
                    del sys.modules[key]
                    raise
                if parent:
                    setattr(parent, last, module)
        return sys.modules[key]

    def _spec(self, name: str, parent: ModuleType | None) -> ModuleSpec:
        spec = PathFinder.find_spec(name, list(getattr(parent, "__path__", ())) if parent else self._paths.get(owner()))
        if spec is None and name in self._packages:  # as one that is installed for editing
            spec = next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)
        if spec is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        if spec.origin is None:  # a folder with no __init__.py would look for itself again, in all members' folders
            spec.submodule_search_locations = list(spec.submodule_search_locations._path)  # type: ignore[union-attr]
        return spec


def _copy_behind(shared: ModuleType) -> ModuleType | None:
    return sys.modules.get(key_of(ModuleType.__getattribute__(shared, "__name__")))


def _names(folders: Sequence[Path], package: str) -> Iterator[str]:
    for folder in folders:
        yield from _names_under(folder, ())
    if package and (spec := find_spec(package)):
        yield package
        for folder_name in spec.submodule_search_locations or ():
            yield from _names_under(Path(folder_name), (package,))


def _names_under(folder: Path, prefix: tuple[str, ...]) -> Iterator[str]:
    for place, _, files in os.walk(folder):
        for stem in (file.removesuffix(".py") for file in files if file.endswith(".py")):
            parts = (*prefix, *Path(place).relative_to(folder).parts, *[stem] * (stem != "__init__"))
            yield from (".".join(parts[: end + 1]) for end in range(len(parts)))
