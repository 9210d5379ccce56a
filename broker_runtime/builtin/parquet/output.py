"""Stages Arrow batches, and publishes them as Parquet with the one schema that they all fit."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from broker_runtime.api.plugin import Columns, Context
from broker_runtime.api.types import Type
from broker_runtime.builtin.parquet import partitions
from broker_runtime.builtin.parquet.columns import Schema
from broker_runtime.builtin.parquet.dataset import Dataset, as_read
from broker_runtime.builtin.parquet.drafts import Drafts
from broker_runtime.builtin.parquet.settings import ParquetSettings
from broker_runtime.encoding.arrow_casts import conformed_batch
from broker_runtime.encoding.arrow_types import wider
from broker_runtime.encoding.rows import UNFIT
from broker_runtime.engine.staging.area import Area
from broker_runtime.engine.staging.files import StagingArea
from broker_runtime.engine.staging.whole_files import DRAFT, Moves, Staged, WholeFiles
from broker_runtime.errors import RunError
from broker_runtime.system.wording import suggestion

MARK = b"composer.published.v1"


class ParquetOutput:
    """One file; or a folder of parts, for an endless run, for partitions, and for appending night after night.

    Rows are encoded as they come, for as long as the schema holds. The segments are what a crash goes back to.
    """

    def __init__(self, settings: ParquetSettings, context: Context) -> None:
        self._settings, self._partition_by = settings, settings.partition_columns
        self._replaces, self._endless = settings.replaces(context), context.endless
        self.area, self._in_parts = _area_for(settings, context)
        self.files = WholeFiles(self.area, self._draft, self._replaces, settings.hold(context))
        self._dataset = Dataset(self.area, self._in_parts)
        self._packing = pa.ipc.IpcWriteOptions(compression=None if isinstance(self.area, StagingArea) else "lz4")
        self._early: Drafts | None = None  # holds all that is staged
        self._early_row: Any = None
        self._folder_row: Any = None  # which all published parts have
        self._drafted_row: Any = None
        self._finished: Any = None  # a finite run's receipt, once its files are in place

    def recover(self, receipt: Any) -> None:
        if receipt and not self._endless and self._is_published(receipt):
            self._finished, self._schema = receipt, Schema(_row_of(receipt), self._earlier)
            return self.area.clear()
        self.files.recover(receipt)
        if self._replaces and self._in_parts:
            self._dataset.refuse_strangers()
        self._folder_row = pa.struct([]) if self._replaces else self._dataset.row(self._partition_by)
        self._schema = Schema(self._merged(self._folder_row, _row_of(receipt)), self._earlier)

    def declare(self, record: Type) -> None:
        if record.fields:
            self._check_partitions([field.name for field in record.fields])
        self._schema.declare(record)

    def write(self, columns: Columns, count: int) -> None:
        """Raises one of UNFIT, and stages nothing, where a value does not fit."""
        if self._finished:
            raise self.area.lost(0)
        row, batch = self._schema.fit(columns, count)
        pieces = list(self._split(batch))
        self._schema.row, self._schema.has_rows = row, True
        is_first = not self.files.staged_at()
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, batch.schema, options=self._packing) as writer:
            writer.write_batch(batch)
        self.files.write(stream.getvalue())
        try:
            self._encode_early(pieces, row, is_first)
        except UNFIT:  # the rows are staged, so they must not be set aside
            self._drop_early()

    def stage(self) -> Any:
        return self._finished or self.files.stage() | {"schema": pa.schema(self._schema.row).serialize().to_pybytes()}

    def publish(self, receipt: Any) -> None:
        if self._finished:
            return
        self.files.publish(receipt)
        if not self._endless:
            self._finished = receipt
            self.files.close()
            self.area.clear()
        elif not self.files.staged_at():
            self._folder_row = self._drafted_row or self._folder_row

    def close(self) -> None:
        try:
            self.files.close()
        finally:
            self._drop_early()

    def _encode_early(self, pieces: list[tuple[str, Any]], row: Any, is_first: bool) -> None:
        if is_first and (self._in_parts or self._replaces):
            self._early, self._early_row = self._drafts(self.area, row), row
        elif row != self._early_row:
            self._drop_early()
        if self._early:
            self._early.add(pieces)

    def _drop_early(self) -> None:
        if early := self._early:
            self._early = None
            early.discard()

    def _draft(self, staged: Staged) -> Moves:
        row = _row_of(staged.receipt)
        if not self._in_parts:
            row = row if self._replaces else self._merged(self._dataset.row(()), row)
            drafts = self._encoded(staged, row, () if self._replaces else self._dataset.batches())
            [(part, _)] = drafts.finish({MARK: self._mark(staged.receipt)}, at_least_one=True)
            return Moves([(part, self.area.name)])
        if staged.segments:
            self._check_partitions(row.names)
        drafts = self._encoded(staged, row, ())
        new = _named(drafts.finish({}), staged.stem)
        if self._replaces:
            return Moves(new, sorted(set(self._dataset.names()) - {name for _, name in new}))
        self._drafted_row = row
        is_wider = row != self._folder_row and self._settings.rewrite_earlier
        return Moves([*(self._rewritten(staged.area, row) if is_wider else ()), *new], size=drafts.size)

    def _encoded(self, staged: Staged, row: Any, kept: Iterable[Any]) -> Drafts:
        early = self._early
        if early and staged.receipt["length"] == self.files.segments.length and row == self._early_row:
            self._early = None
            return early
        self._drop_early()
        drafts = self._drafts(staged.area, row)
        for batch in chain(kept, _batches(staged.area, staged.segments)):
            drafts.add(self._split(conformed_batch(batch, row)))
        return drafts

    def _rewritten(self, area: Area, row: Any) -> Iterator[tuple[str, str]]:
        """Earlier parts in the new schema, as most readers take one file's for that of all."""
        wanted = as_read(self._file_schema(row))
        for number, name in enumerate(self._dataset.names()):
            with self._dataset.opened(name) as file:
                has_same_folders = partitions.stored_types(file.schema_arrow) == partitions.stored_types(wanted)
                if file.schema_arrow == wanted and has_same_folders:
                    continue
                own_row = self._merged(row, pa.struct([*file.schema_arrow, *partitions.stored_types(wanted)]))
                drafts = Drafts(area, f"{DRAFT}{number}_", self._file_schema(own_row), self._settings.compression)
                drafts.add(("", conformed_batch(batch, list(drafts.schema))) for batch in file.iter_batches())
                [(part, _)] = drafts.finish({}, at_least_one=True)
            yield part, name

    def _drafts(self, area: Area, row: Any) -> Drafts:
        return Drafts(area, DRAFT, self._file_schema(row), self._settings.compression)

    def _file_schema(self, row: Any) -> Any:
        inside = [field for field in row if field.name not in self._partition_by]
        outside = pa.schema([field for field in row if field.name in self._partition_by])
        return pa.schema(inside, {partitions.TYPES_KEY: outside.serialize().hex()} if outside else None)

    def _split(self, batch: Any) -> Iterator[tuple[str, Any]]:
        for name in self._partition_by:
            if name not in batch.schema.names:
                batch = batch.append_column(name, pa.nulls(len(batch)))
        return partitions.split(batch, self._partition_by)

    def _earlier(self, columns: list[str]) -> Iterator[Any]:
        segments = self.files.segments
        published = () if self._replaces else self._dataset.batches(columns)
        return chain(_batches(self.area, segments.pending(segments.stage()["length"])), published)

    def _merged(self, kept: Any, added: Any) -> Any:
        try:
            return wider(kept, added) if kept.num_fields and added.num_fields else kept if kept.num_fields else added
        except ValueError as error:
            raise RunError(f'Rows cannot be added to {self._settings.path}: {error}. Change "path".') from None

    def _check_partitions(self, names: list[str]) -> None:
        for name in self._partition_by:
            if name not in names:
                mend = suggestion(name, names, "Their columns are")
                raise RunError(f'"partition_by" names {name}, which the rows do not have.{mend}')
        if self._partition_by and set(names) <= set(self._partition_by):
            raise RunError('"partition_by" names every column, which leaves none for the files. Leave one out.')

    def _is_published(self, receipt: Any) -> bool:
        """A finite run leaves nothing staged behind, so its files must say."""
        if not self._in_parts:
            return self._dataset.metadata().get(MARK) == self._mark(receipt)
        return not self.area.part_names() and any(f"-{self.area.run}-" in name for name in self._dataset.names())

    def _mark(self, receipt: Any) -> bytes:
        return f"{self.area.run}:{receipt['length']}".encode()


