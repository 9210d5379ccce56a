"""Reads a table into Arrow arrays with no Python value on the way: the server joins each column of a page of rows."""

import sys
from array import array
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from broker_runtime.api.plugin import Columns
from broker_runtime.api.types import Type
from broker_runtime.builtin.sql.columns import TableColumn
from broker_runtime.encoding.arrow_buffers import binary_of, integers_of

# Data may hold any of these. The counts of rows and of NULLs show that, and such a page is then read row by row.
_BETWEEN, _NULL_TEXT = "\x1f", "\x1e"
_NULL_BYTES = b"\x80\x00\x00\x01\xa5\x5a\xc3\x3c"
_DAY = 86_400_000_000
_FIRST_DAY, _LAST_DAY, _DAY_OF_2000 = -730_119, 2_921_939, 10_957  # the first two count from the third


class Irregular(Exception):
    """The page holds a value that has to be read on its own."""


class Packing(NamedTuple):
    aggregate: str
    unpack: Callable[[bytes, int, int], Any]  # from the aggregate's bytes, and the numbers of rows and of NULLs


class Packer:
    def __init__(self, names: list[str], quoted: list[str], packings: list[Packing]) -> None:
        self._names, self._packings = names, packings
        pairs = (f"{packing.aggregate}, count({name})" for name, packing in zip(quoted, packings, strict=True))
        self.aggregates = f"count(*), {', '.join(pairs)}"

    @classmethod
    def of(cls, columns: list[TableColumn], quoted: list[str]) -> "Packer | None":
        """None where a column has a type that cannot be read in this way."""
        packings = [packing for packing in map(_packing, columns, quoted) if packing]
        return cls([column.name for column in columns], quoted, packings) if len(packings) == len(columns) else None

    def unpack(self, fields: list[bytes]) -> Columns:
        """From the binary form of `aggregates`, for one row or more."""
        count = int.from_bytes(fields[0])
        try:
            return {
                name: packing.unpack(fields[2 * place + 1], count, count - int.from_bytes(fields[2 * place + 2]))
                for place, (name, packing) in enumerate(zip(self._names, self._packings, strict=True))
            }
        except pa.ArrowInvalid:  # such as a decimal that is NaN
            raise Irregular from None


def _packing(column: TableColumn, name: str) -> Packing | None:
    type_ = column.type("postgresql", json_as_text=True)
    match type_.kind:
        case "bool":
            return _fixed(f"boolsend({name})", "b", lambda numbers: numbers.cast(pa.bool_()))
        case "int" if not type_.unsigned:
            return _fixed(
                f"int{type_.bits // 8}send({name})", {16: "h", 32: "i", 64: "q"}[type_.bits], lambda same: same
            )
        case "float":
            code, arrow = ("i", pa.float32()) if type_.bits == 32 else ("q", pa.float64())
            return _fixed(f"float{type_.bits // 8}send({name})", code, lambda bits: bits.view(arrow))
        case "date":
            return _fixed(f"date_send({name})", "i", partial(_since_1970, pa.date32(), 1))
        case "datetime":
            arrow = pa.timestamp("us", type_.zone or None)
            return _fixed(f"timestamp{'tz' * bool(type_.zone)}_send({name})", "q", partial(_since_1970, arrow, _DAY))
        case "time" if not type_.zone:
            return _fixed(f"time_send({name})", "q", lambda numbers: _within(numbers, 0, _DAY).view(pa.time64("us")))
        case "decimal":
            return _joined(f"{name}::text", partial(_decimals, type_))
        case "str" | "uuid" if column.word == "text" or column.declared.startswith("character varying"):
            return _joined(f'{name} COLLATE "C"', lambda same: same)
        case "str" | "uuid":  # a cast to text would not always be what the server prints
            return _joined(f"CASE WHEN num_nonnulls({name}) = 1 THEN concat({name}) END", lambda same: same)
        case "bytes":
            return _joined(f"encode({name}, 'hex')", partial(_each, bytes.fromhex))
    return None


def _fixed(sent: str, code: str, convert: Callable[[Any], Any]) -> Packing:
    null = _NULL_BYTES[: array(code).itemsize]

    def unpack(data: bytes, count: int, nulls: int) -> Any:
        numbers = array(code, data)
        if sys.byteorder == "little":
            numbers.byteswap()
        mark = integers_of(array(code, [int.from_bytes(null, signed=True)]))
        return convert(_with_nulls(integers_of(numbers), mark[0], nulls))

    return Packing(f"string_agg(coalesce({sent}, decode('{null.hex()}', 'hex')), NULL)", unpack)


def _joined(text: str, convert: Callable[[Any], Any]) -> Packing:
    def unpack(data: bytes, count: int, nulls: int) -> Any:
        values = pc.split_pattern(binary_of(data).view(pa.string()), _BETWEEN).flatten()
        if len(values) != count:
            raise Irregular
        return convert(_with_nulls(values, binary_of(_NULL_TEXT.encode()).view(pa.string())[0], nulls))

    return Packing(f"string_agg(coalesce({text}, chr({ord(_NULL_TEXT)})), chr({ord(_BETWEEN)}))", unpack)


def _with_nulls(values: Any, mark: Any, nulls: int) -> Any:
    if not nulls:
        return values
    is_null = pc.equal(values, mark)
    if is_null.true_count != nulls:
        raise Irregular
    return pc.if_else(is_null, pa.nulls(1, values.type)[0], values)


def _since_1970(arrow: Any, day: int, numbers: Any) -> Any:
    checked = _within(numbers, _FIRST_DAY * day, (_LAST_DAY + 1) * day)
    return pc.add(checked, integers_of(array("i" if day == 1 else "q", [_DAY_OF_2000 * day]))[0]).view(arrow)


def _within(numbers: Any, start: int, stop: int) -> Any:
    extremes = pc.min_max(numbers).as_py()
    if extremes["min"] is not None and not start <= extremes["min"] <= extremes["max"] < stop:
        raise Irregular
    return numbers


def _decimals(type_: Type, texts: Any) -> Any:
    if type_.precision and type_.precision <= 38:
        return texts.cast(pa.decimal128(type_.precision, type_.scale))
    return _each(Decimal, texts)


def _each(convert: Callable[[str], Any], texts: Any) -> list[Any]:
    return [None if text is None else convert(text) for text in texts.to_pylist()]
