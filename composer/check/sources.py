"""Finds a brick's code, and all of the user's files that must come along with it."""

import os
import re
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from broker_runtime.engine.step.loading import Entry
from composer.check.mounts import no_such_file, on_host
from composer.check.probe_format import CONFIG_NAMES
from composer.check.project import project_around
from composer.check.python_source import Import, ModuleFacts, read_source
from composer.spec.own_files import files_under

_DATA = re.compile(r".*\.(csv|tsv|jsonl|ndjson|parquet|feather|arrow|xlsx?|db|sqlite3?|zip|gz|tar|log|ipynb)", re.I)
_DATA_FOLDERS = {"data", "out", "build", "dist", "dead-letters"}


class NotABrick(Exception):
    pass


@dataclass
class Code:
    """One brick's code. Paths are absolute."""

    root: Path
    entry: Entry
    home: Path | None = None  # the folder of the brick's file, or its package; None for an installed module
    files: set[Path] = field(default_factory=set)
    reached: dict[Path, ModuleFacts] = field(default_factory=dict)  # the modules that the brick's imports lead to
    foreign: list[tuple[Path | None, Import]] = field(default_factory=list)  # of neither the user nor Python
    started: list[Path] = field(default_factory=list)  # the brick's module, and then the packages around it
    folders: list[Path] = field(default_factory=list)  # from which it imports
    project: Path | None = None  # the folder of the pyproject.toml above it

    @property
    def config(self) -> Path | None:
        return next((file for name in CONFIG_NAMES if self.home and (file := self.home / name).is_file()), None)


def staged_name(root: Path, path: Path) -> str:
    """Its place in a folder laid out like the solution's. What lies above that folder goes under `_up`."""
    return "/".join("_up" if part == ".." else part for part in Path(os.path.relpath(path, root)).parts) or "."


@dataclass(frozen=True)
class _Module:
    file: Path
    name: str
    search_path: list[Path]


def find_code(root: Path, reference: str, installed: Collection[Path] = ()) -> Code:
    """The packages of a project among `installed` come from its requirements, as they may need building."""
    where, colon, name = reference.partition(":")
    if colon and not name.isidentifier():
        raise NotABrick('Write a path or a module, then any function or class, as in "bricks/grade.py:process".')
    module = _by_module_name(root, where) or _by_path(root, where, installed)
    for folder in () if module or where.startswith("broker_runtime.") else _package_folders(root, root, installed):
        module = module or _by_module_name(folder, where)
    if module is None:
        _check_may_be_installed(root, where)
        foreign = Import(where, (), 0, 1, False)
        return Code(root, Entry(where, name), foreign=[(None, foreign)], project=project_around(root))
    home = module.file.parent
    code = Code(root, Entry(module.name, name), home, folders=list(dict.fromkeys(module.search_path)))
    code.project = project_around(home)
    code.started = [module.file, *_modules_on_the_way(code.folders[0], module.name)]
    _follow_imports(code, _package_folders(root, home, installed))
    code.entry = Entry(module.name, name, tuple(staged_name(root, folder) for folder in code.folders))
    code.files = {*code.reached, *_files_of_packages(code, module.file)}
    return code


def _package_folders(root: Path, home: Path, installed: Collection[Path]) -> list[Path]:
    """Where a project keeps its packages: beside the one that holds the brick, in src/, or at its top."""
    top, project = _top_package(home), project_around(home)
    found = [*([top.parent] if top else []), root / "src", *([project / "src", project] if project else [])]
    return [it for it in found if it.is_dir() and not any(map(it.is_relative_to, installed))]


def _top_package(folder: Path) -> Path | None:
    packages = takewhile(lambda place: os.path.isfile(place / "__init__.py"), (folder, *folder.parents))  # noqa: PTH113
    return next(reversed(list(packages)), None)


def _is_module_name(where: str) -> bool:
    return all(part.isidentifier() for part in where.split(".")) and not where.endswith(".py")


def _path_of(root: Path, where: str) -> Path:
    return on_host(root, where.replace("${", "$${"))


def _by_module_name(root: Path, where: str) -> _Module | None:
    # As `python -m` does, this takes names with hyphens, which no import statement can spell.
    file = _module_file(root, where) if _is_module_name(where.replace("-", "_")) else None
    if file is None:
        return None
    return _Module(file, where, [root] if file.name == "__init__.py" else [root, file.parent])


