"""Dates, times and durations, however they are spelled."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from broker_runtime.data.convert.notation import Ambiguous, Notation, Unreadable
from broker_runtime.data.convert.numbers import read_decimal
from broker_runtime.data.schema.nanoseconds import at_nanoseconds, lasting_nanoseconds, nanoseconds_of, with_nanosecond

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, 9)}
_UNITS = {"unix": 10**9, "unix_ms": 10**6}

_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{_PART}([-/., ]{{1,2}}){_PART}[-/., ]{{1,2}}(\d{{1,4}})"
    r"(?:(?:t|,? +)(.+))?",
    re.IGNORECASE | re.ASCII,
)
_CLOCK = re.compile(
    r"(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?)? ?(?:([ap])\.?m\.?)? ?(z|utc|gmt|[-+]\d\d(?::?\d\d)?)?", re.IGNORECASE
)
_SPAN = re.compile(r"(?:(-?\d{1,9}) days?,? )?(-?)(\d{1,9}):([0-5]\d):([0-5]\d(?:\.\d+)?)")
NANOSECONDS = re.compile(r"\.\d{7}")
_FINER_DIGITS = re.compile(r":\d\d[.,]\d{6}(\d+)")


def orders_that_fit(text: str) -> list[bool]:
    """For a date such as 13/02/2024, the values of `day_first` that it allows."""
    found = _DATE.fullmatch(text)
    if not found or not (found[1].isdigit() and found[3].isdigit()) or len(found[1]) > 2:
        return []
    return [day_first for day_first, month in ((True, found[3]), (False, found[1])) if int(month) <= 12]


def looks_like_date(text: str) -> bool:
    return _DATE.fullmatch(text) is not None


def _spelled_moment(text: str, notation: Notation) -> datetime:
    found = _DATE.fullmatch(text)
    if not found:
        if not text[:8].isdigit():  # of ISO 8601's other forms, a week is no date
            raise ValueError(text)
        return datetime.fromisoformat(text)
    first, separator, second, last, clock = found.groups()
    if len(first) == 4 and first.isdigit():
        year, month, day = first, second, last
    elif len(last) != 4:
        raise Ambiguous(text, 'does not say its century. Set "date_format", such as "%d/%m/%y" or "%m/%d/%y".')
    elif first.isdigit() and second.isdigit():
        day, month = (first, second) if _is_day_first(text, separator, notation) else (second, first)
        year = last
    else:
        year, month, day = (last, second, first) if first.isdigit() else (last, first, second)
    on = date(int(year), _MONTHS.get(month.lower()) or int(month), int(day))
    return datetime.combine(on, _spelled_time(clock) if clock else time())


def _is_day_first(text: str, separator: str, notation: Notation) -> bool:
    if notation.day_first is not None:
        return notation.day_first
    if separator.startswith("."):  # nobody writes the month first with dots
        return True
    orders = orders_that_fit(text)
    first, second = map(int, re.findall(r"\d+", text)[:2])
    if len(orders) == 2 and first != second:
        day, month = (separator.join(parts) for parts in (("%d", "%m", "%Y"), ("%m", "%d", "%Y")))
        raise Ambiguous(text, f'may have the day or the month first. Set "date_format" to "{day}" or "{month}".')
    return True in orders


def _spelled_time(text: str) -> time:
    found = _CLOCK.fullmatch(text)
    if not found or not (found[2] or found[3]) or (found[3] and not 1 <= int(found[1]) <= 12):
        raise ValueError(text)
    hour = int(found[1]) % 12 + 12 * (found[3].lower() == "p") if found[3] else int(found[1])
    zone = "Z" if (found[4] or "").isalpha() else found[4] or ""
    return time.fromisoformat(f"{hour:02}{found[2] or ':00'}{zone}")


def _formatted_moment(text: str, date_format: str) -> datetime:
    """A format that has no time of day still lets one follow."""
    try:
        return datetime.strptime(text, date_format)
    except ValueError:
        words = text.split(" ", date_format.count(" ") + 1)
        if "%H" in date_format or "%I" in date_format or len(words) < 2:
            raise
        return datetime.combine(datetime.strptime(" ".join(words[:-1]), date_format), _spelled_time(words[-1]))


def _nanosecond(value: Any) -> int:
    """What Python's own parser drops without a word."""
    found = _FINER_DIGITS.search(value) if isinstance(value, str) else None
    digits = found[1].rstrip("0") if found else ""
    if len(digits) > 3:
        raise Unreadable(value, "is finer than a nanosecond, and would be rounded. Declare the field as str.")
    return int(digits.ljust(3, "0"))


