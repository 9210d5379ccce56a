"""Makes values fit their column exactly, or raises ValueError: databases round, cut and shift without a word.

What comes out is None, a bool, a 64-bit int, a float, text, bytes or a list, which every driver takes.
"""

import math
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from types import NoneType
from typing import Any

import msgspec

from broker_runtime.builtin.sql.address import Dialect
from broker_runtime.builtin.sql.columns import Column
from broker_runtime.encoding import json_text

INT64 = range(-(2**63), 2**63)


class Fitter:
    def __init__(self, column: Column, dialect: Dialect) -> None:
        self.column = column
        self.dialect = dialect
        self.kind: str = "json" if column.declared.startswith("json") else column.kind
        self.sizes = column.sizes
        if dialect == "sqlite" and self.kind in ("int", "decimal"):
            self.kind = "number"
        if dialect == "mysql" and column.declared.startswith("bit"):
            self.kind = "any"
        self.fit_one: Callable[[Any], Any] = getattr(self, f"_{self.kind}", self._any)

    def __call__(self, values: list[Any]) -> list[Any]:
        kinds = set(map(type, values))
        if NoneType in kinds and not self.column.nullable:
            raise ValueError(f"the column {self.column.name} cannot be NULL")
        if self._fit_as_they_are(
            kinds - {NoneType}, [v for v in values if v is not None] if NoneType in kinds else values
        ):
            return values
        try:
            return [None if value is None else self.fit_one(value) for value in values]
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"the column {self.column.name} ({self.column.declared}): {error}") from None

    def _fit_as_they_are(self, kinds: set[type], values: list[Any]) -> bool:
        if kinds == {int} and self.kind in ("int", "number", "any"):
            return min(values) in INT64 and max(values) in INT64
        if kinds == {float} and self.kind in ("float", "number", "any"):
            return not self.sizes[1:] and math.isfinite(sum(values))
        return not kinds or (self.kind, *kinds) in {("str", str), ("any", str), ("bytes", bytes), ("bool", bool)}

    def _int(self, value: Any) -> int | str:
        number = _as_decimal(value)
        if not number.is_finite() or number.adjusted() > 20 or number != int(number):
            raise ValueError(f"{value} is not a whole number that it can hold")
        return int(number) if int(number) in INT64 else str(int(number))

    def _float(self, value: Any) -> float:
        number = _as_decimal(value)
        if not number.is_finite() and self.dialect != "postgresql":
            if self.dialect == "mysql" or number.is_nan():
                raise ValueError(f"this database cannot hold {value}")
        elif number.is_finite() and number not in (Decimal(repr(float(number))), Decimal(float(number))):
            raise ValueError(f"{value} would be rounded")
        if self.sizes[1:]:
            self._decimal(value)
        return float(number)

    def _number(self, value: Any) -> int | float:
        number = _as_decimal(value)
        is_whole = number.is_finite() and number.adjusted() < 19 and number == int(number) and int(number) in INT64
        return int(number) if is_whole else self._float(value)

    def _decimal(self, value: Any) -> str:
        number = _as_decimal(value)
        _, digits, exponent = number.as_tuple()
        scale = self.sizes[1] if self.sizes[1:] else 0
        if self.sizes and isinstance(exponent, int) and exponent + scale < 0 and any(digits[exponent + scale :]):
            raise ValueError(f"{value} would be rounded to {scale} decimal places")
        return str(number)

    def _bool(self, value: Any) -> bool:
        if value not in (0, 1):
            raise ValueError(f"{value!r} is neither true nor false")
        return bool(value)

    def _str(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, bytes):
            raise ValueError("bytes need a binary column")
        text = json_text.encode(value).decode()
        return str(msgspec.json.decode(text)) if text[0] == '"' else text

    def _json(self, value: Any) -> str:
        return json_text.encode(value).decode()

    def _bytes(self, value: Any) -> Any:
        if self.dialect == "sqlite":
            return self._any(value)
        if not isinstance(value, bytes | str):
            raise ValueError(f"{value!r} is not bytes")
        return value.encode() if isinstance(value, str) else value

    def _date(self, value: Any) -> str:
        moment = _as_datetime(value)
        if moment.time() != time():
            raise ValueError(f"{value} would lose its time of day")
        return moment.date().isoformat()

    def _datetime(self, value: Any) -> str:
        moment = _as_datetime(value)
        if self.dialect == "sqlite":
            return moment.isoformat(" ")
        self._keep_fraction(moment.microsecond, value)
        if moment.tzinfo:
            return moment.astimezone(UTC).isoformat(" ")[:-6]  # the session is in UTC
        if self.column.declared.endswith("with time zone"):
            raise ValueError(f"{value} has no time zone, so it is not known which moment it means")
        return moment.isoformat(" ")

    def _time(self, value: Any) -> str:
        if isinstance(value, timedelta):
            return self._duration(value)
        clock = time.fromisoformat(value) if isinstance(value, str) else value
        if not isinstance(clock, time):
            raise ValueError(f"{value!r} is not a time of day")
        if self.dialect != "sqlite" and bool(clock.tzinfo) != self.column.declared.endswith("with time zone"):
            raise ValueError(f"{value} and the column must both have a time zone, or neither")
        self._keep_fraction(clock.microsecond, value)
        return clock.isoformat()

    def _duration(self, value: Any) -> str:
        if not isinstance(value, timedelta):
            return self._str(value)
        self._keep_fraction(value.microseconds, value)
        minutes, rest = divmod(abs(value), timedelta(minutes=1))
        sign = "-" if value < timedelta() else ""
        return f"{sign}{minutes // 60:02}:{minutes % 60:02}:{rest.seconds:02}.{rest.microseconds:06}"

    def _list(self, value: Any) -> Any:
        """As PostgreSQL writes an array."""
        items = value.tolist() if hasattr(value, "tolist") else value
        if not isinstance(items, list | tuple):
            raise ValueError(f"{value!r} is not a list")
        fit = Fitter(Column(self.column.name, self.column.declared.rstrip("[]")), self.dialect).fit_one
        cells = [self._list(item) if isinstance(item, list) else _in_array(item, fit) for item in items]
        return "{" + ",".join(cells) + "}"

    def _any(self, value: Any) -> Any:
        if isinstance(value, float):
            return self._float(value)
        return value if isinstance(value, bytes) or (isinstance(value, int) and value in INT64) else self._str(value)

    def _keep_fraction(self, microseconds: int, value: Any) -> None:
        places = self.sizes[0] if self.sizes else 0 if self.dialect == "mysql" else 6
        nanoseconds = getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0)
        if nanoseconds or microseconds % 10 ** max(6 - places, 0):
            raise ValueError(f"{value} would lose part of a second")


def _in_array(item: Any, fit: Callable[[Any], Any]) -> str:
    if item is None:
        return "NULL"
    fitted = fit(item)
    text = "\\x" + fitted.hex() if isinstance(fitted, bytes) else str(fitted)
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _as_decimal(value: Any) -> Decimal:
    if isinstance(value, Decimal):
        return value
    try:
        return Decimal(value if isinstance(value, int) else str(value))
    except InvalidOperation:
        raise ValueError(f"{value!r} is not a number") from None


def _as_datetime(value: Any) -> datetime:
    if isinstance(value, datetime):
        return value
    if isinstance(value, date):
        return datetime.combine(value, time())
    if not isinstance(value, str):
        raise ValueError(f"{value!r} is not a date or time")
    return datetime.fromisoformat(value)
