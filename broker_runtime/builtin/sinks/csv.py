"""Writes each packet as one row of a CSV file."""

import csv
import io
from collections.abc import Iterator
from typing import IO, Annotated, Any, Literal

from msgspec import Meta

from broker_runtime.api.plugin import Columns, Context, Rejected
from broker_runtime.api.types import Type
from broker_runtime.builtin.writing.line_sink import LineSink
from broker_runtime.builtin.writing.settings import FileSinkSettings
from broker_runtime.data.arrays import to_list
from broker_runtime.encoding.csv_text import CsvText
from broker_runtime.encoding.rows import UNWRITABLE, as_record, sift, transpose
from broker_runtime.errors import RunError
from broker_runtime.system.compression import split_suffixes

DELIMITER_FOR = {".tsv": "\t", ".tab": "\t", ".psv": "|"}
MOST_COLUMNS = 10_000  # that packets may add


class CsvSinkSettings(FileSinkSettings, kw_only=True, frozen=True):
    SINK = "csv"

    columns: Annotated[tuple[str, ...], Meta(description="The header. By default, all fields that packets have.")] = ()
    delimiter: Annotated[
        Literal[",", ";", "\t", "|"] | None,
        Meta(description="What separates the cells. By default a tab in .tsv, a bar in .psv, and else a comma."),
    ] = None
    escape_formulas: Annotated[
        bool, Meta(description="Put an apostrophe before text that a spreadsheet would run as a formula.")
    ] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        suffix = split_suffixes(self.path)[0]
        if (
            self.delimiter
            and "${" not in self.delimiter
            and DELIMITER_FOR.get(suffix, self.delimiter) != self.delimiter
        ):
            raise ValueError(f'A {suffix} file has another delimiter. Remove "delimiter", or end "path" in .csv.')


class CsvSink(LineSink[CsvSinkSettings]):
    """Writes a CSV file with a header."""

    SETTINGS = CsvSinkSettings

    def __init__(self, settings: CsvSinkSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.text = CsvText(settings.delimiter or DELIMITER_FOR.get(self.suffix, ","), settings.escape_formulas)
        self.names: list[str] = []
        self.may_grow = not (context.endless or context.adding)
        self.ragged = False

    def recover(self, receipt: Any) -> None:
        super().recover(receipt)
        declared = list(self.settings.columns) or [field.name for field in self.context.takes.fields]
        kept = receipt["columns"] if receipt else []
        if receipt and self.staged_at() and not self.settings.delimiter:
            self.text = CsvText(receipt.get("delimiter", ","), self.settings.escape_formulas)
        if self.adds:
            # After a rotation the header may change, unless rows in the old order are still to be published.
            kept = (kept if self.staged_at() else []) or self._published_header(declared or kept)
        self._use(kept)
        self.ragged = bool(receipt and self.is_ragged(receipt))
        if kept and not self.may_grow and (missing := [name for name in declared if name not in kept]):
            raise RunError(
                f"{self.area.shown(self.area.name)} has the columns {', '.join(kept)}, so rows with "
                f'{", ".join(missing)} cannot be added to it. Move the file away, or change "path".'
            )
        self._use(list(dict.fromkeys(kept + declared)))

    def declare(self, type: Type) -> None:
        if self._takes_new_columns():
            self._use(list(dict.fromkeys(self.names + [field.name for field in type.fields])))

    def write(self, packets: list[Any]) -> list[Rejected]:
        if not self.names and not self.may_grow:
            self._use(list(map(str, next(filter(None, map(as_record, packets)), ()))))
        pieces, rejected = sift(packets, self._rows)
        self.write_lines(pieces)
        return rejected

    def write_columns(self, columns: Columns) -> list[Rejected] | None:
        if set(columns) != set(self.names):
            return None
        try:
            rows = self.text.rows([to_list(columns[name]) for name in self.names])
        except UNWRITABLE:
            return None
        self.write_lines([rows])
        return []

    def stage(self) -> dict[str, Any]:
        return super().stage() | {"columns": self.names, "delimiter": self.text.delimiter, "ragged": self.ragged}

    def header_of(self, receipt: Any) -> bytes:
        return self.text.header(receipt["columns"])

    def is_ragged(self, receipt: Any) -> bool:
        return bool(receipt.get("ragged"))

    def fitted(self, stream: IO[bytes], receipt: Any, has_header: bool) -> Iterator[bytes]:
        if not self.is_ragged(receipt):
            return super().fitted(stream, receipt, has_header)
        return self.text.padded(stream, receipt["columns"], has_header)

    def _takes_new_columns(self) -> bool:
        return not self.settings.columns and (self.may_grow or not self.names)

    def _rows(self, packets: list[Any]) -> bytes:
        names = self.names
        try:
            columns = transpose(packets, names)
        except ValueError as error:
            if not self._takes_new_columns():
                raise ValueError(f'{error}. List every field in the sink\'s "columns".') from None
            names = list(dict.fromkeys(names + [name for packet in packets for name in as_record(packet)]))
            if len(names) > MOST_COLUMNS or not all(isinstance(name, str) for name in names):
                raise ValueError(f"columns are named by text, and a file has at most {MOST_COLUMNS:,}") from None
            columns = transpose(packets, names)
        if not self.names and not as_record(packets[0]):
            raise ValueError("a packet with no fields cannot begin a CSV file")
        rows = self.text.rows(columns)
        self._use(names)
        return rows

    def _use(self, names: list[str]) -> None:
        if names != self.names:
            self.ragged |= bool(self.names)
            self.names, self.header = names, self.text.header(names)

    def _published_header(self, expected: list[str]) -> list[str]:
        with self.area.explained(), self.published_text() as stream:
            text = io.TextIOWrapper(stream, "utf-8-sig", "replace", newline="")
            names = next(csv.reader(text, delimiter=self.text.delimiter), [])
        if len(names) == 1 and names != expected and (other := set(names[0]) & set(",;\t|") - {self.text.delimiter}):
            raise RunError(
                f"{self.area.shown(self.area.name)} has {other.pop()!r} between its cells, so these rows cannot be "
                'added to it. Set "delimiter", or move the file away.'
            )
        return [name[1:] if name not in expected and self.text.was_escaped(name) else name for name in names]


PLUGIN = CsvSink
