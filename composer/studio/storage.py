"""The edited file on disk, and beside it, in Composer's private folder, where its nodes stand."""

import hashlib
import os
import shutil
from pathlib import Path

import msgspec

from broker_runtime.system.files import file_digest, replacing
from broker_runtime.system.text import encode_like
from composer.errors import UsageError
from composer.folders import home_of
from composer.generated import write_if_changed
from composer.spec.books import book_file
from composer.spec.document import SUFFIXES, read_text, shown
from composer.spec.editing import Editor
from composer.spec.frontends import load
from composer.spec.model import name_from_folder

Positions = dict[str, tuple[int, int]]


class ChangedOnDisk(UsageError):
    pass


class _Canvas(msgspec.Struct):
    format_version: int = 1
    positions: Positions = {}


def file_to_open(path: Path) -> Path:
    """Absolute. A folder stands for its book, its channel or its solution."""
    path = Path(os.path.normpath((book_file(path) or path).absolute()))
    if path.is_dir():
        names = [path / f"solution{suffix}" for suffix in SUFFIXES]
        path = next(filter(Path.is_file, names), names[0])
    if not path.parent.is_dir():
        raise UsageError(f"There is no folder {shown(path.parent)}. `compose init DIR` makes one with a solution.")
    if path.suffix.lower() not in SUFFIXES or (book_file(path) and not path.exists()):
        load(path)  # refuses what is no solution of any kind
    return path


def revision_of(file: Path) -> str:
    """Empty while there is no file."""
    try:
        return file_digest(file).hex()
    except FileNotFoundError:
        return ""


def read(file: Path) -> tuple[str, str]:
    """The text and its revision. A file that is not there yet starts as an empty solution."""
    # In this order, a change between the two reads is taken for a conflict, and is never overwritten.
    if revision := revision_of(file):
        return read_text(file), revision
    empty = Editor(file, "")
    for key, value in (("name", name_from_folder(file.parent)), ("components", {}), ("connections", [])):
        empty.set((key,), value)
    return empty.text, revision


def save(file: Path, text: str, revision: str) -> str:
    """In the file's own encoding, and through a link to it. Returns the new revision."""
    if revision_of(file) != revision:
        raise ChangedOnDisk(f"{file.name} has changed on disk since it was opened, so it was not saved.")
    old = file.read_bytes() if revision else b""
    new = encode_like(old, text)
    if new != old or not revision:
        target = file.resolve()
        with replacing(target, durable=True) as draft, draft.open("wb") as output:
            if revision:
                shutil.copymode(target, draft)
            output.write(new)
    return hashlib.sha256(new).hexdigest()


def positions_of(file: Path) -> Positions:
    try:
        return msgspec.json.decode((home_of(file) / "studio.json").read_bytes(), type=_Canvas).positions
    except (OSError, msgspec.DecodeError):
        return {}


def keep_positions(file: Path, positions: Positions) -> None:
    home = home_of(file)
    home.mkdir(parents=True, exist_ok=True)
    write_if_changed(home.parent / ".gitignore", b"*\n")
    write_if_changed(home / "studio.json", msgspec.json.encode(_Canvas(positions=positions)))
