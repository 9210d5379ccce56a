"""What is left to do once the driver has loaded a column: JSON, bits and single precision."""

from array import array
from collections.abc import Callable
from itertools import compress
from operator import itemgetter
from typing import Any

import msgspec

from broker_runtime.builtin.sql.address import Dialect
from broker_runtime.builtin.sql.columns import TableColumn
from broker_runtime.builtin.sql.database import Rows
from broker_runtime.encoding.json_values import decode_json

Finish = Callable[[Any], Any]  # raises ValueError for a value that cannot be read


class NotText(bytes):
    """What SQLite has stored as text, and is not UTF-8."""

    @classmethod
    def unless_utf8(cls, data: bytes) -> Any:
        try:
            return data.decode()
        except UnicodeDecodeError:
            return cls(data)


def finished(
    columns: list[TableColumn], rows: Rows, dialect: Dialect, json_as_text: bool
) -> tuple[dict[str, list[Any]], dict[int, tuple[Any, str, str]]]:
    """The columns of the rows that can be read; and for each other's place, the row, its column and the cause."""
    table = {column.name: list(map(itemgetter(place), rows)) for place, column in enumerate(columns)}
    failures: dict[int, tuple[str, str]] = {}
    for column in columns:
        values = table[column.name]
        finish = _finisher(column, dialect, json_as_text, values)
        for place, value in enumerate(values) if finish else ():
            try:
                values[place] = finish(value) if finish and value is not None else None
            except ValueError as error:
                values[place] = bytes(value) if isinstance(value, NotText) else value
                failures.setdefault(place, (column.name, str(error)))
    if not failures:
        return table, {}
    unreadable = {
        place: ({name: values[place] for name, values in table.items()}, *failure)
        for place, failure in failures.items()
    }
    kept = [place not in failures for place in range(len(rows))]
    return {name: list(compress(values, kept)) for name, values in table.items()}, unreadable


def _finisher(column: TableColumn, dialect: Dialect, json_as_text: bool, values: list[Any]) -> Finish | None:
    """For each of these values that is not NULL; or None, where they are right as they are."""
    if dialect == "sqlite":
        return _refuse_non_text if NotText in set(map(type, values)) else None
    if column.is_json and not json_as_text:
        return _documents
    if dialect == "mysql" and column.word == "bit":
        return any if column.sizes == [1] else int.from_bytes
    return _shortest_float32 if dialect == "mysql" and column.word == "float" else None


def nearest_float32(number: float) -> float:
    """Infinite for a number that is too large."""
    return array("f", [number])[0]


def _shortest_float32(number: float) -> float:
    """0.1, and not 0.10000000149011612."""
    exact = nearest_float32(number)
    spellings = (float(f"{exact:.{digits}g}") for digits in range(1, 10))
    return next(short for short in spellings if nearest_float32(short) == exact)


def _documents(text: Any) -> Any:
    if isinstance(text, list):
        return [item and _documents(item) for item in text]
    try:
        return decode_json(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"Its JSON cannot be read: {error}.") from None


def _refuse_non_text(value: Any) -> Any:
    if isinstance(value, NotText):
        raise ValueError("Its text is not UTF-8.")
    return value
