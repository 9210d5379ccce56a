"""Parquet, a batch at a time, and only the columns that are needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from broker_runtime.api.plugin import Chunk
from broker_runtime.api.types import Type
from broker_runtime.builtin.files.files import DataFile
from broker_runtime.builtin.files.reader import FileReader
from broker_runtime.builtin.files.settings import TableSettings
from broker_runtime.data.convert.numbers import lossless_number
from broker_runtime.errors import RunError
from broker_runtime.mapping import Notation

if TYPE_CHECKING:
    from broker_runtime.builtin.parquet.rows import ParquetRows


class ParquetReader(FileReader[TableSettings]):
    """A position is a count of rows."""

    SUFFIXES = (".parquet", ".parq", ".pq")
    REQUIREMENTS = ("pyarrow>=27", "tzdata")

    def describe(self, file: DataFile) -> Type | None:
        if not find_spec("pyarrow"):  # only the broker's own environment has to have it
            return None
        with self._opened(file) as rows:
            return rows.table

    def read(self, file: DataFile, position: Any) -> Iterator[Chunk]:
        with self._opened(file) as rows:
            yield from rows.chunks(position or 0)

    @contextmanager
    def _opened(self, file: DataFile) -> Iterator["ParquetRows"]:
        import pyarrow

        from broker_runtime.builtin.parquet.reading import ParquetInput
        from broker_runtime.builtin.parquet.rows import ParquetRows

        with file.unpacked() as stream:
            try:
                source = ParquetInput(file.name, stream)
                yield ParquetRows(file.name, source, self.context, self.settings.notation(), self._text_partitions)
            except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
                raise RunError(f"{file.name} cannot be read as Parquet: {error}") from None

    @cached_property
    def _text_partitions(self) -> set[str]:
        from broker_runtime.builtin.parquet.partitions import named_in

        values = {pair for file in self.files for pair in named_in(file.name).items()}
        return {name for name, value in values if value and type(lossless_number(value, Notation())) is not int}
