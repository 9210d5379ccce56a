"""An application's life: its retries in a book, and its restarts or its schedule in a channel."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from broker_runtime.books.clock import StoppableClock
from broker_runtime.books.ledger import ApplicationLedger
from broker_runtime.books.programme import Application, Kind, Timetable
from broker_runtime.books.verdicts import Outcome
from broker_runtime.system.retry import LONGEST_BACKOFF, backoff


class Keeper:
    def __init__(
        self,
        application: Application,
        attempt: Callable[[bool], Outcome],
        ledger: ApplicationLedger,
        clock: StoppableClock,
        say: Callable[[str], None],
        launch: str = "",
        fresh: bool = False,
    ) -> None:
        self._application, self._attempt, self._ledger, self._clock = application, attempt, ledger, clock
        self._say, self._launch = say, launch
        self._record = ledger.read(application.name)
        # State is discarded once for a launch, however often the application or its keeper starts in it.
        self._fresh = fresh and not (self._record.runs and self._record.launch == launch)

    def keep(self, kind: Kind) -> bool:
        """Until it has ended for good or is stopped. Returns whether it succeeded."""
        if kind == "book" and self._record.state == "succeeded":
            return True
        if kind == "book":
            outcome = self._with_retries()
        elif self._application.timetable:
            outcome = self._periodically(self._application.timetable)
        else:
            outcome = self._for_ever()
        self._note(state=outcome.state, detail=outcome.detail, due=None)
        return outcome.state == "succeeded"

    def _with_retries(self) -> Outcome:
        outcome = self._once()
        for attempt in range(self._application.retries):
            if outcome.state != "failed":
                break
            if not self._back_off(attempt, outcome):
                return Outcome("stopped")
            outcome = self._once()
        return outcome

    def _for_ever(self) -> Outcome:
        attempt = 0
        while True:
            began = self._clock.now()
            outcome = self._once()
            if self._clock.now() > began + LONGEST_BACKOFF:
                attempt = 0  # a run that lasts this long starts the series anew
            if self._clock.stopping.is_set() or not self._back_off(attempt, outcome):
                return Outcome("stopped")
            attempt += 1

    def _periodically(self, timetable: Timetable) -> Outcome:
        """A time that comes while a run lasts is left out, so runs never overlap or pile up."""
        from broker_runtime.books.schedule import Schedule

        schedule, last, detail = Schedule(timetable), 0.0, ""
        while due := schedule.next_after(max(last, self._clock.now())):
            self._note(state="scheduled", detail=detail, due=due)
            if not self._clock.sleep_until(due):
                return Outcome("stopped")
            outcome, last = self._with_retries(), due
            detail = f"last run {_told(outcome)}"
        self._note(state="scheduled", detail="its schedule has no time left", due=None)
        self._clock.sleep_until(float("inf"))
        return Outcome("stopped")

    def _once(self) -> Outcome:
        if self._clock.stopping.is_set():
            return Outcome("stopped")
        stamps = {"launch": self._launch, "fingerprint": self._application.fingerprint, "started": self._clock.now()}
        self._note(state="running", runs=self._record.runs + 1, ended=None, due=None, **stamps)
        outcome, self._fresh = self._attempt(self._fresh), False
        failures = self._record.failures + (outcome.state == "failed")
        self._record = replace(self._record, ended=self._clock.now(), failures=failures)
        self._say(_told(outcome))
        return outcome

    def _back_off(self, attempt: int, outcome: Outcome) -> bool:
        pause = backoff(attempt, self._application.backoff)
        self._say(f"starting again in {pause:g} s")
        self._note(state="restarting", detail=f"last run {_told(outcome)}", due=self._clock.now() + pause)
        return self._clock.sleep(pause)

    def _note(self, **changes: Any) -> None:
        self._record = replace(self._record, **changes)
        self._ledger.write(self._application.name, self._record)


def _told(outcome: Outcome) -> str:
    return f"{outcome.state}: {outcome.detail}" if outcome.detail else outcome.state
