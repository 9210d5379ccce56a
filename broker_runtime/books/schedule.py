"""When a periodic application is due.

cronsim does the calendar, and treats a change of the clocks as Debian's cron does: a job at a fixed time runs once
that day. It does so only to five fields and knows no Quartz, so seconds, years and weekday numbers are settled here.
"""

import re
from collections.abc import Iterable
from datetime import MAXYEAR, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from broker_runtime.books.programme import Timetable

_NICKNAMES = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_ANY_TIME = datetime(2000, 1, 1)


class Schedule:
    def __init__(self, timetable: Timetable) -> None:
        """Raises ValueError with what is wrong."""
        self._zone = ZoneInfo(timetable.timezone)
        expression = timetable.expression.strip().upper()
        seconds, self._minutes, years = _from_quartz(expression) if timetable.quartz else _from_unix(expression)
        self._years = _years(years)
        try:
            self._parsed = CronSim(f"{seconds} {self._minutes}", _ANY_TIME)
        except CronSimError as error:
            raise ValueError(f"Its {str(error).removeprefix('Bad ')} is not valid") from None

    def next_after(self, moment: float) -> float | None:
        start = moment - 60  # this minute may have seconds left
        while True:
            for minute in CronSim(self._minutes, datetime.fromtimestamp(start, self._zone)):
                if self._years and minute.year not in self._years:
                    break
                for second in sorted(self._parsed.seconds):
                    if minute.timestamp() + second > moment:
                        return minute.timestamp() + second
            else:
                return None
            if not (later := [year for year in self._years if year > minute.year]):
                return None
            start = datetime(min(later), 1, 1, tzinfo=self._zone).timestamp() - 60

    def as_plain_cron(self) -> str | None:
        """Five fields that every cron reads alike, where they can say the same."""
        parsed, fields = self._parsed, self._minutes.split()
        narrowed_twice = parsed.day_and and "*" not in (fields[2], fields[4])
        if parsed.seconds != {0} or self._years or narrowed_twice or re.search(r"[L#]", fields[2] + fields[4]):
            return None
        weekdays = {day % 7 for day in parsed.weekdays if isinstance(day, int)}
        values = (parsed.minutes, parsed.hours, parsed.days, parsed.months, weekdays)
        return " ".join("*" if field == "*" else _listed(it) for field, it in zip(fields, values, strict=True))


def _from_unix(expression: str) -> tuple[str, str, str]:
    expression = _NICKNAMES.get(expression, expression)
    if len(expression.split()) != 5:
        raise ValueError('Unix cron has 5 fields, from the minute on; with seconds, use "quartzcron_schedule"')
    return "0", expression, "*"


def _from_quartz(expression: str) -> tuple[str, str, str]:
    """The seconds, five fields of Unix cron, and the years."""
    fields = ["*" if field == "?" else field for field in expression.split()]
    if len(fields) not in (6, 7):
        raise ValueError('Quartz has 6 or 7 fields, from the second on; for Unix cron, use "schedule"')
    second, minute, hour, day, month, weekday, year = [*fields, "*"][:7]
    if "*" not in (day, weekday):
        raise ValueError("Quartz takes a day of the month or of the week; write ? for the other")
    if re.search(r"\dW|L-", day):
        raise ValueError(f"Composer has L and LW for the day of the month, but not {day}")
    # A leading * is how cron tells a job that repeats all day from one at a fixed time.
    minute, hour = (re.sub(r"^0/", "*/", field) for field in (minute, hour))
    second, minute, hour = _unwrapped(second, 60), _unwrapped(minute, 60), _unwrapped(hour, 24)
    weekday = _unwrapped(",".join(map(_unix_weekday, weekday.split(","))), 7)
    return second, f"{minute} {hour} {day} {month} {weekday}", year


def _unix_weekday(term: str) -> str:
    """Quartz counts from Sunday as 1, and Unix from Sunday as 0."""

    def renumber(found: re.Match[str]) -> str:
        if found[0] not in (*_WEEKDAYS, *"1234567"):
            raise ValueError("Quartz numbers the days of the week from 1 (Sunday) to 7 (Saturday)")
        return str(_WEEKDAYS.index(found[0]) if found[0] in _WEEKDAYS else int(found[0]) - 1)

    days = re.sub(r"(?<![/#\d])\d+|[A-Z]{3}", renumber, "7" if term == "L" else term)
    return re.sub(r"^(\d)/", r"\1-6/", days)  # or the steps would reach 7, which is Sunday again


def _unwrapped(field: str, size: int) -> str:
    """Quartz lets a range go round, as 22-2 and FRI-MON do."""

    def spell_out(found: re.Match[str]) -> str:
        first, last, step = int(found[1]), int(found[2]), int(found[3] or 1)
        return _listed(it % size for it in range(first, last + size + 1, step)) if last < first < size else found[0]

    return re.sub(r"\b(\d\d?)-(\d\d?)(?:/([1-9]\d?))?\b", spell_out, field)


def _years(field: str) -> set[int]:
    """Empty for every year."""
    years: set[int] = set()
    for term in field.split(",") if field != "*" else ():
        if not (found := re.fullmatch(r"(\*|[12]\d{3})(?:-([12]\d{3}))?(?:/([1-9]\d{0,3}))?", term)):
            raise ValueError("Its year is not valid")
        first = int(found[1].replace("*", "1970"))
        last = int(found[2] or (MAXYEAR - 1 if found[3] or found[1] == "*" else first))
        if last < first:
            raise ValueError("Its years run backwards")
        years.update(range(first, last + 1, int(found[3] or 1)))
    return years


def _listed(values: Iterable[int]) -> str:
    return ",".join(map(str, sorted(values)))
