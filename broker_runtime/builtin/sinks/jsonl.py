"""Writes each packet as one line of JSON."""

from typing import Any

from broker_runtime.api.plugin import Columns, Rejected
from broker_runtime.builtin.writing.line_sink import LineSink
from broker_runtime.builtin.writing.settings import FileSinkSettings
from broker_runtime.encoding.json_text import encode_columns, encode_lines
from broker_runtime.encoding.rows import sift


class JsonLinesSettings(FileSinkSettings, kw_only=True, frozen=True):
    SINK = "jsonl"


class JsonLinesSink(LineSink[JsonLinesSettings]):
    """Writes a JSON Lines file."""

    SETTINGS = JsonLinesSettings

    def write(self, packets: list[Any]) -> list[Rejected]:
        pieces, rejected = sift(packets, encode_lines)
        self.write_lines(pieces)
        return rejected

    def write_columns(self, columns: Columns) -> list[Rejected] | None:
        lines = encode_columns(columns)
        if lines is None:
            return None
        self.write_lines([lines])
        return []


PLUGIN = JsonLinesSink
