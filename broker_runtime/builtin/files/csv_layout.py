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
from broker_runtime.data.convert.notation import NULL_WORDS
from broker_runtime.data.convert.numbers import marks_that_fit
from broker_runtime.data.convert.times import looks_like_date
from broker_runtime.errors import RunError
from broker_runtime.mapping.tables import unnamed_columns
from broker_runtime.system.wording import loose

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

    def is_like(self, other: "Layout") -> bool:
        return (self.dialect, self.names, self.lines_above) == (other.dialect, other.names, other.lines_above)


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
    hinted = _take_excel_hint(lines)
    dialect = Dialect(settings.delimiter or hinted or _find_delimiter(lines, settings.quote), settings.quote)
    if not (rows := _rows(lines, dialect)):
        return None
    if max(len(row.cells) for row in rows) > MAX_COLUMNS:
        raise RunError(f"{text.name} has more than the limit of {MAX_COLUMNS:,} columns.")
    if settings.header is not False and settings.skip_rows is None:
        rows = _without_title(rows, wanted)
    if _is_padded(first := rows[0]):
        dialect = replace(dialect, padded=True)
        rows = [row for row in _rows(lines, dialect) if row.line >= first.line]
    if settings.header is False:
        return Layout(dialect, unnamed_columns(_width(rows)), _width(rows), skipped + first.line)
    if settings.header is None:
        _refuse_data_as_header(rows, wanted, f"{text.name}:{skipped + rows[0].line + 1}")
    return _layout_under_header(dialect, rows, skipped)


def _layout_under_header(dialect: Dialect, rows: list[_Row], skipped: int) -> Layout:
    header, body = rows[0], rows[1:]
    named = max(row.extent for row in rows if len(row.cells) == len(header.cells))
    cells = header.cells[:named]
    repeatable = tuple(cells) if any(_header_verdicts(header, body)) else ()
    return Layout(dialect, column_names(cells), max(_width(rows), named), skipped + header.end, repeatable)


def _refuse_data_as_header(rows: list[_Row], wanted: Collection[str], place: str) -> None:
    verdicts = _header_verdicts(rows[0], rows[1:])
    if verdicts and not any(verdicts) and not _names_any(rows[0], wanted):
        raise RunError(
            f"{place}: this row looks like data, not like the names of columns. "
            'If the file has no header, set "header" to false; if these are the names, set it to true.'
        )


def _take_excel_hint(lines: list[str]) -> str:
    """The delimiter in a first line such as sep=; which is blanked, so that the others keep their numbers."""
    if not (lines and (hint := _EXCEL_HINT.match(lines[0]))):
        return ""
    lines[0] = "\n"
    return hint[1]


def _is_padded(row: _Row) -> bool:
    return row.extent > 1 and all(cell.startswith(" ") for cell in row.cells[1 : row.extent])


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


def _width(rows: list[_Row]) -> int:
    return _commonest(len(row.cells) for row in rows)


def _find_delimiter(lines: list[str], quote: str) -> str:
    if _is_one_column_with_decimal_commas(lines):
        return ";"
    candidates = [delimiter for delimiter in DELIMITERS if delimiter != quote]
    scores = {each: score for each in candidates if (score := _regularity(_rows(lines, Dialect(each, quote))))}
    # A quoted cell may hold many lines that look like a table with another delimiter.
    if (before_quote := _before_first(quote, "".join(lines))) in scores:
        scores[before_quote] += 0.5
    return max(scores, key=scores.__getitem__, default=",")


def _is_one_column_with_decimal_commas(lines: list[str]) -> bool:
    filled = [line.strip() for line in lines[:SAMPLED_ROWS] if line.strip()]
    return len(filled) > 1 and "," not in filled[0] and all("," in marks_that_fit(line) for line in filled[1:])


def _regularity(rows: list[_Row]) -> float:
    """About the share of rows that have the usual length; 0 where too few are split at all."""
    lengths = [len(row.cells) for row in rows]
    split = [length for length in lengths if length > 1]
    if not split or (lengths[0] == 1 and len(split) <= max(1, len(lengths) / 2 - 1)):
        return 0
    width = _commonest(split)
    from_the_top = lengths[0] == width and 1 not in lengths[1:2]
    return (split.count(width) + from_the_top / 2) / (len(lengths) + 0.5)


def _before_first(quote: str, text: str) -> str:
    return text[: text.index(quote)][-1:] if quote and quote in text else ""


def _without_title(rows: list[_Row], wanted: Collection[str]) -> list[_Row]:
    width = _commonest(row.extent for row in rows[len(rows) // 2 :])
    while len(rows) > 1 and _is_title(rows[0], rows[1:], width, wanted):
        rows = rows[1:]
    return rows


def _is_title(row: _Row, below: list[_Row], width: int, wanted: Collection[str]) -> bool:
    """What lies above the header is narrower than the table, or is set apart from it."""
    full = next((index for index, later in enumerate(below) if later.extent >= width), 0)
    names_wanted = _names_any(row, wanted)
    if names_wanted and not any(_names_any(later, wanted) for later in below[: full + 1]):
        return False
    verdicts = _header_verdicts(below[full], below[full + 1 :])
    header_follows = bool(verdicts) and all(verdicts)
    set_apart = below[0].line > row.end or row.cells[0].startswith("#")
    if row.extent < width:
        return row.extent == 1 or set_apart or header_follows
    better_names_follow = not names_wanted and _names_any(below[full], wanted)
    return header_follows and (set_apart or better_names_follow)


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


def column_names(header: list[str]) -> list[str]:
    """Columns that share a name are all numbered, so that none is taken for the other."""
    names = [cell.strip() or unnamed for cell, unnamed in zip(header, unnamed_columns(len(header)), strict=True)]
    counts, numbers, taken = Counter(names), Counter[str](), set(names)
    for column, name in enumerate(names):
        while counts[name] > 1 and names[column] in taken:
            numbers[name] += 1
            names[column] = f"{name}_{numbers[name]}"
        taken.add(names[column])
    return names
