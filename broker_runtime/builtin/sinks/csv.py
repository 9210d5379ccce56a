"""Writes each packet as one row of a CSV file."""

import csv
from typing import Annotated, Any, Literal

from msgspec import Meta

from broker_runtime.api.plugin import Columns, Context, Rejected
from broker_runtime.data.arrays import to_list
from broker_runtime.encoding.csv_text import CsvText
from broker_runtime.encoding.rows import UNWRITABLE, as_record, sift, transpose
from broker_runtime.engine.staging.line_sink import FileSettings, LineSink
from broker_runtime.errors import RunError


class CsvSettings(FileSettings, kw_only=True, frozen=True):
    columns: Annotated[
        tuple[str, ...], Meta(description="The header. By default, the sender's fields or those of the first packet.")
    ] = ()
    delimiter: Annotated[Literal[",", ";", "\t", "|"], Meta(description="What separates the cells.")] = ","
    escape_formulas: Annotated[
        bool, Meta(description="Put an apostrophe before text that a spreadsheet would run as a formula.")
    ] = True


class CsvSink(LineSink[CsvSettings]):
    """Writes a CSV file with a header."""

    SETTINGS = CsvSettings

    def __init__(self, settings: CsvSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.text = CsvText(settings.delimiter, settings.escape_formulas)
        self.names: list[str] = []

    def recover(self, receipt: Any) -> None:
        super().recover(receipt)
        declared = list(self.settings.columns) or [field.name for field in self.context.takes.fields]
        kept = receipt["columns"] if receipt else []
        if self.appends:
            # After a rotation the header may change, unless rows in the old order are still to be published.
            kept = (kept if self.staged_at() else []) or self._published_header(declared or kept)
        self._use(kept or declared)
        if missing := [name for name in declared if name not in self.names]:
            raise RunError(
                f"{self.area.target} has the columns {', '.join(self.names)}, so rows with {', '.join(missing)} "
                'cannot be added to it. Move the file away, or change "path".'
            )

    def write(self, packets: list[Any]) -> list[Rejected]:
        if not self.names:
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
        return super().stage() | {"columns": self.names}

    def _rows(self, packets: list[Any]) -> bytes:
        if not self.names:
            raise ValueError("a packet with no fields cannot begin a CSV file")
        try:
            columns = transpose(packets, self.names)
        except ValueError as error:
            raise ValueError(f'{error}. List every field in the sink\'s "columns".') from None
        return self.text.rows(columns)

    def _use(self, names: list[str]) -> None:
        self.names = names
        self.header = self.text.header(names)

    def _published_header(self, expected: list[str]) -> list[str]:
        if not self.area.target.exists():
            return []
        with self.area.explained(), self.area.target.open(newline="", encoding="utf-8-sig", errors="replace") as file:
            names = next(csv.reader(file, delimiter=self.settings.delimiter), [])
        return [name[1:] if name[:1] == "'" and name[1:] in expected else name for name in names]


PLUGIN = CsvSink
