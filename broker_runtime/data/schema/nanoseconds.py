"""Times finer than Python's microsecond, as pandas, NumPy and protobuf have them."""

from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, SupportsIndex

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)


class _KeepsAttributes:
    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        """For pickle and copy, to which datetime and timedelta give only their own fields."""
        return *super().__reduce_ex__(protocol)[:2], vars(self)


class NanoDatetime(_KeepsAttributes, datetime):
    """A datetime that carries its last three digits, so that a component without pandas can pass them on."""

    nanosecond = 0

    def isoformat(self, sep: str = "T", timespec: str = "auto") -> str:
        if timespec != "auto" or not self.nanosecond:
            return super().isoformat(sep, timespec)
        text = super().isoformat(sep, "microseconds")
        return f"{text[:26]}{self.nanosecond:03}{text[26:]}"


class NanoTimedelta(_KeepsAttributes, timedelta):
    nanoseconds = 0


def with_nanosecond(moment: datetime, nanosecond: int) -> datetime:
    if not nanosecond:
        return moment
    # `combine` would drop a subclass's fold, and with it an hour where the clocks go back.
    day, clock = (moment.year, moment.month, moment.day), (moment.hour, moment.minute, moment.second)
    precise = NanoDatetime(*day, *clock, moment.microsecond, moment.tzinfo, fold=moment.fold)
    precise.nanosecond = nanosecond
    return precise


def at_nanoseconds(count: int, zone: tzinfo | None = None) -> datetime:
    """The time that is `count` nanoseconds after 1970 began; naive, unless a zone is given."""
    microseconds, nanosecond = divmod(count, 1000)
    moment = _EPOCH + microseconds * _MICROSECOND
    return with_nanosecond(moment.replace(tzinfo=UTC).astimezone(zone) if zone else moment, nanosecond)


def lasting_nanoseconds(count: int) -> timedelta:
    microseconds, nanoseconds = divmod(count, 1000)
    if not nanoseconds:
        return timedelta(microseconds=microseconds)
    precise = NanoTimedelta(microseconds=microseconds)
    precise.nanoseconds = nanoseconds
    return precise


def nanoseconds_of(value: Any) -> int:
    """The length of a timedelta, or a datetime's distance from 1970; a naive one counts as UTC."""
    if isinstance(value, datetime):
        span = datetime.combine(value.date(), value.time()) - _EPOCH - (value.utcoffset() or timedelta())
        return span // _MICROSECOND * 1000 + int(getattr(value, "nanosecond", 0))
    microseconds = (value.days * 86400 + value.seconds) * 10**6 + value.microseconds
    return int(microseconds * 1000 + getattr(value, "nanoseconds", 0))
