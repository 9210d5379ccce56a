"""Makes values fit their column exactly, or raises ValueError: databases round, cut and shift without a word.

What comes out is None, a bool, a 64-bit int, a float, text or bytes, which every driver takes.
"""

import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any

import msgspec

from broker_runtime.api.types import ANY, Type
from broker_runtime.builtin.sql.columns import TableColumn, kind_of
from broker_runtime.builtin.sql.database import Database
from broker_runtime.builtin.sql.documents import document_of, holds_documents, refuse_rounded_numbers
from broker_runtime.builtin.sql.values import nearest_float32
from broker_runtime.encoding import json_text

INT64 = range(-(2**63), 2**63)
# A leading zero, a plus or an underscore would be lost.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?|NaN|-?Infinity")
_NUMBER_TO_SQLITE = re.compile(r"\s*[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?\s*")
_CLOCK = r"( \d\d:\d\d:\d\d(?P<fraction>\.\d+)?(?P<zone>\+00)?)?"
# Times that Python has no value for, as the server itself writes them.
_BEYOND_PYTHON = {
    "postgresql": re.compile(rf"-?infinity|(\d{{5,}}|\d{{4}}(?=.* BC))-\d\d-\d\d{_CLOCK}( BC)?|24:00:00([+-][\d:]+)?"),
    "mysql": re.compile(rf"(0000-\d\d-\d\d|\d{{4}}-00-\d\d|\d{{4}}-\d\d-00){_CLOCK}"),
}
_SPAN = re.compile(r"(-?)(\d+):(\d\d)(?::(\d\d(?:\.\d{1,6})?))?")
_CHOICE = re.compile(r"'((?:[^']|'')*)'")


