"""Each kind of file that Composer reads, turned into the one model."""

import os
from pathlib import Path

from broker_runtime.system.wording import closest
from composer.errors import UsageError
from composer.selection import refuse_profile
from composer.spec.books import refuse_books
from composer.spec.document import SUFFIXES, read_document, shown
from composer.spec.frontends.foreign import translation_of
from composer.spec.frontends.solution import read_solution
from composer.spec.model import Solution


def load(path: Path, text: str | None = None) -> Solution:
    """The model of the file, or of `text` as if it were saved there. A folder stands for the solution file in it."""
    path = Path(os.path.normpath(path.absolute()))
    if text is None:
        refuse_books(path)
        path = _solution_file(path)
    if path.suffix == ".py" and text is None:
        from composer.spec.frontends.driver import read_driver

        refuse_profile(path)
        return read_driver(path)
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"{shown(path)} is not a solution file, whose name ends in one of {', '.join(SUFFIXES)}.")
    document = read_document(path, text)
    if translation := translation_of(path, document):
        refuse_profile(path)
        return translation.solution()
    return read_solution(path, document)


def state_named_in(path: Path) -> str:
    """Without running a driver, which names none."""
    return "" if path.suffix == ".py" else load(path).state


def _solution_file(path: Path) -> Path:
    if path.is_dir():
        found = [file for suffix in SUFFIXES if (file := path / f"solution{suffix}").is_file()]
        if len(found) != 1:
            raise UsageError(f"{shown(path)} is a folder. Name the solution file in it.")
        return found[0]
    if not path.exists():
        meant = closest(path.name, (file.name for file in path.parent.glob("*") if file.suffix in SUFFIXES))
        mend = f"Did you mean {shown(path.with_name(meant))}?" if meant else "`compose init DIR` writes a solution."
        raise UsageError(f"There is no file {shown(path)}. {mend}")
    return path
