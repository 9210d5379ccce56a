"""The Parquet files that are published already, and that a run adds to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from broker_runtime.builtin.parquet.partitions import named_in, stored_types
from broker_runtime.engine.staging.area import Area
from broker_runtime.engine.staging.whole_files import OWN_PART
from broker_runtime.errors import RunError


class Dataset:
    """In a folder, only the parts that a sink of ours wrote count."""

    def __init__(self, area: Area, in_parts: bool) -> None:
        self._area, self._in_parts = area, in_parts

    def names(self) -> list[str]:
        if not self._in_parts:
            return [] if self._area.size_of(self._area.name) is None else [self._area.name]
        return sorted(name for name in self._area.files() if _is_own(name))

    def refuse_strangers(self) -> None:
        if others := [name for name in self._area.files() if name.endswith(".parquet") and not _is_own(name)]:
            raise RunError(
                f"{self._area.shown(others[0])} was not written by a parquet sink, so this run will not replace its "
                'folder. Move the file away, change "path", or set "mode" to "append".'
            )

    def row(self, partition_by: Sequence[str]) -> Any:
        """The columns of the last file, which the others have too; none where there is no file."""
        if not (names := self.names()):
            return pa.struct([])
        if (kept := list(named_in(names[-1]))) != list(partition_by):
            raise RunError(
                f"{self._area.shown('')} is partitioned by {', '.join(kept) or 'nothing'}, so it would no longer read "
                'as one dataset. Set "partition_by" as it was, or change "path".'
            )
        with self.opened(names[-1]) as file:
            return pa.struct([*file.schema_arrow, *stored_types(file.schema_arrow)])

    def batches(self, columns: list[str] | None = None) -> Iterator[Any]:
        for name in self.names():
            with self.opened(name) as file:
                yield from file.iter_batches(columns=columns)

    def metadata(self) -> dict[bytes, bytes]:
        """Of the one file; empty where there is none, or it is not Parquet."""
        try:
            with self.opened(self._area.name) as file:
                return dict(file.metadata.metadata or {})
        except (FileNotFoundError, RunError):
            return {}

    @contextmanager
    def opened(self, name: str) -> Iterator[Any]:
        with self._area.open_file(name) as stream:
            try:
                file = pq.ParquetFile(stream)
            except pa.ArrowInvalid:
                raise RunError(f"{self._area.shown(name)} is not a Parquet file, so rows cannot be added.") from None
            if any(file.schema.column(index).physical_type == "INT96" for index in range(len(file.schema))):
                raise RunError(f'{self._area.shown(name)} has INT96 times, which we do not write. Change "path".')
            yield file


def as_read(schema: Any) -> Any:
    """The schema as a file gives it back: Parquet has no seconds, for one."""
    buffer = pa.BufferOutputStream()
    pq.ParquetWriter(buffer, schema).close()
    return pq.read_schema(pa.BufferReader(buffer.getvalue()))


def _is_own(name: str) -> bool:
    return name.endswith(".parquet") and OWN_PART.search(name) is not None
