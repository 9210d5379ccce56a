"""What the containers of a book or a channel do. Each role returns its exit status."""

import os
import signal
import sys
from pathlib import Path

from msgspec.structs import replace

from broker_runtime.books import topics
from broker_runtime.books.attempt import Attempt, Command, command_start
from broker_runtime.books.clock import StoppableClock
from broker_runtime.books.footprints import Tracker, values_of
from broker_runtime.books.keeper import Keeper
from broker_runtime.books.ledger import ENDS, ApplicationLedger, Record, table
from broker_runtime.books.printer import Printer
from broker_runtime.books.programme import RESUME, Programme
from broker_runtime.engine.placement import Placement
from broker_runtime.errors import RunError
from broker_runtime.system.child import GLANCE, Child, process_group

_DISMISSAL = 2.0  # seconds from a run's end for a member to leave by itself, or the other way round


class Roles:
    def __init__(self, programme: Programme, ledger: ApplicationLedger, clock: StoppableClock) -> None:
        self._programme, self._ledger, self._clock = programme, ledger, clock
        self._placement = Placement.from_environment()

    def open(self) -> int:
        """Comes before every application."""
        if not self._ledger.is_held():
            self._ledger.open(self._programme, resume=os.environ.get(RESUME, "") not in ("", "0", "false"))
        elif self._programme.kind == "book":
            raise RunError("This book is already running. Wait for it, or end it with `compose stop`.")
        for folder in self._programme.folders:
            Path(folder).mkdir(parents=True, exist_ok=True)
        if notice := topics.notice(self._programme.topics):
            print(notice, file=sys.stderr)
        topics.create_missing(self._programme.topics)
        return 0

    def keep(self, name: str) -> int:
        """Exits with 0 whatever the verdict, so that a restart policy answers only a crash. `gate` tells it."""
        with self._ledger.held():
            self._keeper(name).keep(self._programme.kind)
        return 0

    def once(self, name: str) -> int:
        """For an engine that does the ordering and the schedule, and takes the exit status for the verdict."""
        return 0 if self._keeper(name).keep("book") else 1

    def gate(self, name: str) -> int:
        """Comes after `keep`, and turns the verdict into the exit status that Compose's dependants wait for."""
        programme = self._programme
        if programme.applications[name].image:  # it has no keeper, and Compose has seen it succeed
            self._ledger.write(name, Record("succeeded", runs=1))
        if (record := self._ledger.read(name)).state == "succeeded":
            Tracker(programme, self._ledger.folder).note_success(name, record.started or 0)
            return 0
        # Compose starts nothing more once a condition fails, so the other branches must be through by then.
        unseen = programme.downstream({it.name for it in programme.applications.values() if it.image})
        while record.state == "failed" and self._ledger.read(name) == record:
            records = self._ledger.records(programme)
            if all(it.state in ENDS for other, it in records.items() if other not in unseen):
                print(table(records), file=sys.stderr)
                break
            if not self._clock.sleep(2 * GLANCE):
                break
        return 1

    def close(self) -> int:
        """Comes after every gate, so that Compose's own exit status is the book's."""
        print(table(self._ledger.records(self._programme)), file=sys.stderr)
        return 0

    def await_jobs(self, revision: str, *jobs: str) -> int:
        from broker_runtime.books.kubernetes_jobs import Jobs

        return 0 if Jobs.of_this_pod(revision).all_succeed(jobs, self._clock) else 1

    def check_values(self, name: str, *earlier: str) -> int:
        """Where finished Jobs stay until the user deletes them, none is built on that had other variables."""
        tracker = Tracker(self._programme, self._ledger.folder)
        if stale := tracker.with_other_values(earlier):
            mend = "Delete all of the book's Jobs, and apply again."
            raise RunError(f"{', '.join(stale)} ran with other values of the variables. {mend}")
        tracker.note_values({name: values_of(self._programme.applications[name])})
        return 0

    def follow(self, name: str, *command: str) -> int:
        """Runs one member of a solution whenever its keeper runs the connector."""
        # A channel's keeper that was stopped may be started again with no opening, as after a reboot.
        ends = ENDS if self._programme.kind == "book" else ("succeeded", "failed")
        while (state := self._ledger.read(name).state) not in ends and not self._clock.stopping.is_set():
            if state == "running":
                self._take_part(name, list(command))
            self._clock.sleep(GLANCE)
        return 0

    def _take_part(self, name: str, command: list[str]) -> None:
        run, told = self._ledger.read(name), False
        with process_group() as group:
            member = Child(command, group=group)
            while not member.ends_within(GLANCE):
                if self._clock.stopping.is_set() and not told:
                    told = True
                    member.signal_group(signal.SIGTERM)
                if self._ledger.read(name).state != "running" and not member.ends_within(_DISMISSAL):
                    return
        # One that exits with 0 has been dismissed, unless its brick made it exit.
        deadline = self._clock.now() + (0 if member.status else _DISMISSAL)
        while self._ledger.read(name) == run and self._clock.now() < deadline and self._clock.sleep(GLANCE):
            pass

    def _keeper(self, name: str) -> Keeper:
        application, placement = self._programme.applications[name], self._placement

        def start(fresh: bool) -> Command:
            if not application.solution:
                return command_start(application, Path.cwd())
            # A launch of its own is what tells this run's verdict from any other.
            own = replace(placement, launch=os.urandom(8).hex()).environment() | {"COMPOSER_FRESH": str(int(fresh))}
            return Command([sys.executable, "-m", "broker_runtime.engine.connector"], os.environ | own)

        printer = Printer(name, json_logs=placement.log_format == "json")
        state = Path(placement.state) if application.solution else None
        attempt = Attempt(self._programme, application, start, self._clock, printer, state, revives=bool(state))
        return Keeper(application, attempt, self._ledger, self._clock, printer.say, placement.launch, placement.fresh)
