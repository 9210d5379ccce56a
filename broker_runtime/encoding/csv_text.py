"""CSV, written a column at a time: most columns need no look at their single values."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any

import msgspec

from broker_runtime.encoding import json_text

FORMULA_SIGNS = "=+-@\t\r"
STARTS_WITH_A_SIGN = re.compile(f"\0 *[{re.escape(FORMULA_SIGNS)}]")
LONGEST_CELL = 64 << 20  # as is a packet
PADDED_AT_ONCE = 4096  # rows
HARMLESS = re.compile(r" *[+-]((\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?)?")


class CsvText:
    def __init__(self, delimiter: str, escape_formulas: bool) -> None:
        self.delimiter = delimiter
        self.escape_formulas = escape_formulas
        self.special = (delimiter, '"', "\n", "\r")

    def header(self, names: Sequence[str]) -> bytes:
        return self.rows([[name] for name in names])

    def rows(self, columns: list[list[Any]]) -> bytes:
        if not columns or not columns[0]:
            return b""
        cells = list(map(self.cells, columns))
        # Readers skip an empty line, so a lone empty cell is quoted.
        lines = map(self.delimiter.join, zip(*cells, strict=True)) if cells[1:] else (c or '""' for c in cells[0])
        return ("\n".join(lines) + "\n").encode()

    def was_escaped(self, cell: str) -> bool:
        return self.escape_formulas and cell.startswith("'") and self._text(cell[1:]) == self._quoted(cell)

    def padded(self, stream: IO[bytes], names: Sequence[str], has_header: bool) -> Iterator[bytes]:
        """The file with empty cells for the columns that were added since. All else stays as it is written."""
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
        lines: list[str] = []  # of the current row

        def feed() -> Iterator[str]:
            for line in io.TextIOWrapper(stream, "utf-8", "surrogateescape", newline=""):
                lines.append(line)
                yield line.removeprefix("\ufeff") if len(lines) == 1 else line

        rows = []
        for cells in csv.reader(feed(), delimiter=self.delimiter):
            written, lacking = "".join(lines), names[len(cells) :] if cells else []
            lines.clear()
            row = written.rstrip("\r\n")
            added = "".join(self.delimiter + (self._text(name) if has_header else "") for name in lacking)
            rows.append(row + added + (written[len(row) :] or "\n"))
            has_header = False
            if len(rows) == PADDED_AT_ONCE:
                yield "".join(rows).encode(errors="surrogateescape")
                rows.clear()
        yield "".join(rows).encode(errors="surrogateescape")

    def cells(self, column: list[Any]) -> list[str]:
        kinds = set(map(type, column))
        if kinds == {str}:
            return column if self._needs_no_care(column) else list(map(self._text, column))
        if not any(issubclass(kind, str | dict | list | tuple) for kind in kinds):
            # Numbers, times, decimals and bytes are spelled as in JSON, where none of them holds a comma or a quote.
            cells = json_text.encode(column)[1:-1].decode()
            if "[" not in cells and "{" not in cells and "\\" not in cells and cells.count(",") == len(column) - 1:
                return [("" if cell == "null" else cell) for cell in cells.replace('"', "").split(",")]
        return list(map(self._cell, column))

    def _needs_no_care(self, column: list[str]) -> bool:
        joined = "\0" + "\0".join(column)
        return (
            all(column) and not any(sign in joined for sign in self.special) and not STARTS_WITH_A_SIGN.search(joined)
        )

    def _cell(self, value: Any) -> str:
        if isinstance(value, str):
            return self._text(value)
        text = json_text.encode(value).decode()
        return "" if text == "null" else self._quoted(msgspec.json.decode(text) if text[0] == '"' else text)

    def _text(self, text: str) -> str:
        if self.escape_formulas and text.lstrip(" ").startswith(tuple(FORMULA_SIGNS)) and not HARMLESS.fullmatch(text):
            text = "'" + text
        return self._quoted(text)

    def _quoted(self, text: str) -> str:
        if not text or self.delimiter in text or '"' in text or "\n" in text or "\r" in text:
            return '"' + text.replace('"', '""') + '"'
        return text
