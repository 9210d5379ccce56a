"""YAML with positions. A bare word is text unless it is true, false, null or a number as JSON writes it."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from composer.spec.tree import MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_MANY, Item, Pairs, UnreadableText

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,99})")
_FRACTION = re.compile(r"-?((0|[1-9][0-9]{0,99})(\.[0-9]+)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_TEXT_TAG = "tag:yaml.org,2002:str"


def parse_yaml(text: str) -> Item:
    try:
        return _Builder(yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))).document()
    except yaml.MarkedYAMLError as error:
        offset = error.problem_mark.index if error.problem_mark else 0
        if text[offset : offset + 1] == "\t":
            raise UnreadableText(offset, "YAML is indented with spaces. Replace this tab.") from None
        if "nesting depth" in str(error.problem):
            raise UnreadableText(offset, TOO_DEEP) from None
        problem = " ".join(filter(None, (error.problem, error.context)))
        mend = "Check the indentation, and put text that holds : { or # in quotes."
        raise UnreadableText(offset, f"This is not valid YAML: {problem}. {mend}") from None
    except yaml.reader.ReaderError as error:
        raise UnreadableText(text.find(chr(error.character)), "YAML allows no control characters. Remove it.") from None


class _Builder:
    """Works from events, as the library's own composer has no limit on depth."""

    def __init__(self, events: Iterator[Any]) -> None:
        self.events = events
        self.anchors: dict[str, Item] = {}
        self.values = 0

    def document(self) -> Item:
        roots = [self.item(event, 0) for event in self.events if isinstance(event, yaml.NodeEvent)]
        roots = [root for root in roots if root.value is not None]
        if len(roots) > 1:
            raise UnreadableText(roots[1].start, "A second YAML document starts here. Keep one to a file.")
        return roots[0] if roots else Item(Pairs(), 0, 0)

    def item(self, event: Any, depth: int) -> Item:
        start, end = event.start_mark.index, event.end_mark.index
        self.count(1, start)
        if depth > MAX_DEPTH:
            raise UnreadableText(start, TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise UnreadableText(start, f"No &{event.anchor} is complete above. Define it, or quote this text.")
            anchored = self.anchors[event.anchor]
            return Item(anchored.value, anchored.start, anchored.end)
        if event.tag not in (None, _TEXT_TAG):
            raise UnreadableText(start, f"The tag {event.tag} is not read. Remove it, or put this text in quotes.")
        if isinstance(event, yaml.ScalarEvent):
            item = Item(event.value if event.style or event.tag else _bare(event.value), start, end)
        else:
            item = self.collection(event, depth)
        if event.anchor:
            self.anchors[event.anchor] = item
        return item

    def collection(self, opening: Any, depth: int) -> Item:
        items, pairs = [], Pairs()
        for event in self.events:
            start, end = event.start_mark.index, event.end_mark.index
            if isinstance(event, yaml.CollectionEndEvent):
                break
            if isinstance(opening, yaml.SequenceStartEvent):
                items.append(self.item(event, depth + 1))
            elif isinstance(event, yaml.ScalarEvent):
                value = self.item(next(self.events), depth + 1)
                value.key_start = start
                pairs.append((event.value, value))
            else:
                raise UnreadableText(start, "A key must be text. Put it in quotes.")
        content = items if isinstance(opening, yaml.SequenceStartEvent) else self.merged(pairs)
        return Item(content, opening.start_mark.index, end)

    def merged(self, pairs: Pairs) -> Pairs:
        own = Pairs(pair for pair in pairs if pair[0] != "<<")
        keys = {key for key, _ in own}
        for merge in (item for key, item in pairs if key == "<<"):
            for base in merge.value if type(merge.value) is list else [merge]:
                if not isinstance(base.value, Pairs):
                    raise UnreadableText(merge.key_start or 0, "<< merges mappings only. Name one, as in <<: *base.")
                self.count(len(base.value), merge.key_start or 0)
                own.extend(pair for pair in base.value if pair[0] not in keys)
                keys.update(key for key, _ in base.value)
        return own

    def count(self, values: int, offset: int) -> None:
        self.values += values
        if self.values > MAX_VALUES:
            raise UnreadableText(offset, TOO_MANY)


def _bare(word: str) -> Any:
    if word.lower() in _WORDS:
        return _WORDS[word.lower()]
    if _INTEGER.fullmatch(word):
        return int(word)
    return float(word) if _FRACTION.fullmatch(word) else word
