"""Writes packets as the rows of a Parquet file."""

from typing import TYPE_CHECKING, Any

from broker_runtime.api.plugin import Columns, Rejected, Sink
from broker_runtime.api.types import Type
from broker_runtime.builtin.parquet.settings import ParquetSettings
from broker_runtime.data.arrays import is_arrow, to_list
from broker_runtime.data.codec.columns import length, take
from broker_runtime.encoding.rows import UNFIT, as_record, sift, transpose

if TYPE_CHECKING:
    from broker_runtime.builtin.parquet.output import ParquetOutput


class ParquetSink(Sink[ParquetSettings]):
    """Writes a Parquet file, or a folder of them that reads as one dataset."""

    SETTINGS = ParquetSettings
    PATHS = ("path",)
    FORM = "arrow"

    output: "ParquetOutput"

    @classmethod
    def requirements(cls, settings: ParquetSettings) -> list[str]:
        return ["pyarrow>=27", *settings.requirements()]

    @classmethod
    def replaces(cls, settings: ParquetSettings, endless: bool) -> bool:
        return settings.mode == "replace" and not endless

    def recover(self, receipt: Any) -> None:
        from broker_runtime.builtin.parquet.output import ParquetOutput

        self.output = ParquetOutput(self.settings, self.context)
        with self.output.area.explained():
            self.output.recover(receipt)
        self.declare(self.context.takes)

    def declare(self, type: Type) -> None:
        with self.output.area.explained():
            self.output.declare(type)

    def write(self, packets: list[Any]) -> list[Rejected]:
        with self.output.area.explained():
            return sift(packets, self._write_rows, UNFIT)[1]

    def write_columns(self, columns: Columns) -> list[Rejected] | None:
        with self.output.area.explained():
            return self._write_columns(columns)

    def stage(self) -> Any:
        with self.output.area.explained():
            return self.output.stage()

    def publish(self, receipt: Any) -> None:
        with self.output.area.explained():
            self.output.publish(receipt)

    def is_due(self) -> bool:
        return hasattr(self, "output") and self.output.files.is_due

    def staged_at(self) -> str:
        return self.output.files.staged_at() if hasattr(self, "output") else ""

    def close(self) -> None:
        if hasattr(self, "output"):
            with self.output.area.explained():
                self.output.close()

    def _write_rows(self, packets: list[Any]) -> None:
        names = list(as_record(packets[0]))
        try:
            columns = transpose(packets, names)
        except ValueError:
            names = list(dict.fromkeys(name for packet in packets for name in as_record(packet)))
            columns = transpose(packets, names)
        self.output.write(dict(zip(names, columns, strict=True)), len(packets))

    def _write_columns(self, columns: Columns) -> list[Rejected]:
        """Halves them as they are, as an Arrow array may hold what Python's values cannot."""
        count = length(columns)
        try:
            if count:
                self.output.write(columns, count)
            return []
        except UNFIT as error:
            if count == 1:
                return [Rejected({name: _only_value(column) for name, column in columns.items()}, str(error))]
        halves = (take(columns, rows) for rows in (slice(count // 2), slice(count // 2, count)))
        return [rejected for half in halves for rejected in self._write_columns(half)]


def _only_value(column: Any) -> Any:
    if not is_arrow(column):
        return to_list(column)[0]
    from broker_runtime.encoding.arrow_values import value_or_text

    return value_or_text(column)


PLUGIN = ParquetSink
