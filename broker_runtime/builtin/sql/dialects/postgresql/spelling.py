"""Fitted columns as the text that PostgreSQL reads. A column at a time is twice as fast as psycopg's own rows."""

from typing import Any

import msgspec

from broker_runtime.encoding.csv_text import CsvText

_CSV = CsvText(",", escape_formulas=False)
_SPELLED_AS_IN_JSON = {bool, int, float, str}
_ENDS_A_COPY = {"\\.": '"\\."'}  # alone on a line, unless it is quoted


def as_csv(columns: list[list[Any]]) -> bytes:
    if all(set(map(type, column)) <= _SPELLED_AS_IN_JSON for column in columns):
        # Where JSON needs no escape, null or bracket within a row, its rows are CSV.
        text = msgspec.json.encode(list(zip(*columns, strict=True)))[2:-2].replace(b"],[", b"\n")
        if b"\\" not in text and b"null" not in text and text.count(b"\n") == len(columns[0]) - 1:
            return text + b"\n"
    cells = [_CSV.cells(_bytes_as_hex(column)) for column in columns]
    lines = map(",".join, zip(*cells, strict=True)) if cells[1:] else (_ENDS_A_COPY.get(c, c) for c in cells[0])
    return ("\n".join(lines) + "\n").encode()


def as_texts(column: list[Any]) -> str:
    """The column as one array of text."""
    text = msgspec.json.encode(values := _bytes_as_hex(column)).decode()
    # JSON has other escapes than an array, and writes NaN as null.
    if "\\" not in text and text.count("null") == values.count(None):
        return "{" + text[1:-1] + "}"
    return "{" + ",".join("NULL" if value is None else _quoted(str(value)) for value in values) + "}"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _bytes_as_hex(column: list[Any]) -> list[Any]:
    if bytes not in set(map(type, column)):
        return column
    return ["\\x" + value.hex() if isinstance(value, bytes) else value for value in column]
