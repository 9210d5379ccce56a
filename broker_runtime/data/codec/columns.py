"""Packets in columns. Numeric and Arrow arrays travel as raw buffers, and all other columns as MessagePack lists."""

import functools
import sys
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from broker_runtime.api.plugin import Columns
from broker_runtime.data import arrays
from broker_runtime.data.arrays import to_list
from broker_runtime.data.codec.large import Join
from broker_runtime.data.codec.values import decode, encode


class _Column(msgspec.Struct, array_like=True):
    name: str
    size: int  # in bytes
    dtype: str = ""  # none for a list
    shape: list[int] = []
    as_text: str = ""  # the name of a class in _AS_TEXT


# msgspec writes these as text with nothing lost, and in C, where an extension type costs a Python call for each value.
_TEXT_CLASSES = date, datetime, Decimal, UUID
_AS_TEXT = {cls.__name__: msgspec.msgpack.Decoder(list[cls | None]) for cls in _TEXT_CLASSES}  # type: ignore[valid-type]
_ARROW = "arrow"  # in place of a dtype
_decode_header = msgspec.msgpack.Decoder(list[_Column]).decode


def encode_columns(columns: Columns, join: Join = b"".join) -> bytes:
    """The header's length, the header, and then each column's bytes. This raises Unencodable as `encode` does."""
    length(columns)
    header, parts = [], []
    for name, column in columns.items():
        if not isinstance(column, list) and arrays.is_raw(column):
            part: bytes | memoryview = arrays.buffer_of(column)
            header.append(_Column(name, len(part), column.dtype.str, list(column.shape)))
        elif arrays.is_arrow(column):
            part = _arrow_stream(column)
            header.append(_Column(name, len(part), _ARROW))
        elif as_text := _text_class(column):
            part = msgspec.msgpack.encode(column)
            header.append(_Column(name, len(part), as_text=as_text))
        else:
            part = encode({name: column})  # under its name, so that an error has it
            header.append(_Column(name, len(part)))
        parts.append(part)
    head = msgspec.msgpack.encode(header)
    return join((len(head).to_bytes(4), head, *parts))


def decode_columns(body: bytes | memoryview) -> Columns:
    view = memoryview(body)
    start = 4 + int.from_bytes(view[:4])
    columns = {}
    for column in _decode_header(view[4:start]):
        part = view[start : start + column.size]
        name = column.name
        if column.dtype == _ARROW:
            columns[name] = _arrow_array(part)
        elif column.dtype:
            columns[name] = arrays.from_buffer(column.dtype, column.shape, part)
        else:
            columns[name] = _AS_TEXT[column.as_text].decode(part) if column.as_text else decode(part)[name]
        start += column.size
    return columns


def length(columns: Columns) -> int:
    lengths = set(map(len, columns.values()))
    if len(lengths) > 1:
        found = ", ".join(f"{name} has {len(column)}" for name, column in columns.items())
        raise ValueError(f"The columns of a batch must be of one length, but {found}.")
    return lengths.pop() if lengths else 0


def take(columns: Columns, rows: slice | list[int] | Any) -> Columns:
    """`rows` is a slice, or row numbers in a list or an array."""
    if isinstance(rows, slice):
        return {name: column[rows] for name, column in columns.items()}
    all_lists = all(isinstance(column, list) for column in columns.values())
    index = rows if all_lists else sys.modules["numpy"].asarray(rows, dtype="intp")
    numbers = to_list(rows) if any(isinstance(column, list) for column in columns.values()) else []
    return {
        name: [column[row] for row in numbers] if isinstance(column, list) else column[index]
        for name, column in columns.items()
    }


def to_rows(columns: Columns) -> list[dict[str, Any]]:
    return row_maker(tuple(columns))(*map(to_list, columns.values())) if columns else []


@functools.lru_cache(maxsize=256)
def row_maker(names: tuple[str, ...]) -> Callable[..., list[dict[str, Any]]]:
    """From one list for each name to dicts. A dict display is twice as fast as `dict(zip(...))`."""
    items = ", ".join(f"{name!r}: v{index}" for index, name in enumerate(map(str, names)))
    variables = "".join(f"v{index}, " for index in range(len(names)))
    return eval(f"lambda *lists: [{{{items}}} for {variables} in zip(*lists, strict=True)]")  # type: ignore[no-any-return]


def _arrow_stream(array: Any) -> memoryview:
    pyarrow = sys.modules["pyarrow"]
    table, stream = pyarrow.Table.from_arrays([array], [""]), pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return memoryview(stream.getvalue()).cast("B")


def _arrow_array(stream: memoryview) -> Any:
    import pyarrow

    # A copy, as Arrow's kernels want their buffers aligned, and a frame's are not.
    column = pyarrow.ipc.open_stream(bytes(stream)).read_all().column(0)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _text_class(column: Any) -> str:
    cls = type(next((value for value in column if value is not None), None)) if isinstance(column, list) else None
    if cls is None or cls not in _TEXT_CLASSES or not set(map(type, column)) <= {cls, type(None)}:
        return ""
    has_zones = cls is datetime and any(value.tzinfo or value.fold for value in column if value)
    return "" if has_zones else cls.__name__


def stacked(tables: list[Columns]) -> Columns | None:
    """One after another; None unless they have the same columns, each a list or the same kind of array throughout."""
    kinds = [
        {name: (getattr(it, "dtype", None), getattr(it, "shape", ())[1:]) for name, it in table.items()}
        for table in tables
    ]
    if any(each != kinds[0] for each in kinds):
        return None
    return {
        name: [value for table in tables for value in table[name]]
        if dtype is None
        else sys.modules["numpy"].concatenate([table[name] for table in tables])
        for name, (dtype, _) in kinds[0].items()
    }