def _nanoseconds(value: Any, count: Decimal, each: int = 10**9) -> int:
    if not count.is_finite() or count.adjusted() > 19:
        raise Unreadable(value, "is out of range.")
    if isinstance(value, float):  # its last digits are noise
        return round(count * each / 1000) * 1000
    if count * each != int(count * each):
        raise Unreadable(value, "is finer than a nanosecond, and would be rounded.")
    return int(count * each)


def read_datetime(value: Any, notation: Notation) -> datetime:
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime.combine(value, time())
    spelling = notation.date_format
    try:
        if spelling in _UNITS and not looks_like_date(str(value)):
            return at_nanoseconds(_nanoseconds(value, read_decimal(value, notation), _UNITS[spelling]), UTC)
        text = str(value).strip().replace("\u202f", " ")
        if spelling and spelling not in _UNITS:
            with suppress(ValueError):
                return _formatted_moment(text, spelling)
            if not re.match(r"\d{4}-\d\d-\d\d", text):  # ISO 8601 is always understood
                raise Unreadable(value, f'does not fit the "date_format" "{spelling}".')
        if re.fullmatch(r"-?[\d.]+", text) and not looks_like_date(text) and not re.fullmatch(r"[12]\d{7}", text):
            raise Unreadable(value, 'is a number. For time since 1970, set "date_format" to "unix" or "unix_ms".')
        return with_nanosecond(_spelled_moment(text, notation), _nanosecond(text))
    except Unreadable:
        raise
    except (ValueError, OverflowError):
        raise Unreadable(value, 'is not a date. For an unusual spelling, set "date_format".') from None


def read_date(value: Any, notation: Notation) -> date:
    moment = read_datetime(value, notation)
    if moment.time() != time() or nanoseconds_of(moment) % 1000:
        raise Unreadable(value, "has a time of day, which a date would lose. Declare the field as datetime.")
    return moment.date()


def read_time(value: Any, notation: Notation) -> time:
    if isinstance(value, time):
        return value
    if isinstance(value, timedelta) and value.days == 0:  # as MySQL's drivers give TIME
        return (datetime.min + value).time()
    if _nanosecond(value):
        raise Unreadable(value, "is finer than a microsecond, and would be rounded. Declare the field as str.")
    try:
        return _spelled_time(str(value).strip().replace("\u202f", " "))
    except ValueError:
        raise Unreadable(value, "is not a time of day.") from None


def read_duration(value: Any, notation: Notation) -> timedelta:
    if isinstance(value, timedelta):
        return value
    try:
        if isinstance(value, str) and (found := _SPAN.fullmatch(value.strip())):
            seconds = int(found[3]) * 3600 + int(found[4]) * 60 + Decimal(found[5])
            return lasting_nanoseconds(
                _nanoseconds(value, int(found[1] or 0) * 86400 + (-seconds if found[2] else seconds))
            )
        if isinstance(value, str) and "P" in value.upper():
            whole, fraction = re.fullmatch(r"(.*?)(?:(\.\d+)S)?", value.strip().upper(), re.DOTALL).groups()  # type: ignore[union-attr]
            count = nanoseconds_of(msgspec.convert(f"{whole}S" if fraction else whole, timedelta))
            sign = -1 if whole.startswith("-") else 1
            return lasting_nanoseconds(count + sign * _nanoseconds(value, Decimal(fraction or 0)))
        return lasting_nanoseconds(_nanoseconds(value, read_decimal(value, notation)))
    except (ValueError, OverflowError):
        raise Unreadable(value, "is not a duration, such as 90 (seconds), 0:01:30 or PT1M30S.") from None
