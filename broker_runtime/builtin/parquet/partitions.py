"""Columns that are kept in the names of folders, such as day=2024-01-31/."""

from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from broker_runtime.encoding.arrow_types import kind_of, plain

NULL = "__HIVE_DEFAULT_PARTITION__"
TYPES_KEY = b"composer.partitions.v1"  # in a file's metadata: the schema of those columns
LONGEST_NAME = 255

_KINDS = ("str", "int", "bool", "date", "datetime")


def split(batch: Any, names: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """Each folder with its rows, less those columns. Raises ValueError for a value that no folder can be named by."""
    if not names:
        yield "", batch
        return
    keys = {str(place): _as_text(name, batch.column(name)) for place, name in enumerate(names)}
    numbered = pa.table(keys | {"row": pa.arange(0, len(batch))})
    groups = numbered.group_by(list(keys), use_threads=False).aggregate([("row", "list")])
    rest = batch.drop_columns(list(names))
    for rows, *values in zip(groups["row_list"], *(groups[key].to_pylist() for key in keys), strict=True):
        yield "".join(map(_folder, names, values)), rest if len(groups) == 1 else rest.take(rows.values)


def named_in(path: str) -> dict[str, str | None]:
    folders = (folder.partition("=") for folder in path.split("/")[:-1])
    return {unquote(name): None if value == NULL else unquote(value) for name, sign, value in folders if name and sign}


def stored_types(schema: Any) -> Any:
    """The partition columns of a file that we wrote."""
    stored = (schema.metadata or {}).get(TYPES_KEY)
    return pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(stored.decode()))) if stored else pa.schema([])


def _as_text(name: str, array: Any) -> Any:
    if array.null_count == len(array):
        return pa.nulls(len(array), pa.string())
    if kind_of(array.type) not in _KINDS:
        raise ValueError(
            f"{name}: a folder cannot be named by {array.type}, only by text, integers, booleans and dates"
        )
    return array.cast(plain(array.type)).cast(pa.string())


def _folder(name: str, value: str | None) -> str:
    folder = f"{quote(name, safe='')}={NULL if value is None else quote(value, safe='')}"
    if len(folder) > LONGEST_NAME or value == NULL:
        raise ValueError(f"{name}: this value cannot be the name of a folder")
    return f"{folder}/"
