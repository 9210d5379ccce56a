"""CSV, and its relatives with other delimiters."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby, islice
from typing import Any

from msgspec.structs import replace

from broker_runtime.api.plugin import Chunk, Columns, Context, Rejected
from broker_runtime.api.types import Type
from broker_runtime.builtin.files.csv_layout import Layout, find_layout
from broker_runtime.builtin.files.csv_notation import Evidence, held_in_common, notations
from broker_runtime.builtin.files.csv_rows import Cells, Rows, split_letter
from broker_runtime.builtin.files.files import DataFile, MemoryFile
from broker_runtime.builtin.files.reader import FileReader
from broker_runtime.builtin.files.settings import CsvSettings
from broker_runtime.builtin.files.text import Text, at_lines, open_text, plain_texts, share_before
from broker_runtime.data.convert import Ambiguous, Notation, column_reader
from broker_runtime.data.convert.notation import NULL_WORDS, Holds
from broker_runtime.data.schema.fit import describe
from broker_runtime.errors import RunError
from broker_runtime.mapping import Mapper, Pair, match, source_table, table_rows
from broker_runtime.system.wording import loose

SEARCHED_BLOCKS = 64  # for a value that settles an ambiguous column: about 8 MB
HOPELESS_AFTER = 10  # values of a column, of which none can be read
JUDGED_FILES, JUDGED_ROWS = 16, 1000  # either is enough to tell what the columns of a folder hold


@dataclass(frozen=True)
class _Survey:
    layout: Layout
    notations: dict[str, Notation]
    sample: Cells
    start: list[Any]  # the position of the first row
    leans_on_values: bool  # some of them showed a decimal comma, or the order in dates

    def table(self, name: str) -> Type:
        types = {
            column: Type(notation.holds, nullable=notation.holds != "str" and not NULL_WORDS.isdisjoint(cells))
            for (column, notation), cells in zip(self.notations.items(), self.sample.columns, strict=True)
        }
        return source_table(types, name)


class CsvReader(FileReader[CsvSettings]):
    SUFFIXES = (".csv", ".tsv", ".psv", ".tab")

    def __init__(self, settings: CsvSettings, context: Context, files: list[DataFile]) -> None:
        super().__init__(settings, context, files)
        self._surveys: dict[DataFile, _Survey] = {}  # of files that are yet to be read
        self._holds = self._judge_first_files() if len(files) > 1 else {}

    def describe(self, file: DataFile) -> Type | None:
        with open_text(file, self.settings.encoding) as text:
            if survey := self._survey_of(file, text):
                self._surveys[file] = survey
        return survey.table(file.name) if survey else None

    def check_empty(self) -> None:
        if self.settings.header is not False:
            others = ", as are the other files" if len(self.files) > 1 else ""
            raise RunError(
                f"{self.files[0].name} is empty{others}: there is not even a header, as after an export that failed. "
                'If no rows are meant, give it the header alone; a csv sink does so when it has "columns".'
            )

    def read(self, file: DataFile, position: Any) -> Iterator[Chunk]:
        with open_text(file, self.settings.encoding) as text:
            if survey := self._survey_of(file, text):
                for chunk in self._chunks(text, survey, position):
                    chunk.done = share_before(file, chunk.position)
                    yield chunk

    def reread(self, file: DataFile | None, letters: list[Rejected]) -> Iterator[Chunk]:
        """A payload is the row's cells by name; or its line, where that could not be split."""
        survey = None
        if file:
            with open_text(file, self.settings.encoding) as text:
                survey = self._survey_of(file, text)
        split = [split_letter(letter, survey.layout if survey else None) for letter in letters]
        yield Chunk([], rejected=[letter for letter in split if letter.cause])
        for kinds, rows in groupby((letter for letter in split if not letter.cause), _which_are_text):
            found = survey.notations if survey else {}
            as_text = {name: found.get(name) or self._notation_alone(name) for name, is_text in kinds if is_text}
            yield Mapper(self.context.takes, self.context.mapping, notations=as_text).again(list(rows))

    def _notation_alone(self, column: str) -> Notation:
        """With no file to show it, a value that has two readings is not read."""
        notation = replace(self.settings.notation(), all_text=True, holds=self._holds.get(loose(column), "str"))
        return replace(notation, decimal=notation.decimal or "?")

    def read_as_one(self, files: list[DataFile]) -> Chunk | None:
        """Files that begin with the same header, where none has a notation that could rub off on the others."""
        with open_text(files[0], self.settings.encoding) as text:
            layout = find_layout(text, self.settings, self._wanted)
        texts = plain_texts(files, self.settings.encoding) if layout and layout.lines_above == 1 else None
        if not (layout and texts and (joined := _under_one_header(texts, self.settings.quote))):
            return None
        whole = MemoryFile("", joined.encode())
        with open_text(whole, "") as text:
            survey = self._survey_of(whole, text)
            if not survey or survey.leans_on_values or not survey.layout.is_like(layout):
                return None
            chunks = list(self._chunks(text, survey, None))
        return chunks[0] if len(chunks) == 1 else None

    def _chunks(self, text: Text, survey: _Survey, position: Any) -> Iterator[Chunk]:
        mapper = Mapper(self.context.takes, self.context.mapping, source=text.name, notations=survey.notations)
        mapper.check(survey.table(text.name))
        text.seek(position or survey.start)
        for cells in Rows(text, survey.layout, _as_arrays(survey) if self.context.form == "arrow" else None):
            if cells.arrays:
                yield Chunk(cells.arrays, text.position)
                continue
            columns = dict(zip(survey.layout.names, cells.columns, strict=True))
            chunk = mapper.columns(columns, at_lines(text.name, cells.lines))
            yield Chunk(chunk.packets, text.position, cells.rejected + chunk.rejected)

    @cached_property
    def _wanted(self) -> set[str]:
        names = [row.name for row in table_rows(self.context.takes) if row.name not in self.context.mapping]
        return {loose(name) for name in (*names, *self.context.mapping.values()) if isinstance(name, str)}

    def _survey_of(self, file: DataFile, text: Text) -> _Survey | None:
        if survey := self._surveys.pop(file, None) or self._survey(text):
            for column, notation in survey.notations.items():
                survey.notations[column] = replace(notation, holds=self._holds.get(loose(column), notation.holds))
        return survey

    def _judge_first_files(self) -> dict[str, Holds]:
        """One verdict on each column, or 1234 would be a number in one file and text in the next, beside 0870."""
        verdicts: dict[str, set[Holds]] = defaultdict(set)
        rows = 0
        for file in self.files[:JUDGED_FILES]:
            # A fault in a file is reported when its turn comes.
            with suppress(Exception), open_text(file, self.settings.encoding) as text:
                if survey := self._survey(text):
                    self._surveys[file] = survey
                    rows += len(survey.sample.lines)
                    for (column, notation), cells in zip(survey.notations.items(), survey.sample.columns, strict=True):
                        if not NULL_WORDS.issuperset(map(str.strip, cells)):
                            verdicts[loose(column)].add(notation.holds)
            if rows >= JUDGED_ROWS:
                break
        return {column: held_in_common(found) for column, found in verdicts.items()}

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
        evidence = {column: Evidence() for column in layout.names}
        settled = self._settle(text.name, layout, sample, blocks, evidence)
        commas = not self.settings.decimal and any(each.marks[","] for each in evidence.values())
        orders = not self.settings.date_format and any(any(each.orders.values()) for each in evidence.values())
        return _Survey(layout, settled, sample, start, commas or orders)

    def _settle(
        self, name: str, layout: Layout, sample: Cells, later: Iterator[Cells], evidence: dict[str, Evidence]
    ) -> dict[str, Notation]:
        """Each column's notation. Raises RunError for a column that the receiver needs and that cannot be read."""
        columns = dict(zip(layout.names, sample.columns, strict=True))
        pairs = match(source_table(layout.names), self.context.takes, self.context.mapping).pairs
        pairs = [pair for pair in pairs if len(pair.source) == 1]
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


def _under_one_header(texts: list[str], quote: str) -> str:
    """Empty, unless all begin with the same line, and none leaves a quote open."""
    header = texts[0][: texts[0].find("\n") + 1]
    if not header or "\r" in header[:-2] or not all(text.startswith(header) for text in texts):
        return ""
    if quote and any(text.count(quote) % 2 for text in texts):
        return ""
    return header + "".join(text[len(header) :] + "\n" * (text[-1] != "\n") for text in texts)


def _which_are_text(row: Rejected) -> list[tuple[str, bool]]:
    """The user may have put a number or null in place of a cell's text."""
    return [(name, isinstance(value, str)) for name, value in row.payload.items()]


def _as_arrays(survey: _Survey) -> Callable[[str], Columns | None]:
    @cache
    def parser() -> Callable[[str], Columns | None]:
        from broker_runtime.builtin.files.csv_arrays import ArrayParser

        suits = ArrayParser.suits(survey.layout, survey.notations)
        return ArrayParser(survey.layout, survey.notations) if suits else lambda block: None

    return lambda block: parser()(block)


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
