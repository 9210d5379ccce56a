"""The project folder: the only place where the studio reads or writes."""

import ast
import glob
import itertools
import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from broker_runtime.engine.step.loading import CONVENTIONAL_NAMES
from composer.errors import UsageError
from composer.spec.own_files import files_under

MOST_FILES = 5000
LARGEST_MODULE = 1 << 20
UPLOADS = "data"

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class FoundBrick(NamedTuple):
    uses: str  # what to write as "brick"
    about: str
    parameters: dict[str, dict[str, str]]  # hints for the fields of its options


class Project:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._real_root = os.path.realpath(root)

    def holds(self, path: Path) -> bool:
        """After links are followed. Of a pattern or a folder, all that it stands for."""
        if not self._holds(path):
            return False
        matches = glob.iglob(os.path.relpath(path, self.root), root_dir=self.root, recursive=True)  # noqa: PTH207
        named = [path] if path.exists() else [self.root / name for name in matches]
        links = (inner for each in named for inner in [each, *each.rglob("*")] if inner.is_symlink())
        return all(map(self._holds, itertools.chain(named, links)))

    def file(self, name: str) -> Path:
        path = Path(os.path.normpath(self.root / name))
        if "\0" in name or not self._holds(path):
            raise UsageError(f"{name} is outside the project folder, where the studio does not read.")
        return path

    def files(self) -> list[str]:
        """Without hidden, secret and generated ones."""
        found = itertools.islice((file for file in files_under(self.root) if self._holds(file)), MOST_FILES)
        return sorted(file.relative_to(self.root).as_posix() for file in found)

    def add(self, name: str, content: bytes) -> str:
        """Copy a file from the user's computer in, beside any other file of that name."""
        if not name or name != Path(name).name or name.startswith("."):
            raise UsageError(f'"{name}" cannot name a file here. Rename it.')
        for number in itertools.count(1):
            relative = f"{UPLOADS}/{Path(name).stem}{f'-{number}' * (number > 1)}{Path(name).suffix}"
            path = self.file(relative)
            if not path.exists():
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(content)
            if path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content:
                break
        return relative

    def bricks(self) -> Iterator[FoundBrick]:
        """The code is read, and not run."""
        for name in self.files():
            file = self.root / name
            if (
                file.suffix != ".py"
                or file.name.startswith(("test_", "conftest"))
                or file.stat().st_size > LARGEST_MODULE
            ):
                continue
            with suppress(SyntaxError, ValueError, RecursionError, OSError), warnings.catch_warnings(action="ignore"):
                yield from _bricks_in(name, ast.parse(file.read_bytes()))

    def _holds(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self._real_root)


def _likely_bricks(name: str, module: ast.Module) -> list[Definition]:
    defined = [it for it in module.body if isinstance(it, Definition)]
    conventional = [it for it in defined if it.name in CONVENTIONAL_NAMES][:1]
    found = conventional + [it for it in defined if _derives_from_brick_base(it) and it not in conventional]
    if found or "bricks" not in Path(name).parts:
        return found
    return [it for it in defined if not isinstance(it, ast.ClassDef) and not it.name.startswith("_")]


def _derives_from_brick_base(defined: Definition) -> bool:
    return isinstance(defined, ast.ClassDef) and any("BrickBase" in ast.unparse(base) for base in defined.bases)


def _bricks_in(name: str, module: ast.Module) -> Iterator[FoundBrick]:
    found = _likely_bricks(name, module)
    for brick in found:
        chosen = "" if len(found) == 1 or brick.name in CONVENTIONAL_NAMES else f":{brick.name}"
        about = ast.get_docstring(brick) or ast.get_docstring(module) or ""
        yield FoundBrick(name.removesuffix("/__init__.py") + chosen, about.partition("\n")[0], _parameters(brick))


def _parameters(brick: ast.AST) -> dict[str, dict[str, str]]:
    if not isinstance(given := getattr(brick, "args", None), ast.arguments):
        return {}
    defaults = [*[None] * (len(given.args) - len(given.defaults)), *given.defaults, *given.kw_defaults]
    hints = {}
    for parameter, default in zip([*given.args, *given.kwonlyargs], defaults, strict=False):
        declared = ast.unparse(parameter.annotation) if parameter.annotation else ""
        hints[parameter.arg] = {
            "placeholder": ast.unparse(default) if default else "",
            "description": declared and f"Declared as {declared}.",
            "type": {"str": "string", "bool": "boolean"}.get(declared, "any"),
        }
    return hints
