"""Works out how a CSV file is laid out, from its first lines: the delimiter, a title, and the header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

from broker_runtime.builtin.files.files import MAX_RECORD
from broker_runtime.builtin.files.settings import CsvSettings
from broker_runtime.builtin.files.text import Text, count_lines, refuse_undecoded
from broker_runtime.data.schema.cells.notation import NULL_WORDS, loose
from broker_runtime.data.schema.cells.numbers import marks_that_fit
from broker_runtime.data.schema.cells.times import looks_like_date
from broker_runtime.errors import RunError
from broker_runtime.mapping.tables import unnamed_columns

DELIMITERS = "\t;|,"  # a tie goes to the one that is rarer in text
SAMPLED_ROWS = 100
MAX_COLUMNS = 100_000
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*$', re.IGNORECASE)

csv.field_size_limit(MAX_RECORD)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    padded: bool = False  # a space follows each delimiter

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=self.padded,
            strict=strict,
        )


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    names: list[str]
    width: int  # of most rows, which may end in empty cells that have no name
    lines_above: int  # the first row of data
    repeatable_header: tuple[str, ...] = ()  # given where no row of data could look like it


class _Row(NamedTuple):
    cells: list[str]
    line: int  # counted from 0
    end: int

    @property
    def extent(self) -> int:
        """The number of cells, not counting empty ones at the end."""
        return next((len(self.cells) - back for back, cell in enumerate(reversed(self.cells)) if cell.strip()), 0)


def find_layout(text: Text, settings: CsvSettings, wanted: Collection[str]) -> Layout | None:
    """None for a file without rows. `wanted` are the loose names of the columns that the receiver asks for."""
    lines, skipped = _first_lines(text, settings.skip_rows or 0)
    delimiter = settings.delimiter
    if lines and (hint := _EXCEL_HINT.match(lines[0])):
        delimiter, lines[0] = delimiter or hint[1], "\n"
    dialect = Dialect(delimiter or _find_delimiter(lines, settings), settings.quote)
    if not (rows := _rows(lines, dialect)):
        return None
    if max(len(row.cells) for row in rows) > MAX_COLUMNS:
        raise RunError(f"{text.name} has more than the limit of {MAX_COLUMNS:,} columns.")
    start = 0 if settings.header is False or settings.skip_rows is not None else _below_title(rows, wanted)
    first = rows[start]
    if first.extent > 1 and all(cell.startswith(" ") for cell in first.cells[1 : first.extent]):
        dialect = replace(dialect, padded=True)
        rows = [row for row in _rows(lines, dialect) if row.line >= first.line]
    else:
        rows = rows[start:]
    width = _commonest(len(row.cells) for row in rows)
    if settings.header is False:
        return Layout(dialect, unnamed_columns(width), width, skipped + first.line)
    header, body = rows[0], rows[1:]
    verdicts = _header_verdicts(header, body)
    if settings.header is None and verdicts and not any(verdicts) and not _names_any(header, wanted):
        raise RunError(
            f"{text.name}:{skipped + header.line + 1}: this row looks like data, not like the names of columns. "
            'If the file has no header, set "header" to false; if these are the names, set it to true.'
        )
    named = max([header.extent, *(row.extent for row in body if len(row.cells) == len(header.cells))])
    repeatable = tuple(header.cells[:named]) if any(verdicts) else ()
    return Layout(dialect, _column_names(header.cells[:named]), max(width, named), skipped + header.end, repeatable)


def _first_lines(text: Text, skip: int) -> tuple[list[str], int]:
    skipped = sum(1 for _ in islice(iter(text.next_line, ""), skip))
    while (block := text.block()).isspace():
        skipped += count_lines(block)
    refuse_undecoded(text.name, block, skipped)
    return io.StringIO(block, newline="").readlines(), skipped


def _rows(lines: list[str], dialect: Dialect) -> list[_Row]:
    """The first rows that are not empty."""
    reader, line = dialect.reader(lines, strict=False), 0
    rows: list[_Row] = []
    try:
        for cells in reader:
            if "".join(cells).strip():
                rows.append(_Row(cells, line, reader.line_num))
            line = reader.line_num
            if len(rows) == SAMPLED_ROWS:
                break
    except csv.Error:
        pass  # reading the table comes upon it again, and says where
    return rows


def _commonest(counts: Iterable[int]) -> int:
    return max(Counter(counts).items(), key=lambda item: (item[1], item[0]))[0]


def _find_delimiter(lines: list[str], settings: CsvSettings) -> str:
    """The one that gives the largest share of rows of one length."""
    scores = {}
    for delimiter in DELIMITERS.replace(settings.quote or "\0", ""):
        lengths = [len(row.cells) for row in _rows(lines, Dialect(delimiter, settings.quote))]
        split = [length for length in lengths if length > 1]
        if split and (lengths[0] > 1 or len(split) > max(1, len(lengths) / 2 - 1)):
            width = _commonest(split)
            from_the_top = lengths[0] == width and 1 not in lengths[1:2]
            scores[delimiter] = (split.count(width) + from_the_top / 2) / (len(lengths) + 0.5)
    # A quoted cell may hold many lines that look like a table with another delimiter.
    before, quote, _ = "".join(lines).partition(settings.quote or "\0")
    if quote and before[-1:] in scores:
        scores[before[-1]] += 0.5
    filled = [line.strip() for line in lines[:SAMPLED_ROWS] if line.strip()]
    if len(filled) > 1 and "," not in filled[0] and all("," in marks_that_fit(line) for line in filled[1:]):
        return ";"  # one column of numbers with decimal commas
    return max(scores, key=scores.__getitem__, default=",")


def _below_title(rows: list[_Row], wanted: Collection[str]) -> int:
    """The index of the header. What lies above it is narrower than the table, or is set apart from it."""
    width = _commonest(row.extent for row in rows[len(rows) // 2 :])
    for index, row in enumerate(rows[:-1]):
        full = next((at for at in range(index + 1, len(rows)) if rows[at].extent >= width), index + 1)
        verdicts = _header_verdicts(rows[full], rows[full + 1 :])
        header_follows = bool(verdicts) and all(verdicts)
        set_apart = rows[index + 1].line > row.end
        if _names_any(row, wanted) and not any(_names_any(later, wanted) for later in rows[index + 1 : full + 1]):
            return index
        if row.extent < width:
            is_title = row.extent == 1 or row.cells[0].startswith("#") or header_follows or set_apart
        else:
            is_title = (header_follows and (set_apart or row.cells[0].startswith("#"))) or (
                header_follows and not _names_any(row, wanted) and _names_any(rows[full], wanted)
            )
        if not is_title:
            return index
    return len(rows) - 1


def _names_any(row: _Row, wanted: Collection[str]) -> bool:
    return any(loose(cell) in wanted for cell in row.cells if len(cell) < 200)


def _is_value(cell: str) -> bool:
    return bool(marks_that_fit(cell.strip())) or looks_like_date(cell.strip())


def _header_verdicts(row: _Row, below: list[_Row]) -> list[bool]:
    """For each column of numbers or dates, whether `row` has a name there rather than one more value."""
    verdicts = []
    for column, cell in enumerate(row.cells[:200]):
        cells = [other.cells[column] for other in below[:10] if column < len(other.cells)]
        cells = [other for other in cells if other.strip() not in NULL_WORDS]
        holds_values = sum(map(_is_value, cells)) > len(cells) / 2 or (not below and _is_value(cell))
        if holds_values and cell.strip() not in NULL_WORDS:
            verdicts.append(not _is_value(cell))
    return verdicts


def _column_names(header: list[str]) -> list[str]:
    """Columns that share a name are all numbered, so that none is taken for the other."""
    names = [cell.strip() or unnamed for cell, unnamed in zip(header, unnamed_columns(len(header)), strict=True)]
    counts, numbers, taken = Counter(names), Counter[str](), set(names)
    for column, name in enumerate(names):
        while counts[name] > 1 and names[column] in taken:
            numbers[name] += 1
            names[column] = f"{name}_{numbers[name]}"
        taken.add(names[column])
    return names
