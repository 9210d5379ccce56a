"""What each application is doing, or how it ended."""

import sys
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from broker_runtime.books.ledger import ENDS, Record, is_locked, table
from broker_runtime.engine.connector.records import STOPPED_UNFINISHED
from broker_runtime.system.logs import json_line
from composer.deploy.docker.containers import may_exist
from composer.deploy.local.lock import LOCK
from composer.spec.books.model import Book
from composer.spec.books.reading import read_book


@dataclass(frozen=True)
class BookStatus:
    name: str
    kind: str
    state: str  # "not started", "running", "succeeded", "failed" or "stopped"
    applications: dict[str, Record]
    format_version: int = 1

    def as_table(self) -> str:
        return f"{self.name}: {self.state} ({self.kind})\n{table(self.applications)}"

    def as_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode()


def book_status(file: Path) -> BookStatus:
    """The state of a book or channel and of each application, be it run locally or by Compose on this machine."""
    book = read_book(file)
    running, known = look_at_containers(book)
    # Between two applications no container runs, but `compose up` does.
    return summarised(book, running or is_locked(book.home / LOCK), known)


def look_at_containers(book: Book) -> tuple[bool, dict[str, Record]]:
    """Whether any is running, and the records of the applications that have no keeper in theirs."""
    if not may_exist(book.file):
        return False, {}
    from composer.deploy.docker.book_records import look

    return look(book)


def summarised(book: Book, running: bool, known: dict[str, Record] | None = None) -> BookStatus:
    records = book.ledger.records(book.programme, known)
    if not running:
        cut_short = {name: it for name, it in records.items() if it.state not in (*ENDS, "waiting")}
        records |= {
            name: replace(it, state="stopped", detail="interrupted", due=None) for name, it in cut_short.items()
        }
    states = {record.state for record in records.values()}
    if running and not (book.programme.kind == "book" and states <= {*ENDS}):
        state = "running"
    elif states in ({"waiting"}, {"succeeded"}):
        state = "succeeded" if "succeeded" in states else "not started"
    else:
        state = "failed" if "failed" in states else "stopped"
    return BookStatus(book.name, book.programme.kind, state, records)


def conclude(status: BookStatus, stopped: bool, json_logs: bool) -> int:
    """Say how it ended, and return the exit status."""
    if status.kind == "channel":
        ending, exit_status = "is stopped.", 0
    elif status.state == "succeeded":
        ending, exit_status = "succeeded.", 0
    else:
        ending = "is stopped." if stopped and status.state != "failed" else "failed."
        exit_status = 1 if ending == "failed." else STOPPED_UNFINISHED
        ending += " With --resume, the next start leaves out what has succeeded."
    text = f"{table(status.applications)}\n{status.name} {ending}"
    print(json_line(status.name, "error" if exit_status == 1 else "info", text) if json_logs else text, file=sys.stderr)
    return exit_status
