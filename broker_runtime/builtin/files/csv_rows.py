"""Splits the rows of a CSV table into columns of text."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

from broker_runtime.api.plugin import Columns, Rejected
from broker_runtime.builtin.files.csv_layout import Layout
from broker_runtime.builtin.files.files import MAX_RECORD
from broker_runtime.builtin.files.text import Text, as_written, count_lines, has_undecoded, undecoded_record
from broker_runtime.data.codec.columns import length
from broker_runtime.errors import RunError

MAX_REREAD = 4 * MAX_RECORD  # characters read again after quotes that never close
BLOCKS_BEFORE_ARRAYS = 8  # a small file is not worth importing pyarrow for
ARRAY_SCALE = 16


@dataclass
class Cells:
    columns: list[list[str]]
    lines: Sequence[int]  # on which each row starts
    rejected: list[Rejected] = field(default_factory=list)
    arrays: Columns | None = None  # in place of the columns, with their values read


class Rows:
    """Each block is split by the quickest of the ways that is right for it."""

    def __init__(self, text: Text, layout: Layout, as_arrays: Callable[[str], Columns | None] | None = None) -> None:
        self._as_arrays = as_arrays
        self._text = text
        self._layout = layout
        self._reread = 0

    def __iter__(self) -> Iterator[Cells]:
        scale = min(1 + self._layout.width // 200, 16)  # or a wide table would come a few rows at a time
        wait, pause = BLOCKS_BEFORE_ARRAYS, 1
        while block := self._text.block(scale if wait or not self._as_arrays else ARRAY_SCALE):
            if self._as_arrays and not wait:
                if arrays := self._as_arrays(block):
                    first, pause = self._text.line, 1
                    self._text.line += length(arrays)
                    yield Cells([], range(first, self._text.line), arrays=arrays)
                    continue
                wait = pause = pause * 4
            wait -= 1
            if block.isspace():
                self._text.line += count_lines(block)
                continue
            quickly = None if has_undecoded(block) else self._split_simple(block) or self._split_lines(block)
            if quickly:
                self._text.line += len(quickly.lines)
            yield self._without_fillers(quickly or self._split_carefully(block))

    def _split_simple(self, block: str) -> Cells | None:
        """One `split`, where no cell holds a delimiter. Line ends stay as cells, to prove the rows equally long."""
        dialect, width = self._layout.dialect, self._layout.width
        if dialect.padded:
            return None
        if "\r" in block:
            block = block.replace("\r\n", "\n").replace("\r", "\n")
        block = block if block.endswith("\n") else block + "\n"
        count, step = block.count("\n"), width + 1
        if block.count(dialect.delimiter) != count * (width - 1):
            return None
        cells = block.replace("\n", f"{dialect.delimiter}\n{dialect.delimiter}").split(dialect.delimiter)
        cells.pop()
        if cells[width::step].count("\n") != count:
            return None
        columns = [cells[column::step] for column in range(width)]
        if dialect.quote and dialect.quote in block:
            columns = [_unquoted(column, dialect.quote) for column in columns]
        return self._one_row_a_line(columns) if all(columns) else None

    def _split_lines(self, block: str) -> Cells | None:
        reader = self._layout.dialect.reader(io.StringIO(block, newline=""))
        try:
            rows = list(reader)
        except csv.Error:
            return None
        if len(rows) != reader.line_num or set(map(len, rows)) != {self._layout.width}:
            return None
        return self._one_row_a_line(_transposed(rows, self._layout.width))

    def _one_row_a_line(self, columns: list[list[str]]) -> Cells | None:
        named = len(self._layout.names)
        if any(map(any, columns[named:])):
            return None
        return Cells(columns[:named], range(self._text.line, self._text.line + len(columns[0])))

    def _split_carefully(self, block: str) -> Cells:
        lines = io.StringIO(block, newline="").readlines()
        width, first_line, end_of_block = len(self._layout.names), self._text.line, self._text.position
        rows, starts, rejected, at, count = [], [], [], 0, len(lines)
        reader, reader_start = self._reader(lines, 0), 0
        while at < count:
            place, start = f"{self._text.name}:{first_line + at}", at
            try:
                row = next(reader)
                at = reader_start + reader.line_num
            except csv.Error:
                # Where the row was meant to end is unknown, so only its first line is given up.
                self._count_reread(lines[start + 1 : reader_start + reader.line_num], place)
                if len(lines) > count:
                    del lines[count:]
                    self._text.seek(end_of_block)
                row, at = None, start + 1
                reader, reader_start = self._reader(lines, at), at
            written = "".join(lines[start:at]).rstrip("\r\n")
            if has_undecoded(written):
                rejected.append(undecoded_record(written, place))
            elif row is None:
                rejected.append(Rejected(written, _BROKEN_QUOTE, place, mendable=True))
            elif len(row) >= width and not "".join(row[width:]).strip():
                rows.append(row)
                starts.append(first_line + start)
            elif "".join(row).strip():
                cause = f"The row has {len(row)} cell{'s' * (len(row) != 1)}, but the table has {width} columns."
                rejected.append(Rejected(written, cause, place, mendable=True))
        self._text.line = first_line + at
        return Cells(_transposed(rows, width), starts, rejected)

    def _reader(self, lines: list[str], start: int) -> Any:
        def feed() -> Iterator[str]:
            """The last row of a block may go on beyond it."""
            yield from map(lines.__getitem__, range(start, len(lines)))
            size = 0
            while size <= MAX_RECORD and (line := self._text.next_line()):
                size += len(line)
                lines.append(line)
                yield line

        return self._layout.dialect.reader(feed())

    def _count_reread(self, lines: list[str], place: str) -> None:
        self._reread += sum(map(len, lines)) + 16 * len(lines)  # a line costs time, however short
        if self._reread > MAX_REREAD:
            raise RunError(f'{place}: quotes are opened and never closed. If they are just text, set "quote" to "".')

    def _without_fillers(self, cells: Cells) -> Cells:
        """Drops empty rows, and the header where files were joined end to end."""
        first, header = cells.columns[0], self._layout.repeatable_header
        if all(map(str.strip, first)) and not (header and header[0] in first):
            return cells
        kept = [row != header and bool("".join(row).strip()) for row in zip(*cells.columns, strict=True)]
        columns = [list(compress(column, kept)) for column in cells.columns]
        return Cells(columns, list(compress(cells.lines, kept)), cells.rejected)


def split_letter(letter: Rejected, layout: Layout | None) -> Rejected:
    """A dead letter with its cells by name, and no cause; or as it was, with the cause why not."""
    if isinstance(letter.payload, dict):
        return Rejected(letter.payload, "", letter.where)
    cause = "Its file is gone, so give the payload as an object, with the columns' names."
    if layout and isinstance(letter.payload, str):
        text = Text("", io.StringIO(as_written(letter.payload), newline=""))
        cells = next(iter(Rows(text, layout)), Cells([], []))
        if len(cells.lines) == 1 and not cells.rejected:
            return Rejected(
                {name: cell for name, [cell] in zip(layout.names, cells.columns, strict=True)}, "", letter.where
            )
        cause = cells.rejected[0].cause if cells.rejected else "The payload must be exactly one row."
    return Rejected(letter.payload, cause, letter.where, mendable=True)


_BROKEN_QUOTE = (
    f"A quoted cell does not end properly within {MAX_RECORD >> 20} MB. "
    'Double the quotes inside it or, if this file never quotes cells, set "quote" to "".'
)


def _unquoted(cells: list[str], quote: str) -> list[str]:
    """Empty, unless either no cell has a quote, or each is in quotes and has no others."""
    text = "\n".join(cells)
    if quote not in text:
        return cells
    inner = text[1:-1].split(f"{quote}\n{quote}")
    is_regular = text[0] == text[-1] == quote and len(inner) == len(cells) and text.count(quote) == 2 * len(cells)
    return inner if is_regular else []


def _transposed(rows: list[list[str]], width: int) -> list[list[str]]:
    return [[row[column] for row in rows] for column in range(width)]
