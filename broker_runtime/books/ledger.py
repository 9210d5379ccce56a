"""Each application's state. Whoever keeps the application writes it; gates, members and `status` read it."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from broker_runtime.books.footprints import Tracker
from broker_runtime.books.programme import Programme
from broker_runtime.engine.connector.store import Store
from broker_runtime.errors import RunError
from broker_runtime.system.wording import aligned

State = Literal["waiting", "running", "restarting", "scheduled", "succeeded", "failed", "skipped", "stopped"]
ENDS = ("succeeded", "failed", "skipped", "stopped")
_LOCK = ".lock"


class Record(Struct, frozen=True):
    state: State = "waiting"
    detail: str = ""
    runs: int = 0
    failures: int = 0
    started: float | None = None  # the latest run
    ended: float | None = None
    due: float | None = None  # the next run
    fingerprint: str = ""
    launch: str = ""  # the `compose run` or `compose up` that last ran it


class ApplicationLedger:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, name: str) -> Record:
        return Store(self.folder / name).load(Record) if (self.folder / name).is_dir() else Record()

    def write(self, name: str, record: Record) -> None:
        Store(self.folder / name).save(record)

    @contextmanager
    def held(self) -> Iterator[None]:
        """By every keeper, for as long as it lives."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / _LOCK).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            yield

    def is_held(self) -> bool:
        return is_locked(self.folder / _LOCK)

    def open(self, programme: Programme, resume: bool, root: Path | None = None) -> None:
        """Forget the last start, so that no verdict of it counts in this one. `resume` keeps successes that hold."""
        kept = self._unchanged_successes(programme) if resume else {}
        if programme.kind == "book":
            kept = {name: kept[name] for name in Tracker(programme, self.folder, root).reopen(set(kept))}
        for name in programme.applications:
            if name in kept:
                self.write(name, replace(kept[name], detail="kept from an earlier start"))
            elif (self.folder / name).is_dir():
                self.write(name, Record())

    def records(self, programme: Programme, known: dict[str, Record] | None = None) -> dict[str, Record]:
        """As stored unless `known`, but what waits for a failure counts as skipped."""
        found: dict[str, Record] = {}
        for name, application in programme.applications.items():
            found[name] = known[name] if known and name in known else self.read(name)
            lost = [it for it in application.after if found[it].state in ("failed", "skipped")]
            if lost and found[name].state == "waiting":
                found[name] = Record("skipped", f"{lost[0]} did not succeed")
        return found

    def _unchanged_successes(self, programme: Programme) -> dict[str, Record]:
        kept: dict[str, Record] = {}
        for name, application in programme.applications.items():
            with suppress(RunError):
                record = self.read(name)
                unchanged = record.fingerprint == application.fingerprint and kept.keys() >= {*application.after}
                if record.state == "succeeded" and unchanged:
                    kept[name] = record
        return kept


def is_locked(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def table(records: dict[str, Record]) -> str:
    rows = [("application", "state", "runs", "seconds", "")]
    rows += [(name, it.state, str(it.runs), _seconds(it), _note(it)) for name, it in records.items()]
    return "\n".join(aligned(rows, numbers=(2, 3)))


def _seconds(record: Record) -> str:
    end = time.time() if record.state == "running" else record.ended
    return f"{end - record.started:.1f}" if end and record.started else ""


def _note(record: Record) -> str:
    due = f"next in {max(0, record.due - time.time()):,.0f} s" if record.due else ""
    first, *traceback = record.detail.strip().split("\n")
    return "; ".join(filter(None, (due, " ".join([first, *traceback[-1:]]))))
