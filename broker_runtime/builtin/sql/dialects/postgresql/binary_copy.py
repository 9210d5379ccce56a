"""Arrow arrays in COPY's binary format, which the server reads twice as fast as text."""

from collections.abc import Iterator
from typing import Any

import numpy
import pyarrow as pa
import pyarrow.compute as pc

from broker_runtime.builtin.sql.columns import TableColumn
from broker_runtime.encoding.arrow_buffers import binary_of

HEADER, TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
PART_ROWS = 8192
EXACT_IN_FLOAT = 2**53
_NULL = b"\xff\xff\xff\xff"
_DAY_OF_2000, _DAY = 10_957, 86_400_000_000
_TAKES = {
    "smallint": pa.int16(), "integer": pa.int32(), "bigint": pa.int64(), "double precision": pa.float64(),
    "text": pa.string(), "character varying": pa.string(), "date": pa.date32(),
    "timestamp without time zone": pa.timestamp("us"),
}  # fmt: skip


def fitted(array: Any, column: TableColumn) -> Any:
    """The array in the column's type; or None, where its values must be looked at one by one."""
    wanted = _TAKES.get(column.declared)
    if wanted is None or column.generated or column.guess == "any":
        return None
    if column.guess == "int" and array.type == pa.int64():
        extremes = pc.min_max(array).as_py().values()
        return array if all(abs(number or 0) <= EXACT_IN_FLOAT for number in extremes) else None
    is_a_time = pa.types.is_temporal(wanted) and array.type == pa.string() and not column.guess
    if not (array.type == wanted or is_a_time or (array.type == pa.int64() and pa.types.is_integer(wanted))):
        return None
    try:
        array = array.cast(wanted)
    except pa.ArrowInvalid:
        return None
    return None if is_a_time and pc.min(pc.year(array)).as_py() == 0 else array


def takes(array: Any, declared: str) -> bool:
    return bool(_TAKES.get(declared) == array.type)


def parts_of(arrays: list[Any]) -> Iterator[Any]:
    width, nothing = binary_of(len(arrays).to_bytes(2))[0], binary_of(b"")[0]
    yield HEADER
    for start in range(0, len(arrays[0]), PART_ROWS):
        fields = [piece for array in arrays for piece in _field(array[start : start + PART_ROWS])]
        rows = pc.binary_join_element_wise(width, *fields, nothing, null_handling="replace")
        _, offsets, data = rows.buffers()
        yield memoryview(data)[: int(numpy.frombuffer(offsets, "i4")[len(rows)])].cast("B")
    yield TRAILER


def _field(array: Any) -> list[Any]:
    """Arrays of bytes that together give each value's length and then the value."""
    if array.type == pa.string():
        lengths = _numbers(pc.binary_length(array), "i4").astype(">i4")
        return [_or_null(_as_bytes(lengths), array), array.view(pa.binary())]
    size = array.type.byte_width
    numbers = _numbers(array, f"i{size}")
    if pa.types.is_temporal(array.type):
        numbers = numbers - _DAY_OF_2000 * (_DAY if size == 8 else 1)
    fields = numpy.empty(len(array), [("length", ">i4"), ("value", f">i{size}")])
    fields["length"], fields["value"] = size, numbers
    return [_or_null(_as_bytes(fields), array)]


def _numbers(array: Any, dtype: str) -> Any:
    return numpy.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def _as_bytes(items: Any) -> Any:
    offsets = numpy.arange(0, items.nbytes + 1, items.itemsize, dtype="i4")
    return pa.Array.from_buffers(pa.binary(), len(items), [None, pa.py_buffer(offsets), pa.py_buffer(items.view("u1"))])


def _or_null(fields: Any, array: Any) -> Any:
    return pc.if_else(array.is_valid(), fields, binary_of(_NULL)[0]) if array.null_count else fields
