"""Finds a brick's code, and all of the user's files that must come along with it."""

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from broker_runtime.engine.step.loading import Entry
from composer.check.mounts import no_such_file, on_host
from composer.check.probe_format import CONFIG_NAMES
from composer.check.python_source import Import, Source, read_source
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
    reached: dict[Path, Source] = field(default_factory=dict)  # the modules that the brick's imports lead to
    foreign: list[tuple[Path | None, Import]] = field(default_factory=list)  # of neither the user nor Python

    @property
    def config(self) -> Path | None:
        return next((file for name in CONFIG_NAMES if self.home and (file := self.home / name).is_file()), None)


def staged_name(root: Path, path: Path) -> str:
    """Its place in a folder laid out like the solution's. What lies above that folder goes under `_up`."""
    return "/".join("_up" if part == ".." else part for part in Path(os.path.relpath(path, root)).parts) or "."


def find_code(root: Path, reference: str) -> Code:
    where, _, name = reference.partition(":")
    if ":" in reference and not name.isidentifier():
        raise NotABrick('Write a path or a module, then any function or class, as in "bricks/grade.py:process".')
    path = on_host(root, where.replace("${", "$${"))
    is_module = all(part.isidentifier() for part in where.split(".")) and not where.endswith(".py")
    if is_module and (file := _module_file(root, where)):
        folders, module = [root], where
    elif os.path.isfile(path / "__init__.py"):  # noqa: PTH113 (it never raises)
        file, folders, module = path / "__init__.py", [path.parent, root], path.name
    elif where.endswith(".py") and os.path.isfile(path):  # noqa: PTH113
        file, folders, module = path, [path.parent, root], path.stem
        if module == "__init__":
            folders[0], module = path.parent.parent, path.parent.name
    elif is_module and not os.path.lexists(root / where.partition(".")[0]):
        return Code(root, Entry(where, name), foreign=[(None, Import(where, (), 0, 1, False))])
    elif os.path.lexists(path):
        raise NotABrick(f"{where} is neither a .py file nor a package, which is a folder with an __init__.py.")
    else:
        raise NotABrick(no_such_file(root, where.replace(".", "/") + ".py" if is_module else where))

    if not is_module and "." in module:
        raise NotABrick(f"Python cannot import {where}, as its name holds a dot. Rename it.")
    imports = read_source(file.read_bytes()).imports
    if not is_module and any(found.level > (file.name == "__init__.py") for found in imports):
        # Its relative imports work only when it is imported as part of its package.
        top = root if file.is_relative_to(root) and folders[0] != root else folders[0].parent
        folders, module = [top, *folders], ".".join((*folders[0].relative_to(top).parts, module))
    elif is_module and file.name != "__init__.py":
        folders.append(file.parent)
    folders = list(dict.fromkeys(folders))
    code = Code(root, Entry(module, name, tuple(staged_name(root, folder) for folder in folders)), file.parent)
    _follow_imports(code, file, folders)
    return code


def _follow_imports(code: Code, start: Path, folders: list[Path]) -> None:
    pending = [start, *_modules_on_the_way(folders[0], code.entry.module)]
    while pending:
        file = pending.pop()
        if file in code.reached:
            continue
        code.reached[file] = read_source(file.read_bytes())
        for found in code.reached[file].imports:
            top = found.module.partition(".")[0]
            bases = file.parents[found.level - 1 : found.level] if found.level else folders
            modules = [".".join(filter(None, (found.module, name))) for name in ("", *found.names)]
            for base in bases:
                local = [path for module in modules for path in _modules_on_the_way(base, module)]
                # A brick in random.py that imports random means Python's own.
                if local and not (local == [file] and top in sys.stdlib_module_names):
                    pending += local
                    break
            else:
                if not found.level and top not in sys.stdlib_module_names:
                    code.foreign.append((file, found))
    code.files = set(code.reached)
    for package in {file.parent for file in code.reached if file.name == "__init__.py"}:
        # A package around the brick holds other bricks too, whose changes must not rebuild this one.
        if package not in start.parents or (package == start.parent and start.name == "__init__.py"):
            code.files.update(_package_files(package))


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
