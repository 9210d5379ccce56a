from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from broker_runtime.books.clock import StoppableClock
from broker_runtime.books.keeper import Keeper
from broker_runtime.books.ledger import ApplicationLedger
from broker_runtime.books.programme import Application, Timetable
from broker_runtime.books.schedule import Schedule
from broker_runtime.books.verdicts import Outcome


class InjectedClock(StoppableClock):
    def __init__(self, start):
        super().__init__()
        self.time = datetime.fromisoformat(start).timestamp()

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds
        return not self.stopping.is_set()


@pytest.fixture
def starts(tmp_path):
    """When a keeper starts an application whose runs take `lasting` seconds, in turn."""

    def keep(start, lasting, kind="channel", outcome="succeeded", fresh=False, **keys):
        clock, found = InjectedClock(start), []

        def attempt(fresh):
            found.append((clock.time, fresh))
            clock.time += lasting[len(found) - 1]
            if len(found) == len(lasting):
                clock.stopping.set()
            return Outcome(outcome)

        Keeper(Application(name="job", **keys), attempt, ApplicationLedger(tmp_path), clock, print, "one", fresh).keep(
            kind
        )
        return found

    return keep


@pytest.fixture
def times(starts):
    def of(expression, start, count, zone="UTC", form="%a %d %H:%M:%S", lasting=0):
        found = starts(start, [lasting] * count, timetable=Timetable(expression, len(expression.split()) > 5, zone))
        return [datetime.fromtimestamp(time, ZoneInfo(zone)).strftime(form) for time, _ in found]

    return of


@pytest.mark.parametrize(
    ("expression", "days"),
    [
        ("0 0 9 ? * 1", "Sun 04, Sun 11"),
        ("0 9 * * 1", "Mon 05, Mon 12"),
        ("0 0 9 ? * 7 *", "Sat 03, Sat 10"),
        ("0 9 * * 7", "Sun 04, Sun 11"),
        ("0 0 9 ? * 2-6", "Thu 01, Fri 02, Mon 05"),
        ("0 0 9 ? * 2/2", "Fri 02, Mon 05, Wed 07, Fri 09"),
        ("0 0 9 ? * */3", "Sat 03, Sun 04, Wed 07"),
        ("0 0 9 ? * fri-MON", "Fri 02, Sat 03, Sun 04, Mon 05, Fri 09"),
        ("0 0 9 ? * 6#3", "Fri 16"),
        ("0 0 9 ? * 6L", "Fri 30"),
        ("0 0 9 ? * L", "Sat 03"),
        ("0 0 9 LW * ?", "Fri 30"),
        ("@weekly", "Sun 04"),
    ],
)
def test_quartz_counts_weekdays_from_sunday_as_one_and_unix_from_monday(times, expression, days):
    assert times(expression, "2026-01-01T00:00Z", days.count(",") + 1, form="%a %d") == days.split(", ")


@pytest.mark.parametrize("expression", ["0 30 2 * * ?", "30 2 * * *"])
def test_a_daily_job_runs_once_on_the_days_that_the_clocks_change(times, expression):
    paris = {"zone": "Europe/Paris", "form": "%d %H:%M%z"}

    assert times(expression, "2026-03-28T00:00Z", 3, **paris) == ["28 02:30+0100", "29 03:00+0200", "30 02:30+0200"]
    assert times(expression, "2026-10-24T00:00Z", 3, **paris) == ["24 02:30+0200", "25 02:30+0200", "26 02:30+0100"]
    # Started between the two half past twos, as after a restart.
    assert times(expression, "2026-10-25T01:10Z", 1, **paris) == ["26 02:30+0100"]


@pytest.mark.parametrize("expression", ["0 0 * ? * * *", "0 0 0/1 * * ?", "0 * * * *"])
def test_an_hourly_job_keeps_its_pace_when_the_clocks_change(times, expression):
    paris = {"zone": "Europe/Paris", "form": "%H%z"}

    assert times(expression, "2026-10-24T23:30Z", 3, **paris) == ["02+0200", "02+0100", "03+0100"]
    assert times(expression, "2026-03-28T23:30Z", 2, **paris) == ["01+0100", "03+0200"]


def test_seconds_years_and_ranges_that_go_round(times):
    assert times("0/2 * * * * ? *", "2026-01-01T00:00:57Z", 3, form="%M:%S") == ["00:58", "01:00", "01:02"]
    assert times("0 0 23-1 * * ?", "2026-01-01T12:00Z", 4, form="%H") == ["23", "00", "01", "23"]
    schedule = Schedule(Timetable("0 0 0 1 1 ? 2030-2034/4", quartz=True))
    first = schedule.next_after(0)
    second = schedule.next_after(first)
    assert [datetime.fromtimestamp(it, ZoneInfo("UTC")).year for it in (first, second)] == [2030, 2034]
    assert schedule.next_after(second) is None


def test_times_that_come_during_a_run_are_left_out(times):
    assert times("0/2 * * * * ?", "2026-01-01T00:00:01Z", 3, form="%S", lasting=5) == ["02", "08", "14"]


def test_restarts_back_off_and_a_long_run_is_forgiven(starts):
    found = [time for time, _ in starts("1970-01-01T00:00Z", [0] * 8 + [100, 0], outcome="failed")]

    assert found == [0, 1, 3, 7, 15, 31, 63, 123, 183, 284]


def test_state_is_discarded_once_for_a_launch(starts):
    def discards():
        return [fresh for _, fresh in starts("1970-01-01T00:00Z", [0, 0], fresh=True)]

    assert (discards(), discards()) == ([True, False], [False, False])


@pytest.mark.parametrize(
    ("expression", "plain"),
    [("0 0/20 9 ? * 2-4", "0,20,40 9 * * 1,2,3"), ("0/5 * * * * ?", None), ("0 0 0 L * ?", None)],
)
def test_what_plain_cron_can_say(expression, plain):
    assert Schedule(Timetable(expression, quartz=True)).as_plain_cron() == plain
