"""Edits a JSON, YAML or HJSON text by position, so that order, comments and layout stay as they were.

Each edit is read back, and refused unless the text then means exactly what was asked for.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from composer.errors import InvalidSolution, UsageError
from composer.spec.document import KeyPath, Location, read_document
from composer.spec.editing_pieces import TextEntry, TextPiece, pieces_of
from composer.spec.editing_splices import Edit, Splicer

ROOMY_DEPTH = 1  # down to here, a collection's first entry gets a line of its own
_ABSENT = object()


class Editor:
    def __init__(self, file: Path, text: str) -> None:
        """Raises InvalidSolution for a text that cannot be read."""
        self._file, self._suffix = file, file.suffix.lower()
        self._document = read_document(file, text)

    @property
    def text(self) -> str:
        return self._document.text

    def get(self, path: KeyPath, default: Any = None) -> Any:
        return _within(self._document.value, path, default)

    def set(self, path: KeyPath, value: Any) -> None:
        """Missing objects on the way are made. The index after a list's last adds to the list."""
        wanted = _changed(self._document.value, path, value)
        if not _same(wanted, self._document.value):
            self._take(path, wanted, self._writing(path, wanted))

    def append(self, path: KeyPath, value: Any) -> None:
        self.set((*path, len(self.get(path) or ())), value)

    def remove(self, path: KeyPath) -> None:
        if self.get(path, _ABSENT) is _ABSENT:
            return
        wanted = _changed(self._document.value, path, _ABSENT)
        pieces, entries = self._trail(path)
        if len(entries) < len(path):
            return self._take(path, wanted, self._writing(path[:-1], wanted))
        owner = entries[-2] if len(entries) > 1 else None
        self._take(path, wanted, [self._splicer.remove(pieces[-2], entries[-1], owner)])

    def rename(self, path: KeyPath, key: str) -> None:
        holder = self.get(path[:-1])
        if key != path[-1] and key in holder:
            raise UsageError(f'There already is a "{key}". Choose another name.')
        renamed = {key if old == path[-1] else old: value for old, value in holder.items()}
        wanted = _changed(self._document.value, path[:-1], renamed)
        _, entries = self._trail(path)
        written = len(entries) == len(path)
        self._take(
            path, wanted, [self._splicer.rename(entries[-1], key)] if written else self._writing(path[:-1], wanted)
        )

    @property
    def _splicer(self) -> Splicer:
        return Splicer(self.text, self._suffix)

    def _trail(self, path: KeyPath) -> tuple[list[TextPiece], list[TextEntry]]:
        """From the root, as far along the path as the text itself goes."""
        pieces, entries = [pieces_of(self.text, self._suffix)], list[TextEntry]()
        for key in path:
            if (entry := next((each for each in pieces[-1].entries if each.key == key), None)) is None:
                break
            entries.append(entry)
            pieces.append(entry.value)
        return pieces, entries

    def _writing(self, path: KeyPath, wanted: Any) -> Iterator[Edit]:
        pieces, entries = self._trail(path)
        depth, reached = len(entries), pieces[-1]
        holder, entry = (pieces[-2], entries[-1]) if entries else (None, None)
        value = _within(wanted, path[:depth])
        if holder and entry and (depth == len(path) or reached.shape is not type(value)):
            return self._splicer.replace(holder, entry, value)
        if reached.entries and depth < len(path):
            return self._splicer.append(reached, path[depth], value[path[depth]])
        return self._splicer.fill(holder, entry, reached, value, roomy=depth <= ROOMY_DEPTH)

    def _take(self, path: KeyPath, wanted: Any, edits: Iterable[Edit]) -> None:
        for edit in edits:
            with suppress(InvalidSolution):
                document = read_document(self._file, self._splicer.apply(edit))
                if _same(document.value, wanted):
                    self._document = document
                    return
        cause = "A YAML anchor may share it with other places. " * ("&" in self.text and "y" in self._suffix)
        at = Location(self._document, path)
        raise InvalidSolution([at.mistake(f"This cannot be changed on its own. {cause}Edit the file's text.")])


def _within(value: Any, path: KeyPath, default: Any = None) -> Any:
    for key in path:
        if not isinstance(value, dict | list) or key not in (value if isinstance(value, dict) else range(len(value))):
            return default
        value = value[key]  # type: ignore[index]
    return value


def _changed(old: Any, path: KeyPath, new: Any) -> Any:
    if not path:
        return new
    key = path[0]
    inner = _changed(_within(old, (key,)), path[1:], new)
    if isinstance(key, int):
        items = old if isinstance(old, list) else []
        return [*items[:key], *([] if inner is _ABSENT else [inner]), *items[key + 1 :]]
    entries = (old if isinstance(old, dict) else {}) | {key: inner}
    return {name: value for name, value in entries.items() if value is not _ABSENT}


def _same(one: Any, other: Any) -> bool:
    """Unlike ==, this tells true from 1. HJSON reads 2.0 as 2."""
    return bool(one == other) and _truths(one) == _truths(other)


def _truths(value: Any) -> str:
    return json.dumps(json.loads(json.dumps(value), parse_float=lambda _: 0, parse_int=lambda _: 0), sort_keys=True)
