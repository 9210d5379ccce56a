"""Reads a whole column: in one library call where all of it is plainly written, and otherwise value by value."""

import re
from collections.abc import Callable, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from broker_runtime.api.types import Type
from broker_runtime.data.convert.notation import MISSING, NULL_WORDS, Notation, Unreadable
from broker_runtime.data.convert.numbers import read_untyped
from broker_runtime.data.convert.policy import CELL
from broker_runtime.data.convert.scalars import Converter, at_once, is_exact, is_within
from broker_runtime.data.convert.times import NANOSECONDS
from broker_runtime.data.convert.values import converter

_NUMBERS: dict[str, msgspec.json.Decoder[Any]] = {
    "int": msgspec.json.Decoder(list[int | None]),
    "float": msgspec.json.Decoder(list[float | None]),
}
_PLAIN_DECIMALS = re.compile(r"-?\d+(?:\.\d+)?(?:,-?\d+(?:\.\d+)?)*+", re.ASCII)
_MAY_BE_CODE = re.compile(r"[eE]|-0(?![.])")
_SHORT = 15  # a float holds any number of this many digits


class Column(NamedTuple):
    values: list[Any]
    errors: dict[int, Unreadable]  # by row; the value there is a placeholder
    gaps: bool = False  # some values are MISSING


ColumnReader = Callable[[list[Any]], Column]


def column_reader(type_: Type, notation: Notation, required: bool = True) -> ColumnReader:
    read_one = converter(type_, CELL, notation, required)

    def read(cells: list[Any]) -> Column:
        if not cells:
            return Column([], {})
        classes: set[type] = {str} if notation.all_text else set(map(type, cells))
        try:
            values = _from_text(cells, type_, notation) if classes == {str} else at_once(cells, classes, type_)
        except (msgspec.MsgspecError, UnicodeError):
            values = None
        if values is not None:
            return Column(values, {})
        if classes == {str} and type_.kind not in ("list", "array", "map", "record"):
            return _each_distinct(cells, read_one)
        return _each(cells, read_one)

    return read


def _each(cells: Sequence[Any], read: Converter) -> Column:
    values, errors = [], {}
    for row, cell in enumerate(cells):
        try:
            values.append(read(cell))
        except Unreadable as error:
            values.append(None)
            errors[row] = error.with_traceback(None)
    return Column(values, errors, any(value is MISSING for value in values))


def _each_distinct(cells: list[str], read: Converter) -> Column:
    distinct = list(set(cells))
    values, errors, gaps = _each(distinct, read)
    failed = {distinct[index]: error for index, error in errors.items()}
    by_row = {row: failed[cell] for row, cell in enumerate(cells) if cell in failed} if failed else {}
    return Column(list(map(dict(zip(distinct, values, strict=True)).__getitem__, cells)), by_row, gaps)


def _from_text(cells: list[str], type_: Type, notation: Notation) -> list[Any] | None:
    match kind := notation.holds if type_.kind == "any" else type_.kind:
        case "str":
            empty_is_null = type_.kind == "str" and type_.nullable and notation.all_text
            return [cell or None for cell in cells] if empty_is_null else cells
        case "int" | "float":
            return _numbers(cells, kind, type_, notation)
        case "decimal" if notation.decimal in ("", "."):
            return _decimals(cells)
        case "date" | "datetime" if not notation.date_format:
            return _moments(cells, kind)
    return None


def _decimals(cells: list[str]) -> list[Decimal] | None:
    text = ",".join(cells)
    return list(map(Decimal, cells)) if _PLAIN_DECIMALS.fullmatch(text) and text.count(",") < len(cells) else None


def _moments(cells: list[str], kind: str) -> list[Any] | None:
    if kind == "date":
        return msgspec.convert(cells, list[date])
    return None if NANOSECONDS.search("".join(cells)) else msgspec.convert(cells, list[datetime])


def _numbers(cells: list[str], kind: str, type_: Type, notation: Notation) -> list[Any] | None:
    """JSON's numbers are the plainly written ones, and its parser is the quickest at hand."""
    optional = type_.kind == "any" or type_.nullable
    try:
        text, values = _parsed(cells, kind, notation)
    except msgspec.DecodeError:
        if not optional:
            raise
        text, values = _parsed(["null" if cell in NULL_WORDS else cell for cell in cells], kind, notation)
    if len(values) != len(cells) or (not optional and "n" in text):
        return None
    if kind == "float" and (not is_exact(values) or _underflows(text, cells, values)):
        return None
    if type_.kind == "any" and _may_hold_codes(text, cells):
        return [_checked(cell, value, notation) for cell, value in zip(cells, values, strict=True)]
    return values if is_within(values, type_.proto) else None


def _may_hold_codes(text: str, cells: list[str]) -> bool:
    if "e" in text or "E" in text or ("-0" in text and _MAY_BE_CODE.search(text)):
        return True
    return max(map(len, cells)) > _SHORT


def _parsed(cells: list[str], kind: str, notation: Notation) -> tuple[str, list[Any]]:
    text = ("\0" if notation.decimal == "," else ",").join(cells)
    if notation.decimal in (",", "?") and "." in text:
        return text, []
    if notation.decimal == ",":
        text = text.replace(",", ".").replace("\0", ",")
    return text, _NUMBERS[kind].decode(f"[{text}]")


def _underflows(text: str, cells: list[str], values: list[Any]) -> bool:
    may_be_tiny = "e" in text or "E" in text or "0" * 300 in text
    return may_be_tiny and any(
        value == 0 and cell.lower().partition("e")[0].strip("-0.,") for cell, value in zip(cells, values, strict=True)
    )


def _checked(cell: str, value: Any, notation: Notation) -> Any:
    """For an untyped receiver: the parser's number where that is surely all that the cell says."""
    is_sure = (len(cell) <= _SHORT and not _MAY_BE_CODE.search(cell)) or (type(value) is float and repr(value) == cell)
    return value if is_sure else read_untyped(cell, notation)