def _area_for(settings: ParquetSettings, context: Context) -> tuple[Area, bool]:
    """And whether the output is a folder of parts."""
    beside = settings.area(context)
    with beside.explained():
        in_parts = bool(settings.partition_columns) or settings.adds_parts(beside, context)
        if in_parts and beside.size_of(beside.name) is not None:
            raise RunError(f'This run writes a folder of Parquet files, but {settings.path} is a file. Change "path".')
        if not in_parts and beside.is_folder(beside.name):
            raise RunError(f'{settings.path} is not a plain file. Name a file in "path", or set "mode" to "append".')
    return settings.area(context, "part") if in_parts else beside, in_parts


def _row_of(receipt: Any) -> Any:
    return pa.struct(list(pa.ipc.read_schema(pa.py_buffer(receipt["schema"]))) if receipt else [])


def _named(parts: list[tuple[str, str]], stem: str) -> list[tuple[str, str]]:
    names, counts = [], Counter[str]()
    for part, folder in parts:
        names.append((part, f"{folder}{stem}-{counts[folder]:04}.parquet" if folder else f"{stem}.parquet"))
        counts[folder] += 1
    return names


def _batches(area: Area, segments: Iterable[int]) -> Iterator[Any]:
    for segment in segments:
        with area.read(segment) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            while file.tell() < size:
                yield from pa.ipc.open_stream(file)
