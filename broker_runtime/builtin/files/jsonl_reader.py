"""JSON Lines: one record a line."""

import re
from collections.abc import Iterator
from typing import Any

from broker_runtime.builtin.files.json_records import JsonRecordReader, Texts
from broker_runtime.builtin.files.settings import TextSettings
from broker_runtime.builtin.files.text import Text
from broker_runtime.errors import RunError

_ONE_DOCUMENT = re.compile(r'\s*(?:\[\s*(?:\{|$)|\[[ \t]*[\r\n]|\{[ \t]*[\r\n]\s*")')


class JsonLinesReader(JsonRecordReader[TextSettings]):
    SUFFIXES = (".jsonl", ".ndjson", ".json")

    def split(self, text: Text, position: Any) -> Iterator[Texts]:
        if position:
            text.seek(position)
        while block := text.block():
            if text.line == 1 and self.context.takes.kind != "list" and _ONE_DOCUMENT.match(block):
                raise RunError(f"{text.name} does not have one record on each line. Read it with the json broker.")
            if "\r" in block:
                block = block.replace("\r\n", "\n").replace("\r", "\n")
            first, text.line = text.line, text.line + block.count("\n")
            if not block.isspace():
                records = block.removesuffix("\n").split("\n")
                yield Texts(records, range(first, first + len(records)), text.position)

    def split_whole(self, texts: list[str]) -> list[str] | None:
        if any(map(_ONE_DOCUMENT.match, texts)):
            return None
        return list(filter(None, "\n".join(texts).replace("\r", "\n").split("\n")))
