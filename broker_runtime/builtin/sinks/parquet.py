"""Writes packets as the rows of a Parquet file."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from broker_runtime.api.plugin import Columns, Rejected, Sink
from broker_runtime.encoding.rows import UNWRITABLE, as_record, sift, transpose
from broker_runtime.engine.staging.line_sink import FileSettings

UNFIT = (*UNWRITABLE, NotImplementedError)  # Arrow's errors derive from these


class ParquetSettings(FileSettings, kw_only=True, frozen=True):
    compression: Annotated[Literal["zstd", "snappy", "gzip", "none"], Meta(description="The codec.")] = "snappy"


class ParquetSink(Sink[ParquetSettings]):
    """Writes a Parquet file or, in an endless run, a folder of them."""

    SETTINGS = ParquetSettings
    PATHS = ("path",)

    @classmethod
    def requirements(cls, settings: ParquetSettings) -> list[str]:
        return ["pyarrow>=21"]

    @classmethod
    def replaces(cls, settings: ParquetSettings, endless: bool) -> bool:
        return not endless

    def recover(self, receipt: Any) -> None:
        from broker_runtime.engine.staging.parquet import ParquetOutput

        self.output = ParquetOutput(Path(self.settings.path), self.settings.compression, self.context)
        with self.output.area.explained():
            self.output.recover(receipt)

    def write(self, packets: list[Any]) -> list[Rejected]:
        with self.output.area.explained():
            return sift(packets, self._write_rows, UNFIT)[1]

    def write_columns(self, columns: Columns) -> list[Rejected] | None:
        with self.output.area.explained():
            try:
                self.output.write(columns)
            except UNFIT:
                return None
        return []

    def stage(self) -> Any:
        with self.output.area.explained():
            return self.output.stage()

    def publish(self, receipt: Any) -> None:
        with self.output.area.explained():
            self.output.publish(receipt)

    def staged_at(self) -> str:
        return self.output.segments.staged_at() if hasattr(self, "output") else ""

    def close(self) -> None:
        if hasattr(self, "output"):
            self.output.segments.close()

    def _write_rows(self, packets: list[Any]) -> None:
        names = list(as_record(packets[0]))
        try:
            columns = transpose(packets, names)
        except ValueError:
            names = list(dict.fromkeys(name for packet in packets for name in as_record(packet)))
            columns = transpose(packets, names)
        self.output.write(dict(zip(names, columns, strict=True)))


PLUGIN = ParquetSink
