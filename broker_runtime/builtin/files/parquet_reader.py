"""Parquet, a batch at a time, and only the columns that are needed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote

from broker_runtime.api.plugin import Chunk
from broker_runtime.api.types import ANY, Kind, Type
from broker_runtime.builtin.files.files import DataFile
from broker_runtime.builtin.files.reader import Reader
from broker_runtime.builtin.files.settings import TableSettings
from broker_runtime.data.convert.numbers import lossless_number
from broker_runtime.data.schema.nanoseconds import at_nanoseconds, lasting_nanoseconds
from broker_runtime.errors import RunError
from broker_runtime.mapping import Mapper, Notation, match, source_table

BATCH_ROWS = 4096
BATCH_BYTES = 1 << 20

_KINDS: dict[str, Kind] = {
    "boolean": "bool", "integer": "int", "floating": "float", "decimal": "decimal", "string": "str",
    "large_string": "str", "binary": "bytes", "large_binary": "bytes", "fixed_size_binary": "bytes", "date": "date",
    "time": "time", "timestamp": "datetime", "duration": "duration",
}  # fmt: skip


class ParquetReader(Reader[TableSettings]):
    """A position is a count of rows."""

    SUFFIXES = (".parquet", ".parq", ".pq")
    REQUIREMENTS = ("pyarrow>=21", "tzdata")

    def describe(self, file: DataFile) -> Type | None:
        if not find_spec("pyarrow"):  # only the broker's own environment has to have it
            return None
        with _opened(file) as parquet:
            return _table(file, parquet)

    def read(self, file: DataFile, position: Any) -> Iterator[Chunk]:
        takes, mapping = self.context.takes, self.context.mapping
        with _opened(file) as parquet:
            table, stored = _table(file, parquet), parquet.schema_arrow.names
            folders = {name: value for name, value in _partitions(file).items() if name not in stored}
            as_text = {name: Notation(holds="str" if name in self._text_partitions else "int") for name in folders}
            mapper = Mapper(takes, mapping, self.settings.notation(), source=file.name, notations=as_text)
            mapper.check(table)
            needed = {pair.source[0] for pair in match(table, takes, mapping).pairs}
            for done, batch in _batches(parquet, [name for name in stored if name in needed], position or 0):
                unread = [None] * len(batch)  # they keep their places, for a mapping by position
                columns = {name: _values(batch[name]) if name in needed else unread for name in stored}
                columns |= {name: [value] * len(batch) for name, value in folders.items()}
                chunk = mapper.columns(columns, lambda row, done=done: f"{file.name}, row {done + row + 1}")  # type: ignore[misc]
                for rejected in chunk.rejected:
                    rejected.payload = {name: value for name, value in rejected.payload.items() if name in needed}
                yield Chunk(chunk.packets, done + len(batch), chunk.rejected)

    @cached_property
    def _text_partitions(self) -> set[str]:
        values = {pair for file in self.files for pair in _partitions(file).items()}
        return {name for name, value in values if value and type(lossless_number(value, Notation())) is not int}


@contextmanager
def _opened(file: DataFile) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    with file.unpacked() as stream:
        try:
            yield pyarrow.parquet.ParquetFile(stream, buffer_size=BATCH_BYTES, pre_buffer=False)
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise RunError(f"{file.name} cannot be read as Parquet: {error}") from None


def _batches(parquet: Any, columns: list[str], start: int) -> Iterator[tuple[int, Any]]:
    """Each batch from row `start` on, with the number of rows before it."""
    done = 0
    for number in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(number)
        if done + group.num_rows <= start or not group.num_rows:
            done += group.num_rows
            continue
        size = max(1, min(BATCH_ROWS, BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)))
        for batch in parquet.iter_batches(size, [number], columns, use_threads=False):
            if done + len(batch) > start:
                yield max(done, start), batch.slice(max(0, start - done))
            done += len(batch)


def _values(column: Any) -> list[Any]:
    import pyarrow

    if (coarse := _in_microseconds(column.type)) != column.type:
        try:
            column = column.cast(coarse)
        except pyarrow.ArrowInvalid:
            return [_fine_value(column.slice(row, 1), coarse) for row in range(len(column))]
    has_maps = "map<" in str(column.type)
    return list(column.to_pylist(maps_as_pydicts="strict") if has_maps else column.to_pylist())


def _fine_value(single: Any, coarse: Any) -> Any:
    """A time with nanoseconds, which pyarrow gives only through pandas."""
    import pyarrow

    if not single[0].is_valid:
        return None
    if pyarrow.types.is_duration(coarse):
        return lasting_nanoseconds(single[0].value)
    if pyarrow.types.is_timestamp(coarse):
        return at_nanoseconds(single[0].value, single.cast(coarse, safe=False)[0].as_py().tzinfo)
    if pyarrow.types.is_struct(coarse):
        return {field.name: _values(part)[0] for field, part in zip(coarse, single.flatten(), strict=True)}
    return _values(single.flatten()) if pyarrow.types.is_list(coarse) else single.cast(pyarrow.string())[0].as_py()


def _in_microseconds(type_: Any) -> Any:
    import pyarrow
    from pyarrow import types

    if types.is_struct(type_):
        return pyarrow.struct([field.with_type(_in_microseconds(field.type)) for field in type_])
    if types.is_list(type_):
        return pyarrow.list_(type_.value_field.with_type(_in_microseconds(type_.value_type)))
    if getattr(type_, "unit", None) != "ns":
        return type_
    if types.is_timestamp(type_):
        return pyarrow.timestamp("us", type_.tz)
    return pyarrow.duration("us") if types.is_duration(type_) else pyarrow.time64("us")


def _partitions(file: DataFile) -> dict[str, str | None]:
    """Spark and Hive keep some columns in the names of folders, such as year=2024/."""
    found = re.findall(r"([^/=]+)=([^/]*)/", file.name)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, value in found}


def _table(file: DataFile, parquet: Any) -> Type:
    columns = {field.name: _type_of(field.type, field.nullable) for field in parquet.schema_arrow}
    if len(columns) < len(parquet.schema_arrow):
        raise RunError(f"{file.name} has two columns of one name. Write it again with distinct names.")
    return source_table(columns | {name: ANY for name in _partitions(file) if name not in columns}, file.name)


def _type_of(arrow: Any, nullable: bool = False) -> Type:
    from pyarrow import types

    if types.is_dictionary(arrow):
        return _type_of(arrow.value_type, nullable)
    if types.is_struct(arrow):
        fields = source_table({field.name: _type_of(field.type, field.nullable) for field in arrow}).fields
        return Type("record", nullable, fields=fields)
    if types.is_map(arrow):
        return Type("map", nullable, key=_type_of(arrow.key_type), item=_type_of(arrow.item_type))
    if hasattr(arrow, "value_type"):
        return Type("list", nullable, item=_type_of(arrow.value_type))
    return Type(next((kind for name, kind in _KINDS.items() if getattr(types, f"is_{name}")(arrow)), "any"), nullable)
