"""Event times in their several forms, and as seconds since 1970."""

import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal

TimeKind = Literal["number", "naive", "zoned", "date"]

LATE_PORT = "late"
NUMBERS = (float, int)
_EPOCH = datetime(1970, 1, 1)


def seconds_of(value: Any) -> tuple[float, TimeKind]:
    """A time without a zone is taken as UTC. An integer stays one, as a float would round nanoseconds."""
    if value.__class__ is int or (value.__class__ is float and math.isfinite(value)):
        return value, "number"
    if isinstance(value, str):
        value = datetime.fromisoformat(value)
    if isinstance(value, datetime):
        return (value.timestamp(), "zoned") if value.tzinfo else ((value - _EPOCH).total_seconds(), "naive")
    if isinstance(value, date):
        return (value - _EPOCH.date()).total_seconds(), "date"
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool) and math.isfinite(value):
        return value if isinstance(value, int) else float(value), "number"
    raise ValueError(f"{value!r} is not a time")


def time_of(seconds: float, kind: TimeKind) -> Any:
    """In the form that the packets' own times have."""
    if kind == "number":
        return seconds
    try:
        moment = _EPOCH + timedelta(seconds=seconds)
    except OverflowError:
        moment = datetime.max if seconds > 0 else datetime.min
    return moment.date() if kind == "date" else moment.replace(tzinfo=UTC) if kind == "zoned" else moment


def not_a_time(field: str) -> str:
    return f'Its "{field}" is missing, or is no number, date, time or ISO 8601 text.'