class Fitter:
    def __init__(self, column: TableColumn, database: Database, source: Type = ANY) -> None:
        self.column = column
        self.database = database
        self.dialect = database.address.dialect
        # SQLite leaves it to the writer what such a column holds, but a JSON column will refuse other text.
        self.source = Type("str", json=True) if source.native == "sqlite:json" else source
        self.sizes = column.sizes
        self.is_copy = source.native == f"{self.dialect}:{column.declared}"  # of a column of the same type
        self.is_left_to_the_server = column.generated and self.is_copy
        self.kind = self._kind()
        self.fit_one: Callable[[Any], Any] = getattr(self, f"_{self.kind}", self._any)
        self.item = Fitter(column.item, database, source.item or ANY) if column.is_array else self

    def __call__(self, values: list[Any]) -> list[Any]:
        kinds = set(map(type, values))
        if self.column.generated:
            raise ValueError(f"the server computes the column {self.column.name}, so it takes no value")
        if NoneType in kinds and not self.column.nullable:
            raise ValueError(f"the column {self.column.name} cannot be NULL")
        present = [value for value in values if value is not None] if NoneType in kinds else values
        kinds.discard(NoneType)
        if not kinds or self._fit_as_they_are(kinds, present):
            return values
        if self._fit_as_spelled(kinds, present):
            spelled: list[Any] = msgspec.to_builtins(values)
            return spelled
        try:
            return [None if value is None else self.fit_one(value) for value in values]
        except (ValueError, TypeError, ArithmeticError) as error:
            raise ValueError(f"the column {self.column.name} ({self.column.declared}): {error}") from None

    def _kind(self) -> str:
        column = self.column
        if self.dialect == "sqlite" and self.is_copy:
            return "any"
        if column.is_array or column.is_json:
            return "list" if column.is_array else "json"
        kind = "bool" if column.guess == "bool" else kind_of(column.declared)
        if self.dialect == "sqlite":
            return "number" if kind in ("int", "decimal") else kind
        if self.dialect == "mysql" and column.word in ("bit", "year", "enum", "time"):
            return "duration" if column.word == "time" else column.word
        return "float32" if self.dialect == "mysql" and column.word == "float" else kind

    def _fit_as_they_are(self, kinds: set[type], values: list[Any]) -> bool:
        if kinds == {int} and self.kind in ("int", "number", "any"):
            return min(values) in INT64 and max(values) in INT64
        if kinds == {float} and self.kind in ("float", "number", "any"):
            return not self.sizes[1:] and math.isfinite(sum(values))
        if (self.kind, *kinds) in (("str", str), ("bytes", bytes)):
            if self.kind == "str" and self.dialect == "postgresql" and "\0" in "".join(values):
                return False
            return not self.sizes or (self.column.word != "binary" and max(map(len, values)) <= self.sizes[0])
        return (self.kind, *kinds) == ("bool", bool)

    def _fit_as_spelled(self, kinds: set[type], values: list[Any]) -> bool:
        """Whether the text that msgspec gives, many times faster, is all that they need."""
        if (self.kind, *kinds) == ("decimal", Decimal):
            return self.is_copy or (self.dialect == "postgresql" and not self.sizes)
        if (self.kind, *kinds) == ("datetime", datetime) and self.dialect != "sqlite":
            is_fine = self.is_copy or self._places == 6
            return is_fine and not self.column.has_zone and not any(value.tzinfo for value in values)
        return (self.kind, *kinds) == ("date", date)

    # Numbers

    def _int(self, value: Any) -> int | str:
        number = self._as_decimal(value)
        if not number.is_finite() or number.adjusted() > 20 or number != int(number):
            raise ValueError(f"{value} is not a whole number that it can hold")
        return int(number) if int(number) in INT64 else str(int(number))

    def _year(self, value: Any) -> int | str:
        if (year := self._int(value)) in range(1, 100):
            raise ValueError(f"{value} would be given a century")
        return year

    def _bit(self, value: Any) -> Any:
        return value if isinstance(value, bytes) else int(self._int(value)).to_bytes(8)

    def _float(self, value: Any) -> float:
        number = self._as_decimal(value)
        if not number.is_finite() and self.dialect != "postgresql":
            if self.dialect == "mysql" or number.is_nan():
                raise ValueError(f"this database cannot hold {value}")
        elif number.is_finite() and number not in (Decimal(repr(float(number))), Decimal(float(number))):
            raise ValueError(f"{value} would be rounded")
        if self.sizes[1:] and not self.is_copy:
            self._decimal(value)
        return float(number)

    def _float32(self, value: Any) -> float:
        """MySQL would take the usual spelling of the largest one for too large."""
        number = self._float(value)
        if (nearest := nearest_float32(number)) in (0, math.inf, -math.inf) and number:
            raise ValueError(f"{value} is out of range")
        return nearest

    def _number(self, value: Any) -> int | float:
        number = self._as_decimal(value)
        is_whole = number.is_finite() and number.adjusted() < 19 and number == int(number) and int(number) in INT64
        return int(number) if is_whole else self._float(value)

    def _decimal(self, value: Any) -> str:
        number = self._as_decimal(value)
        _, digits, exponent = number.as_tuple()
        scale = self.sizes[1] if self.sizes[1:] else 0
        if self.sizes and isinstance(exponent, int) and exponent + scale < 0 and any(digits[exponent + scale :]):
            raise ValueError(f"{value} would be rounded to {scale} decimal places")
        return str(number)

    def _bool(self, value: Any) -> bool:
        if value not in (0, 1) or (self.column.guess and not isinstance(value, bool)):
            raise ValueError(f"{value!r} is neither true nor false")
        return bool(value)

    def _as_decimal(self, value: Any) -> Decimal:
        if isinstance(value, Decimal):
            return value
        self._refuse_if_guessed(value, isinstance(value, str | bool))
        if isinstance(value, int | float):
            return Decimal(value if isinstance(value, int) else repr(value))
        if not _NUMBER.fullmatch(str(value)):
            raise ValueError(f"{value!r} is not a number, or would be changed as one")
        return Decimal(str(value))

    def _refuse_if_guessed(self, value: Any, is_of_another_kind: bool) -> None:
        """Nobody chose this column's type, so nobody has asked for a conversion."""
        if self.column.guess and is_of_another_kind:
            raise ValueError(f"{value!r} is of another kind than the earlier values, from which its type was guessed")

    # Text and bytes

    def _str(self, value: Any) -> str:
        if isinstance(value, bytes):
            raise ValueError("bytes need a binary column")
        if isinstance(value, list | dict) and holds_documents(self.source):
            value = document_of(value, self.source)
        text = value if isinstance(value, str) else json_text.encode(value).decode()
        if not isinstance(value, str) and text[0] == '"':
            text = str(msgspec.json.decode(text))
        if self.dialect == "postgresql" and "\0" in text:
            raise ValueError("PostgreSQL's text cannot hold the character U+0000")
        if self.kind == "str" and self.sizes and self.dialect != "sqlite":
            # Spaces beyond the length would be cut off in silence. A CHAR does not count them.
            is_padded = "var" not in self.column.declared
            if len(text.rstrip(" ") if is_padded else text) > self.sizes[0]:
                raise ValueError(f"its {len(text)} characters are too many")
        return text

    def _enum(self, value: Any) -> str:
        """MySQL would take a number for a place in the list."""
        text = self._str(value)
        if not self.is_copy and text.replace("\\", "\\\\").replace("'", "''") not in _CHOICE.findall(
            self.column.declared
        ):
            raise ValueError(f"{value!r} is not among its choices")
        return text

    def _json(self, value: Any) -> str:
        if isinstance(value, str) and self.source.kind == "list":
            raise ValueError(f"JSON has nothing for the array {value}")
        text = document_of(value, self.source)
        if self.database.rounds_json:
            refuse_rounded_numbers(text)
        return text

    def _bytes(self, value: Any) -> Any:
        if self.dialect == "sqlite":
            return self._any(value)
        self._refuse_if_guessed(value, isinstance(value, str))
        if not isinstance(value, bytes | str):
            raise ValueError(f"{value!r} is not bytes")
        data = value.encode() if isinstance(value, str) else value
        if self.column.word == "binary" and [len(data)] != self.sizes:
            raise ValueError(f"its {len(data)} bytes would be padded or cut")
        return data

    # Times

    def _date(self, value: Any) -> str:
        if self._is_beyond_python(value) and ":" not in value:
            return str(value)
        moment = self._as_datetime(value)
        if moment.time() != time():
            raise ValueError(f"{value} would lose its time of day")
        return moment.date().isoformat()

    def _datetime(self, value: Any) -> str:
        if found := self._is_beyond_python(value):
            lacks_zone = self.column.has_zone and not found["zone"] and "infinity" not in value
            if not lacks_zone and len((found["fraction"] or ".").rstrip("0")) - 1 <= self._places:
                return str(value)
        moment = self._as_datetime(value)
        self._refuse_if_guessed(value, bool(moment.tzinfo) != (self.column.guess == "zoned"))
        if self.dialect == "sqlite":
            return moment.isoformat(" ")
        self._keep_fraction(moment.microsecond, value)
        if moment.tzinfo:
            return moment.astimezone(UTC).isoformat(" ")[:-6]  # the session is in UTC
        if self.column.has_zone:
            raise ValueError(f"{value} has no time zone, so it is not known which moment it means")
        return moment.isoformat(" ")

    def _time(self, value: Any) -> str:
        if self._is_beyond_python(value) and value.startswith("24:") and self.column.has_zone == (len(value) > 8):
            return str(value)
        self._refuse_if_guessed(value, not isinstance(value, time))
        if isinstance(value, timedelta):
            self._keep_fraction(value.microseconds, value)
            return _as_hours(value)
        clock = time.fromisoformat(value) if isinstance(value, str) else value
        if not isinstance(clock, time):
            raise ValueError(f"{value!r} is not a time of day")
        if self.dialect != "sqlite" and bool(clock.tzinfo) != self.column.has_zone:
            raise ValueError(f"{value} and the column must both have a time zone, or neither")
        self._keep_fraction(clock.microsecond, value)
        return clock.isoformat()

    def _duration(self, value: Any) -> str:
        if self.dialect == "mysql" and isinstance(value, str) and (found := _SPAN.fullmatch(value)):
            self._refuse_if_guessed(value, True)
            span = timedelta(hours=int(found[2]), minutes=int(found[3]), seconds=float(found[4] or 0))
            value = -span if found[1] else span
        if not isinstance(value, timedelta):
            self._refuse_if_guessed(value, self.column.guess == "duration")
            return self._time(value) if self.dialect == "mysql" else self._str(value)
        self._keep_fraction(value.microseconds, value)
        if self.dialect != "postgresql":
            return _as_hours(value)
        sign, span = "-" * (value < timedelta()), abs(value)
        return f"{sign}{span.days} days {sign}{_as_hours(span % timedelta(days=1))}"

    def _as_datetime(self, value: Any) -> datetime:
        self._refuse_if_guessed(value, isinstance(value, str))
        if isinstance(value, datetime):
            return value
        if isinstance(value, date):
            return datetime.combine(value, time())
        if not isinstance(value, str):
            raise ValueError(f"{value!r} is not a date or time")
        if re.search(r"[.,]\d{6}0*[1-9]", value):
            raise ValueError(f"{value} would lose part of a second")
        return datetime.fromisoformat(value)

    def _is_beyond_python(self, value: Any) -> re.Match[str] | None:
        is_possible = isinstance(value, str) and self.dialect in _BEYOND_PYTHON and not self.column.guess
        return _BEYOND_PYTHON[self.dialect].fullmatch(value) if is_possible else None

    @property
    def _places(self) -> int:
        return self.sizes[0] if self.sizes else 0 if self.dialect == "mysql" else 6

    def _keep_fraction(self, microseconds: int, value: Any) -> None:
        nanoseconds = getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0)
        if nanoseconds or microseconds % 10 ** max(6 - self._places, 0):
            raise ValueError(f"{value} would lose part of a second")

    # The rest

    def _list(self, value: Any) -> Any:
        """As PostgreSQL writes an array."""
        if isinstance(value, str) and (self.is_copy or not self.sizes) and value.startswith(("{", "[")):
            return value
        items = value.tolist() if hasattr(value, "tolist") else value
        if not isinstance(items, list | tuple):
            raise ValueError(f"{value!r} is not a list")
        is_nested = [isinstance(item, list) and not self._is_document(item) for item in items]
        cells = [
            self._list(item) if nested else self._in_array(item) for item, nested in zip(items, is_nested, strict=True)
        ]
        return "{" + (";" if self.column.word == "box" else ",").join(cells) + "}"

    def _is_document(self, item: list[Any]) -> bool:
        return self.column.is_json and self.item.source.kind == "any"

    def _in_array(self, item: Any) -> str:
        if item is None:
            return "NULL"
        fitted = self.item.fit_one(item)
        text = "\\x" + fitted.hex() if isinstance(fitted, bytes) else str(fitted)
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    def _any(self, value: Any) -> Any:
        if isinstance(value, float):
            return self._float(value)
        if isinstance(value, bytes) or (isinstance(value, int) and value in INT64):
            return value
        text = self._str(value)
        # Under a type that it does not know, SQLite makes a number of any text that looks like one.
        has_affinity = self.dialect == "sqlite" and self.column.word not in ("", "blob", "any") and not self.is_copy
        return self._number(text) if has_affinity and _NUMBER_TO_SQLITE.fullmatch(text) else text


def _as_hours(span: timedelta) -> str:
    minutes, rest = divmod(abs(span), timedelta(minutes=1))
    sign = "-" if span < timedelta() else ""
    return f"{sign}{minutes // 60:02}:{minutes % 60:02}:{rest.seconds:02}.{rest.microseconds:06}"
