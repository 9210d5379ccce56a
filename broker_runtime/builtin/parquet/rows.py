"""A Parquet file's batches as chunks: Arrow's own arrays for a sink that takes them, and otherwise mapped values."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from broker_runtime.api.plugin import Chunk, Context, Rejected
from broker_runtime.api.types import ANY
from broker_runtime.builtin.parquet.partitions import named_in, stored_types
from broker_runtime.builtin.parquet.reading import ParquetInput
from broker_runtime.encoding.arrow_types import column_type, plain
from broker_runtime.encoding.arrow_values import NO_VALUE, to_values, value_or_text
from broker_runtime.mapping import Mapper, Notation, as_rows, match, source_table
from broker_runtime.mapping.declared import mapped_type

BATCH_ROWS = 4096
ARROW_BATCH_ROWS = 4 * BATCH_ROWS


class ParquetRows:
    def __init__(self, name: str, source: ParquetInput, context: Context, notation: Notation, texts: set[str]) -> None:
        """`texts` are the folders' columns that hold more than whole numbers."""
        self._name, self._source, self._context = name, source, context
        self._stored: list[str] = source.schema.names
        declared = {field.name: field for field in stored_types(source.schema)}
        in_folders = {column: text for column, text in named_in(name).items() if column not in self._stored}
        self._folders = {column: _typed(text, declared.get(column)) for column, text in in_folders.items()}
        columns = {field.name: column_type(field) for field in source.schema}
        columns |= {column: column_type(declared[column]) if column in declared else ANY for column in in_folders}
        self.table = source_table(columns, name)
        guessed = [column for column in in_folders if column not in declared]
        notations = {column: Notation(holds="str" if column in texts else "int") for column in guessed}
        self._mapper = Mapper(context.takes, context.mapping, notation, source=name, notations=notations)

    def chunks(self, start: int) -> Iterator[Chunk]:
        context = self._context
        self._mapper.check(self.table)
        declared = mapped_type(self.table, context.takes, context.mapping)
        is_arrow = context.form == "arrow" and context.takes.kind == "any" and not context.mapping
        yield Chunk([], start, type=declared, done=start / max(1, self._source.rows))
        for chunk in self._as_arrow(start) if is_arrow else self._as_values(start):
            chunk.type, chunk.done = declared, chunk.position and chunk.position / self._source.rows
            yield chunk

    def _as_arrow(self, start: int) -> Iterator[Chunk]:
        folders = (
            self._mapper.columns({name: [value] for name, value in self._folders.items()}) if self._folders else None
        )
        constants = as_rows(folders.packets)[0] if folders else {}
        for done, batch, fault in self._source.batches(self._stored, start, ARROW_BATCH_ROWS):
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            columns |= {name: [value] * len(batch) for name, value in constants.items()}
            yield self._set_aside(batch, done, fault) if fault else Chunk(columns, done + len(batch))

    def _as_values(self, start: int) -> Iterator[Chunk]:
        """A dead letter holds its whole row, so from the first one on all columns are read."""
        asked = {pair.source[0] for pair in match(self.table, self._context.takes, self._context.mapping).pairs}
        needed = [name for name in self._stored if name in asked]
        for columns in (needed, self._stored):
            for done, batch, fault in self._source.batches(columns, start, BATCH_ROWS):
                chunks = [self._set_aside(batch, done, fault)] if fault else list(self._mapped(batch, done, needed))
                if columns != self._stored and any(chunk.rejected for chunk in chunks):
                    start = done
                    break
                yield from chunks
            else:
                return

    def _mapped(self, batch: Any, done: int, needed: list[str]) -> Iterator[Chunk]:
        columns = dict.fromkeys(self._stored, [None] * len(batch))  # all keep their places, for a mapping by position
        for name in needed:
            try:
                columns[name] = to_values(batch.column(name))
            except NO_VALUE as error:
                yield from self._in_halves(batch, done, needed, f"{name} has a value that Python has none for: {error}")
                return
        columns |= {name: [value] * len(batch) for name, value in self._folders.items()}
        rows: list[int] = []  # of those that are set aside
        chunk = self._mapper.columns(columns, lambda row: self._noted(rows, row, done), done + len(batch))
        for rejected, row in zip(chunk.rejected, rows, strict=True):
            rejected.payload = self._payload(batch, row)
        yield chunk

    def _in_halves(self, batch: Any, done: int, needed: list[str], cause: str) -> Iterator[Chunk]:
        if len(batch) == 1:
            yield self._set_aside(batch, done, cause)
        else:
            middle = len(batch) // 2
            yield from self._mapped(batch[:middle], done, needed)
            yield from self._mapped(batch[middle:], done + middle, needed)

    def _noted(self, rows: list[int], row: int, done: int) -> str:
        rows.append(row)
        return self._place(done + row)

    def _set_aside(self, single: Any, done: int, cause: str) -> Chunk:
        return Chunk([], done + 1, [Rejected(self._payload(single, 0), cause, self._place(done))])

    def _payload(self, batch: Any, row: int) -> dict[str, Any]:
        return {name: value_or_text(batch.column(name).slice(row, 1)) for name in batch.schema.names} | self._folders

    def _place(self, row: int) -> str:
        return f"{self._name}, row {row + 1}"


def _typed(text: str | None, declared: Any) -> Any:
    if text is None or declared is None:
        return text
    return to_values(pa.array([text]).cast(plain(declared.type)))[0]