def _by_path(root: Path, where: str, installed: Collection[Path]) -> _Module | None:
    path = _path_of(root, where)
    file = path if where.endswith(".py") and not os.path.isdir(path) else path / "__init__.py"  # noqa: PTH112
    if not os.path.isfile(file):  # noqa: PTH113 (these never raise)
        return None
    is_package = file.name == "__init__.py"
    folder, name = (file.parent.parent, file.parent.name) if is_package else (file.parent, file.stem)
    if "." in name:
        raise NotABrick(f"Python cannot import {where}, as its name holds a dot. Rename it.")
    imports, package = read_source(file.read_bytes()).imports, _top_package(folder)
    is_in_layout = package and package.parent != root and package.parent in _package_folders(root, folder, installed)
    if package and is_in_layout and any(found.module.partition(".")[0] == package.name for found in imports):
        # Under another name than its package knows it by, it would be imported twice.
        return _Module(file, ".".join((*folder.relative_to(package.parent).parts, name)), [package.parent, root])
    if all(found.level <= is_package for found in imports):
        return _Module(file, name, [folder, root])
    # Its relative imports work only when it is imported as part of its package.
    top = root if file.is_relative_to(root) and folder != root else folder.parent
    return _Module(file, ".".join((*folder.relative_to(top).parts, name)), [top, folder, root])


def _check_may_be_installed(root: Path, where: str) -> None:
    """None of the user's files goes by this name, so it is an installed module, or a mistake."""
    is_module = _is_module_name(where)
    if is_module and not os.path.lexists(root / where.partition(".")[0]):
        return
    if os.path.lexists(_path_of(root, where)):
        raise NotABrick(f"{where} is neither a .py file nor a package, which is a folder with an __init__.py.")
    raise NotABrick(no_such_file(root, where.replace(".", "/") + ".py" if is_module else where))


def _follow_imports(code: Code, further: list[Path]) -> None:
    """One of the `further` folders is imported from only if it has a module that is found nowhere else."""
    pending = list(code.started)
    while pending:
        file = pending.pop()
        if file in code.reached:
            continue
        code.reached[file] = read_source(file.read_bytes())
        for found in code.reached[file].imports:
            own = own_modules(found, file, code.folders)
            is_ours = found.module.partition(".")[0] in ("broker_runtime", "composer")  # as in a clone's examples
            for folder in () if found.level or is_ours or _is_pythons(found) else further:
                if not own and (own := own_modules(found, file, [folder])):
                    code.folders.append(folder)
            pending += own
            if not (own or found.level or _is_pythons(found)):
                code.foreign.append((file, found))


def own_modules(found: Import, importer: Path, folders: list[Path]) -> list[Path]:
    """The user's files that an import runs."""
    bases = importer.parents[found.level - 1 : found.level] if found.level else folders
    modules = [".".join(filter(None, (found.module, name))) for name in ("", *found.names)]
    for base in bases:
        files = [path for module in modules for path in _modules_on_the_way(base, module)]
        # A brick in random.py that imports random means Python's own.
        if files and not (files == [importer] and _is_pythons(found)):
            return files
    return []


def _is_pythons(found: Import) -> bool:
    return found.module.partition(".")[0] in sys.stdlib_module_names


def _files_of_packages(code: Code, start: Path) -> Iterator[Path]:
    for marker in code.reached:
        # A package around the brick holds other bricks too, whose changes must not rebuild this one.
        if marker.name == "__init__.py" and (marker == start or marker.parent not in start.parents):
            yield from _package_files(marker.parent)


def _module_file(folder: Path, module: str) -> Path | None:
    path = folder.joinpath(*module.split("."))
    return next(filter(os.path.isfile, (path / "__init__.py", Path(f"{path}.py"))), None)


def _modules_on_the_way(folder: Path, module: str) -> list[Path]:
    parts = module.split(".")
    files = (_module_file(folder, ".".join(parts[: length + 1])) for length in range(len(parts)))
    return [file for file in files if file]


def _package_files(package: Path) -> Iterator[Path]:
    for file in files_under(package):
        is_data = _DATA.fullmatch(file.name) or _DATA_FOLDERS & set(file.relative_to(package).parts[:-1])
        if file.suffix == ".py" or not is_data:
            yield file
