"""Stages Arrow batches, and publishes them as Parquet with the one schema that they all fit."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from broker_runtime.api.plugin import Columns, Context
from broker_runtime.encoding.arrow import declared_type, storable, to_array, wider, with_room
from broker_runtime.engine.staging.files import StagingArea
from broker_runtime.engine.staging.segments import Segments
from broker_runtime.errors import RunError

ROW_GROUP_BYTES = 32 << 20
ROW_GROUP_BATCHES = 2000
MARK = b"composer.published.v1"


class ParquetOutput:
    """One file for a finite run. A Parquet file cannot grow, so an endless run fills a folder with parts."""

    def __init__(self, path: Path, compression: str, context: Context) -> None:
        self.in_parts = context.endless or (context.adding and path.is_dir())
        if self.in_parts and path.is_file():
            raise RunError(f'An endless run writes a folder of Parquet files, but {path} is a file. Change "path".')
        self.area = StagingArea(path / "part" if self.in_parts else path, context)
        self.segments = Segments(self.area)
        self.compression = compression
        self.adds_to_file = context.adding and not self.in_parts
        self.row = declared_type(context.takes) if context.takes.fields else pa.struct([])
        self.too_wide: set[Any] = set()
        self.published: Any = None

    def recover(self, receipt: Any) -> None:
        if receipt:
            self.row = pa.struct(list(pa.ipc.read_schema(pa.py_buffer(receipt["schema"]))))
        if receipt and not self.in_parts and self._mark_of_target() == self._mark(receipt):
            self.published = receipt
            return self._clear()
        self.segments.recover(receipt)
        if self.adds_to_file and self.area.target.exists():
            try:
                self.row = wider(pa.struct(list(self._target().schema_arrow)), self.row)
            except ValueError as error:
                raise RunError(f"Rows cannot be added to {self.area.target}: {error}. Move the file away.") from None

    def write(self, columns: Columns) -> None:
        """Raises ValueError or TypeError, and stages nothing, where a value does not fit."""
        if self.published:
            raise self.area.lost(self.area.path(0))
        known = {field.name: field.type for field in self.row}
        arrays = {str(name): to_array(column, known.get(name, pa.null())) for name, column in columns.items()}
        batch = pa.record_batch(arrays)
        row = wider(self.row, pa.struct(list(batch.schema)))
        if not arrays or not storable(row):
            raise ValueError("Parquet cannot hold a record with no fields")
        batch = _conformed(batch, row)
        if row != self.row:
            self._widen(row)
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, batch.schema) as writer:
            writer.write_batch(batch)
        self.segments.write(stream.getvalue())

    def stage(self) -> Any:
        return self.published or self.segments.stage() | {"schema": pa.schema(self.row).serialize().to_pybytes()}

    def publish(self, receipt: Any) -> None:
        if self.published:
            return
        pending = list(self.segments.pending(receipt["length"]))
        if self.in_parts:
            for segment in pending:
                name = f"part-{self.area.run}-{self.segments.journal.published:015}.parquet"
                self._write_file(self.area.folder / name, _batches([segment]), receipt)
                self.segments.done(segment)
        else:
            if pending or not self.adds_to_file:
                self._write_file(self.area.target, chain(self._kept(), _batches(pending)), receipt)
            self.published = receipt
            self._clear()

    def _widen(self, row: Any) -> None:
        """Rare, so it can afford to try all that is staged: 2^53+1 does not survive a change to float."""
        if row not in self.too_wide:
            with suppress(pa.ArrowInvalid):
                retyped = any(row.field(field.name).type != field.type for field in self.row)
                staged = _batches(self.segments.pending(self.segments.length))
                for batch in chain(self._kept(), staged) if retyped else ():
                    _conformed(batch, row)
                self.row = row
                return
        self.too_wide.add(row)
        raise ValueError("its column would need another type, which earlier values do not fit")

    def _write_file(self, path: Path, batches: Iterable[Any], receipt: Any) -> None:
        row = with_room(self.row)
        schema = pa.schema(row, {MARK: self._mark(receipt)})
        with self.area.open("parquet") as file:
            file.truncate()
            with pq.ParquetWriter(str(self.area.path("parquet")), schema, compression=self.compression) as writer:
                for group in _row_groups(_conformed(batch, row) for batch in batches):
                    writer.write_table(pa.Table.from_batches(group))
            os.fsync(file.fileno())
            self.area.put_in_place("parquet", path)

    def _kept(self) -> Iterable[Any]:
        return self._target().iter_batches() if self.adds_to_file and self.area.target.exists() else ()

    def _target(self) -> Any:
        try:
            return pq.ParquetFile(self.area.target)
        except pa.ArrowInvalid:
            raise RunError(f"{self.area.target} is not a Parquet file, so rows cannot be added to it.") from None

    def _mark(self, receipt: Any) -> bytes:
        return f"{self.area.run}:{receipt['length']}".encode()

    def _mark_of_target(self) -> Any:
        with suppress(OSError, pa.ArrowInvalid):
            return (pq.read_metadata(self.area.target).metadata or {}).get(MARK)

    def _clear(self) -> None:
        self.segments.close()
        for path in self.area.parts().values():
            path.unlink()


def _batches(segments: Iterable[Path]) -> Iterator[Any]:
    for segment in segments:
        with pa.OSFile(str(segment)) as file:
            while file.tell() < file.size():
                yield from pa.ipc.open_stream(file)


def _conformed(batch: Any, row: Any) -> Any:
    present = dict(zip(batch.schema.names, batch.columns, strict=True))
    arrays = [present[f.name].cast(f.type) if f.name in present else pa.nulls(len(batch), f.type) for f in row]
    return pa.record_batch(arrays, schema=pa.schema(row))


def _row_groups(batches: Iterable[Any]) -> Iterator[list[Any]]:
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        size += batch.nbytes
        if size >= ROW_GROUP_BYTES:
            yield group
            group.clear()  # the writer would hold on to it while the next one fills
            size = 0
        elif len(group) >= ROW_GROUP_BATCHES:
            group = [pa.concat_batches(group)]  # each small batch costs far more memory than its rows
    if group:
        yield group
