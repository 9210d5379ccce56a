"""Where each key and value stands in the text. Unlike in a document, an alias or `<<` stays what it is."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from composer.spec.document import parse
from composer.spec.tree import Item, Pairs

YAML_SUFFIXES = (".yaml", ".yml")
COMMENT = r"#[^\r\n]*|//[^\r\n]*|/\*[\s\S]*?\*/"
_GAP = re.compile(rf"(?:[\s,]|{COMMENT})*")
_KEY = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s:]+""")
_BEFORE_DASH = re.compile(r"(?:\s|#[^\r\n]*|&\S+)*")


@dataclass
class TextPiece:
    start: int
    end: int
    entries: list["TextEntry"] = field(default_factory=list)
    shape: type | None = None  # dict or list; None for a scalar or an alias
    bracketed: bool = False


@dataclass
class TextEntry:
    key: str | int
    start: int  # of its key or dash, if it has one
    key_end: int
    value: TextPiece


def pieces_of(text: str, suffix: str) -> TextPiece:
    """Of a text that is known to be readable."""
    if suffix in YAML_SUFFIXES:
        import yaml

        events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        first = next((event for event in events if isinstance(event, yaml.NodeEvent)), None)
        return _yaml_piece(text, first, events) if first else TextPiece(len(text), len(text))
    root = parse(text, suffix)
    start = skip(_GAP, text, 0)
    return _json_piece(text, Item(root.value, start, max(start, root.end)))


def skip(pattern: re.Pattern[str], text: str, offset: int) -> int:
    found = pattern.match(text, offset)
    return found.end() if found else offset


def _trimmed(text: str, start: int, end: int) -> TextPiece:
    return TextPiece(start, start + len(text[start:end].rstrip()))


def _json_piece(text: str, item: Item) -> TextPiece:
    if not isinstance(item.value, list):
        return _trimmed(text, item.start, item.end)
    keyed = isinstance(item.value, Pairs)
    piece = TextPiece(item.start, item.end, [], dict if keyed else list, text.startswith(("{", "["), item.start))
    reached = item.start + piece.bracketed
    for key, inner in item.value if keyed else enumerate(item.value):
        start = skip(_GAP, text, reached) if keyed else inner.start
        piece.entries.append(
            TextEntry(key, start, skip(_KEY, text, start) if keyed else start, _json_piece(text, inner))
        )
        reached = inner.end
    if piece.bracketed:
        piece.end = skip(_GAP, text, reached) + 1
    return piece


def _yaml_piece(text: str, opening: Any, events: Iterator[Any]) -> TextPiece:
    import yaml

    start = reached = opening.start_mark.index
    if not isinstance(opening, yaml.CollectionStartEvent):
        return _trimmed(text, start, opening.end_mark.index)
    keyed = isinstance(opening, yaml.MappingStartEvent)
    piece = TextPiece(start, start, [], dict if keyed else list, bool(opening.flow_style))
    while type(event := next(events)) not in (yaml.MappingEndEvent, yaml.SequenceEndEvent):
        key, start, key_end = len(piece.entries), event.start_mark.index, event.start_mark.index
        if keyed:
            key, key_end, event = event.value, event.end_mark.index, next(events)
        elif not piece.bracketed:
            start = key_end = skip(_BEFORE_DASH, text, reached)
        piece.entries.append(TextEntry(key, start, key_end, _yaml_piece(text, event, events)))
        reached = piece.entries[-1].value.end
    piece.end = event.end_mark.index if piece.bracketed else reached
    return piece
