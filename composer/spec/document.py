"""A JSON, YAML or HJSON file as plain values, with the position of each."""

import math
import os
import re
from bisect import bisect_right
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from broker_runtime.system.text import encoding_of
from broker_runtime.system.wording import quoted
from composer.errors import InvalidSolution, Mistake
from composer.spec.tree import MAX_BYTES, MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_MANY, Item, Pairs, UnreadableText

KeyPath = tuple[str | int, ...]
SUFFIXES = (".json", ".yaml", ".yml", ".hjson")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class Span(NamedTuple):
    line: int
    start: int  # of the value, in characters of `Document.text`
    end: int


@dataclass(eq=False)
class Document:
    file: str  # as messages show it
    text: str = ""
    value: Any = None
    spans: dict[KeyPath, Span] = field(default_factory=dict)
    mistakes: list[Mistake] = field(default_factory=list)  # those that did not stop the reading


@dataclass(frozen=True)
class Location:
    """A place in a document. `at / "key"` is a place within it, whether or not the file has that key."""

    document: Document
    path: KeyPath = ()
    label: str | None = None  # what messages call it, in place of its path
    component: str = ""

    def __truediv__(self, key: str | int) -> Self:
        return type(self)(self.document, (*self.path, key), self.label, self.component)

    def called(self, label: str) -> Self:
        return replace(self, label=label)

    @property
    def place(self) -> str:
        steps = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.path)
        return "".join(steps).removeprefix(".") if self.label is None else self.label

    @property
    def line(self) -> int:
        outwards = (self.document.spans.get(self.path[:length]) for length in range(len(self.path), -1, -1))
        return next((span.line for span in outwards if span), 1)

    def spelling(self, value: Any) -> Any:
        """A number or truth value as the file spells it, for where text is wanted: 3.10 is not 3.1."""
        span = self.document.spans.get(self.path)
        if span is None or not isinstance(value, int | float):
            return value
        return self.document.text[span.start : span.end].split()[-1]  # after any YAML anchor

    def mistake(self, message: str) -> Mistake:
        return Mistake(self.document.file, self.line, self.place, message, self.component)

    def key_mistake(self, key: str, message: str) -> Mistake:
        """About a key that does not belong here: on the key's line, in the name of this place."""
        return (self.called(self.place) / key).mistake(message)


def shown(path: Path) -> str:
    """The path as the user would type it here."""
    path = Path(os.path.normpath(path.absolute()))
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) <= MAX_BYTES:
            return data.decode(encoding_of(data))
        line, problem = 1, f'This file is over {MAX_BYTES >> 20} MiB. Move data to a file of its own, named in "files".'
    except OSError as error:
        line, problem = 1, f"This file cannot be read: {error.strerror}."
    except UnicodeDecodeError as error:
        line, problem = data.count(b"\n", 0, error.start) + 1, "This is not UTF-8 text. Save the file as UTF-8."
    raise InvalidSolution([Mistake(shown(path), line, "", problem)])


def read_document(path: Path, text: str | None = None, syntax: str = "") -> Document:
    """Read the file, or `text` as if it were saved there. Raises InvalidSolution where nothing can be read.

    `syntax` is a suffix that counts in place of the file's own.
    """
    document = Document(shown(path), read_text(path) if text is None else text.removeprefix("\ufeff"))
    reader = _Reader(document)
    try:
        document.value = reader.plain(parse(document.text, syntax or path.suffix.lower()), ())
    except UnreadableText as error:
        raise InvalidSolution([Mistake(document.file, reader.line(error.offset), "", str(error))]) from None
    return document


def parse(text: str, suffix: str) -> Item:
    from composer.spec.json_syntax import parse_hjson, parse_json

    if not text.strip():
        return Item(Pairs(), 0, 0)
    if suffix in (".yaml", ".yml"):
        from composer.spec.yaml_syntax import parse_yaml

        return parse_yaml(text)
    return parse_hjson(text) if suffix == ".hjson" else parse_json(text)


class _Reader:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.line_starts = [0, *(found.end() for found in re.finditer(r"\r\n?|\n", document.text))]
        self.values = 0

    def line(self, offset: int) -> int:
        return max(1, bisect_right(self.line_starts, offset))

    def line_of(self, item: Item) -> int:
        return self.line(item.start if item.key_start is None else item.key_start)

    def plain(self, item: Item, path: KeyPath) -> Any:
        self.values += 1
        if self.values > MAX_VALUES or len(path) > MAX_DEPTH:
            raise UnreadableText(item.start, TOO_DEEP if len(path) > MAX_DEPTH else TOO_MANY)
        self.document.spans[path] = Span(self.line_of(item), item.start, item.end)
        if isinstance(item.value, Pairs):
            return self.entries(item.value, path)
        if isinstance(item.value, list):
            return [self.plain(inner, (*path, index)) for index, inner in enumerate(item.value)]
        return _storable(item.value, item.start)

    def entries(self, pairs: Pairs, path: KeyPath) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for key, item in pairs:
            if key in entries:
                at = Location(self.document, path)
                message = f"{quoted(key)} is already given on line {(at / key).line}. Remove or rename one of them."
                self.document.mistakes.append(replace(at.mistake(message), line=self.line_of(item)))
            else:
                entries[_storable(key, item.start)] = self.plain(item, (*path, key))
        return entries


def _storable(value: Any, offset: int) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        raise UnreadableText(offset, "This is not a finite number. Put it in quotes.")
    if isinstance(value, str) and _UNSTORABLE.search(value):
        raise UnreadableText(offset, "This text holds a NUL or half of a surrogate pair. Remove it.")
    return value
