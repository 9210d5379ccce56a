"""One sheet of an Excel workbook, a few thousand rows at a time."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, time
from importlib.util import find_spec
from itertools import chain, dropwhile, islice
from typing import IO, Any, NamedTuple

from broker_runtime.api.plugin import Chunk, Rejected
from broker_runtime.api.types import Type
from broker_runtime.builtin.files.csv_layout import column_names
from broker_runtime.builtin.files.files import DataFile, refuse_bomb
from broker_runtime.builtin.files.reader import FileReader
from broker_runtime.builtin.files.settings import XlsxSettings
from broker_runtime.builtin.files.text import WORKBOOKS
from broker_runtime.errors import RunError
from broker_runtime.mapping import Mapper, source_table
from broker_runtime.mapping.tables import unnamed_columns
from broker_runtime.system.wording import listed, quoted, suggestion

CHUNK_ROWS = 2048
SAMPLED_ROWS = 100
_OLD_OR_ENCRYPTED = b"\xd0\xcf\x11\xe0"
_NO_RESULT = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|(?<!/)>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>')
_LONGEST_CELL = 1 << 16
_MOST_COLUMNS = 16_384


class Row(NamedTuple):
    number: int  # as Excel shows it
    cells: list[Any]  # up to the last that is filled

    @property
    def filled(self) -> int:
        return sum(cell is not None for cell in self.cells)


class XlsxReader(FileReader[XlsxSettings]):
    """A position is the number of the last row read."""

    SUFFIXES = WORKBOOKS
    REQUIREMENTS = ("openpyxl>=3.1", "defusedxml>=0.7")

    def describe(self, file: DataFile) -> Type | None:
        if not find_spec("openpyxl"):  # only the broker's own environment has to have it
            return None
        with _workbook(file) as (workbook, _):
            names, _ = self._table(file, self._sheet(file, workbook))
        return source_table(names, file.name) if names else None

    def check_empty(self) -> None:
        if find_spec("openpyxl") and self.settings.header is not False:
            raise RunError(
                f"The sheet of {self.files[0].name} is empty. If no rows are meant, give it the header alone."
            )

    def read(self, file: DataFile, position: Any) -> Iterator[Chunk]:
        with _workbook(file) as (workbook, archive):
            sheet = self._sheet(file, workbook)
            _refuse_formulas_without_results(file, archive.open(sheet._worksheet_path))
            names, rows = self._table(file, sheet)
            mapper = Mapper(self.context.takes, self.context.mapping, self.settings.notation(), source=file.name)
            rows = dropwhile(lambda row: row.number <= (position or 0), rows)
            while some := list(islice(rows, CHUNK_ROWS)):
                yield _chunk(file, mapper, names, some)

    def _sheet(self, file: DataFile, workbook: Any) -> Any:
        sheets, wanted = {sheet.title: sheet for sheet in workbook.worksheets}, self.settings.sheet
        if wanted and wanted not in sheets:
            raise RunError(f"{file.name} has no sheet {quoted(wanted)}.{suggestion(wanted, sheets, 'It has')}")
        if wanted:
            return sheets[wanted]
        used = [name for name, sheet in sheets.items() if sheet.sheet_state == "visible" and next(_rows(sheet), None)]
        if len(used) > 1:
            raise RunError(f'{file.name} has the sheets {listed(used)}. Set "sheet" to the one to read.')
        return sheets[used[0]] if used else workbook.worksheets[0]

    def _table(self, file: DataFile, sheet: Any) -> tuple[list[str], Iterator[Row]]:
        """The names of the columns, and the rows below them."""
        settings = self.settings
        rows: Iterator[Row] = dropwhile(lambda row: row.number <= (settings.skip_rows or 0), _rows(sheet))
        first = list(islice(rows, SAMPLED_ROWS))
        if settings.skip_rows is None and settings.header is not False:
            first = list(dropwhile(lambda row: row.filled == 1, first)) if _has_title(first) else first
            first = first[1:] if _has_group_names(first) else first
        if not first:
            return [], rows
        width = max(len(row.cells) for row in first)
        margin = min(next(place for place, cell in enumerate(row.cells) if cell is not None) for row in first)
        rows = (row if not margin else _without_margin(row, margin) for row in chain(first, rows))
        if settings.header is False:
            return unnamed_columns(width - margin), rows
        header = next(rows)
        if settings.header is None and not all(isinstance(cell, str | None) for cell in header.cells):
            raise RunError(
                f"{file.name}, row {header.number}: this row looks like data, not like the names of columns. "
                'If the sheet has no header, set "header" to false; if these are the names, set it to true.'
            )
        names = ["" if cell is None else str(cell) for cell in header.cells]
        return column_names(names + [""] * (width - margin - len(names))), rows


def _has_title(rows: list[Row]) -> bool:
    """Lone cells above a wider table. In a table of one column, a remark beside a row does not make it wider."""
    return 2 * sum(row.filled > 1 for row in rows[len(rows) // 2 :]) > len(rows) - len(rows) // 2


def _has_group_names(rows: list[Row]) -> bool:
    """A row of a few names, each for several columns, above the row that names them all."""
    is_text = [all(isinstance(cell, str | None) for cell in row.cells) for row in rows[:3]]
    return is_text == [True, True, False] and rows[0].filled < rows[1].filled == max(row.filled for row in rows)


def _without_margin(row: Row, margin: int) -> Row:
    """What stands in the margin further down goes to the end, where it is too much for the table."""
    strays = [cell for cell in row.cells[:margin] if cell is not None]
    return Row(row.number, row.cells[margin:] + [None] * (_MOST_COLUMNS if strays else 0) + strays)


def _chunk(file: DataFile, mapper: Mapper, names: list[str], rows: list[Row]) -> Chunk:
    fitting = [row for row in rows if len(row.cells) <= len(names)]
    cells = [row.cells + [None] * (len(names) - len(row.cells)) for row in fitting]
    chunk = mapper.rows(names, cells, lambda row: f"{file.name}, row {fitting[row].number}", rows[-1].number)
    for row in rows:
        if len(row.cells) > len(names):
            payload = dict(zip(names, row.cells, strict=False))
            beside = [cell for cell in row.cells[len(names) :] if cell is not None]
            cause = f"The row has {listed(map(str, beside))} beside the table."
            chunk.rejected.append(Rejected(payload, cause, f"{file.name}, row {row.number}"))
    return chunk


@contextmanager
def _workbook(file: DataFile) -> Iterator[tuple[Any, zipfile.ZipFile]]:
    import openpyxl

    with file.unpacked() as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions that it does not keep
        if stream.read(4) == _OLD_OR_ENCRYPTED:
            raise RunError(f"{file.name} is an .xls workbook, or has a password. Save it as .xlsx, without one.")
        try:
            archive = zipfile.ZipFile(stream)
            refuse_bomb(file.name, file.size, sum(entry.file_size for entry in archive.infolist()))
            with closing(openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)) as workbook:
                yield workbook, archive
        except RunError:
            raise
        except Exception as error:  # zip, XML and openpyxl each have errors of their own
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise RunError(f"{file.name} is not an .xlsx workbook, or is damaged ({cause}). Save it again.") from None


def _rows(sheet: Any) -> Iterator[Row]:
    """Those that are not empty."""
    sheet.reset_dimensions()  # many programs state them wrongly, and the rows beyond would be left out
    for number, cells in enumerate(sheet.iter_rows(), 1):
        values = [None if cell.value is None else _value(cell) for cell in cells]
        while values and values[-1] in (None, ""):
            values.pop()
        if values:
            yield Row(number, values)


def _value(cell: Any) -> Any:
    """As the cell shows it, where its format says what it is: a day, or a code with leading zeros."""
    value = cell.value
    if type(value) is datetime and value.time() == time() and "h" not in cell.number_format.lower():
        return value.date()
    if type(value) is int and value >= 0 and len(pattern := cell.number_format) > 1 and not pattern.strip("0"):
        return str(value).zfill(len(pattern))
    return value


def _refuse_formulas_without_results(file: DataFile, sheet: IO[bytes]) -> None:
    """A program wrote them, and no spreadsheet has worked them out since. They would read as empty."""
    with sheet:
        text = b""
        while block := sheet.read(1 << 20):
            text = text[-_LONGEST_CELL:] + block
            if b"<f" in text and (found := _NO_RESULT.search(text)):
                raise RunError(
                    f"{file.name}, cell {found[1].decode()}: the formula has no stored result. "
                    "Open the workbook in a spreadsheet, and save it."
                )
