"""Books, which run finite applications in order, and channels, which keep applications going."""

from pathlib import Path

from composer.errors import UsageError
from composer.spec.document import shown

_STEMS = ("book_structure", "channel_structure")


def book_file(path: Path) -> Path | None:
    """The book or channel that a command's FILE stands for. As in Punch, its name tells."""
    if not path.is_dir():
        return path if path.stem.lower().endswith(_STEMS) else None
    suffixes = (".json", ".hjson", ".yaml", ".yml")
    found = [file for stem in ("solution", *_STEMS) for it in suffixes if (file := path / f"{stem}{it}").is_file()]
    return book_file(found[0]) if len(found) == 1 else None


def refuse_books(path: Path) -> None:
    if file := book_file(path):
        raise UsageError(f"{shown(file)} is a book or a channel. Name one of its solutions.")
