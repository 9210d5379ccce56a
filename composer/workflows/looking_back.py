"""`compose logs`, `compose history` and `compose letters`, on any target."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path

import msgspec

from broker_runtime.engine.connector.history import Entry, History
from broker_runtime.system.owners import unlabelled
from broker_runtime.system.wording import aligned
from composer.errors import UsageError
from composer.spec.books import book_file
from composer.workflows.report import status_at
from composer.workflows.sites import Where, decoded, site_of
from composer.workflows.status import state_of


def logs(file: Path, where: Where, chosen: Sequence[str], follow: bool, tail: int | None) -> Iterator[str]:
    """`chosen` are components, members, or a book's applications."""
    width, others = 0, dict[str, None]()
    for process, said in site_of(file, where).logs(follow, tail):
        author, line = unlabelled(said)
        member = "".join(process.rpartition("/")[:2]) + author if author else process
        if chosen and {member, member.partition(".")[0], member.partition("/")[0]}.isdisjoint(chosen):
            others[member] = None
            continue
        width = max(width, len(member))
        yield f"{member.ljust(width)} | {line.decode(errors='replace')}"
    if others and not width:
        raise UsageError(f"The log has nothing of {', '.join(chosen)}. It has lines of {', '.join(others)}.")


def letters(file: Path, where: Where, components: Sequence[str]) -> bytes:
    _refuse_book(file, "dead letters")
    return site_of(file, where).ask("letters", *components)


def past_runs(file: Path, where: Where) -> list[Entry]:
    _refuse_book(file, "history")
    entries = decoded(site_of(file, where).ask("history"), History).entries
    for entry in (it for it in entries if not it.outcome):
        status = status_at(file, where) if entry is entries[-1] else None
        if status and status.launch == entry.launch and state_of(status) in ("starting", "running"):
            entry.outcome, entry.components = "running", status.totals
        else:
            entry.outcome = "interrupted"
    return entries


def history(file: Path, where: Where, as_json: bool) -> str:
    entries = past_runs(file, where)
    if as_json:
        return msgspec.json.format(msgspec.json.encode(entries)).decode()
    if not entries:
        return f"{file} has not run yet."
    rows = [["started", "took", "run", "outcome", "read", "set aside", "restarts", ""], *map(row_of, entries)]
    return "\n".join(aligned(rows, numbers=(1, 4, 5, 6)))


def row_of(entry: Entry) -> list[str]:
    totals = entry.components.values()
    read, aside = sum(it["sent"] for it in totals if not it["received"]), sum(it["set_aside"] for it in totals)
    return [
        f"{datetime.fromtimestamp(entry.started):%F %T}",
        str(timedelta(seconds=round(max(0, entry.ended - entry.started)))) if entry.ended else "",
        "replay" if entry.replay else entry.run_id[:8],
        entry.outcome,
        *(f"{count:,}" if entry.outcome != "interrupted" else "" for count in (read, aside, entry.restarts)),
        entry.message.partition("\n")[0],
    ]


def _refuse_book(file: Path, what: str) -> None:
    if book_file(file):
        raise UsageError(f"Each solution of {file} has its own {what}. Name that solution's file.")
