"""CSV, and its relatives with other delimiters."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from msgspec.structs import replace

from broker_runtime.api.plugin import Chunk
from broker_runtime.errors import RunError
from broker_runtime.formats.csv_layout import Layout, find_layout
from broker_runtime.formats.csv_notation import Evidence, notations
from broker_runtime.formats.csv_rows import Cells, Rows
from broker_runtime.formats.files import DataFile
from broker_runtime.formats.reader import Reader
from broker_runtime.formats.settings import CsvSettings
from broker_runtime.formats.text import Text, at_lines, open_text
from broker_runtime.mapping import Mapper, Pair, match, source_table, table_rows
from broker_runtime.schema.cells import Ambiguous, Notation, column_reader
from broker_runtime.schema.cells.notation import NULL_WORDS, loose
from broker_runtime.schema.fit import describe
from broker_runtime.schema.types import Type

SEARCHED_BLOCKS = 64  # for a value that settles an ambiguous column: about 8 MB
HOPELESS_AFTER = 10  # values of a column, of which none can be read


@dataclass(frozen=True)
class _Survey:
    layout: Layout
    notations: dict[str, Notation]
    table: Type
    start: list[Any]  # the position of the first row


class CsvReader(Reader[CsvSettings]):
    SUFFIXES = (".csv", ".tsv", ".psv", ".tab")
    _last: tuple[DataFile, _Survey | None] | None = None

    def describe(self, file: DataFile) -> Type | None:
        with open_text(file, self.settings.encoding) as text:
            survey = self._survey_of(file, text)
        return survey.table if survey else None

    def read(self, file: DataFile, position: Any) -> Iterator[Chunk]:
        with open_text(file, self.settings.encoding) as text:
            if not (survey := self._survey_of(file, text)):
                return
            mapper = Mapper(self.context.takes, self.context.mapping, source=file.name, notations=survey.notations)
            mapper.check(survey.table)
            text.seek(position or survey.start)
            for cells in Rows(text, survey.layout):
                columns = dict(zip(survey.layout.names, cells.columns, strict=True))
                chunk = mapper.columns(columns, at_lines(file.name, cells.lines))
                yield Chunk(chunk.packets, text.position, cells.rejected + chunk.rejected)

    @cached_property
    def _wanted(self) -> set[str]:
        names = [row.name for row in table_rows(self.context.takes) if row.name not in self.context.mapping]
        return {loose(name) for name in (*names, *self.context.mapping.values()) if isinstance(name, str)}

    def _survey_of(self, file: DataFile, text: Text) -> _Survey | None:
        if not self._last or self._last[0] is not file:
            self._last = file, self._survey(text)
        return self._last[1]

    def _survey(self, text: Text) -> _Survey | None:
        """All that is decided here follows from the file's start, so a resumed run decides the same."""
        top = text.position
        if not (layout := find_layout(text, self.settings, self._wanted)):
            return None
        text.seek(top)
        for _ in range(layout.lines_above):
            text.next_line()
        text.line += layout.lines_above
        start, blocks = text.position, iter(Rows(text, layout))
        sample = next((cells for cells in blocks if cells.lines), Cells([[] for _ in layout.names], []))
        found = self._settle(text.name, layout, sample, blocks)
        types = {
            name: Type(notation.holds, nullable=notation.holds != "str" and not NULL_WORDS.isdisjoint(cells))
            for (name, notation), cells in zip(found.items(), sample.columns, strict=True)
        }
        return _Survey(layout, found, source_table(types, text.name), start)

    def _settle(self, name: str, layout: Layout, sample: Cells, later: Iterator[Cells]) -> dict[str, Notation]:
        """Each column's notation. Raises RunError for a column that the receiver needs and that cannot be read."""
        columns = dict(zip(layout.names, sample.columns, strict=True))
        pairs = match(source_table(layout.names), self.context.takes, self.context.mapping).pairs
        pairs = [pair for pair in pairs if len(pair.source) == 1]
        evidence = {column: Evidence() for column in columns}
        for column, cells in columns.items():
            evidence[column].add(cells)
        found = notations(evidence, self.settings.notation(), layout.dialect.delimiter)

        def doubts() -> dict[str, tuple[int, Exception]]:
            each = ((pair.source[0], _doubt(pair, columns[pair.source[0]], found[pair.source[0]])) for pair in pairs)
            return {column: doubt for column, doubt in each if doubt}

        if doubted := doubts():
            for block in islice(later, SEARCHED_BLOCKS):
                for column in doubted:
                    evidence[column].add(block.columns[layout.names.index(column)])
            found = notations(evidence, self.settings.notation(), layout.dialect.delimiter)
            doubted = doubts()
        if doubted:
            places = {column: f"{name}:{sample.lines[row]}, column {column}" for column, (row, _) in doubted.items()}
            raise RunError("\n".join(f"{places[column]}: {error}" for column, (_, error) in doubted.items()))
        return found


def _doubt(pair: Pair, cells: list[str], notation: Notation) -> tuple[int, Exception] | None:
    """The first value that has two readings; or the first of all, where none has any."""
    type_ = pair.type
    if type_.kind == "any" and notation.holds == "str" and notation.decimal == "?":
        # Were it not for the open decimal mark, this might be a column of numbers.
        errors = column_reader(Type("decimal", nullable=True), notation)(cells).errors
        return (
            next(iter(errors.items()), None) if all(isinstance(each, Ambiguous) for each in errors.values()) else None
        )
    errors = column_reader(replace(type_, nullable=True), notation)(cells).errors
    for row, error in errors.items():
        if isinstance(error, Ambiguous):
            return row, error
    if len(errors) >= HOPELESS_AFTER and len(errors) == sum(cell.strip() not in NULL_WORDS for cell in cells):
        row, error = next(iter(errors.items()))
        field = ".".join(pair.target) or "the receiver"
        return row, ValueError(f"{error} None of the first {len(errors)} values suits {field} ({describe(type_)}).")
    return None
