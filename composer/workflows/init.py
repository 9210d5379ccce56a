"""Writes the starter solution."""

import os
from pathlib import Path

from composer.errors import UsageError
from composer.folders import TEMPLATES
from composer.spec.model import name_from_folder

STARTER = TEMPLATES / "starter"


def init(folder: Path) -> list[Path]:
    """Returns the files written. Where one would be overwritten, none is."""
    files = _starter_files(folder)
    blocked = [path for path in files if os.path.lexists(path)]
    blocked += {parent for path in files for parent in path.parents if os.path.lexists(parent) and not parent.is_dir()}
    if blocked:
        raise UsageError(
            f"Nothing was written, as it would overwrite {', '.join(map(str, blocked))}. Choose a new folder."
        )
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x") as file:
            file.write(text)
    return list(files)


def _starter_files(folder: Path) -> dict[Path, str]:
    templates = sorted(path for path in STARTER.rglob("*") if path.is_file() and path.suffix != ".pyc")
    files = {folder / path.relative_to(STARTER): path.read_text() for path in templates}
    solution = folder / "solution.json"
    files[solution] = files[solution].replace('"starter"', f'"{name_from_folder(folder.resolve())}"')
    # Under its real name, the template would apply to our own repository.
    ignored = files.pop(folder / "gitignore")
    return files if os.path.lexists(folder / ".gitignore") else files | {folder / ".gitignore": ignored}
