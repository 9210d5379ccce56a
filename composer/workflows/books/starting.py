"""What is settled before anything starts, on any target."""

import msgspec

from broker_runtime.books import topics
from broker_runtime.books.footprints import Tracker
from broker_runtime.books.programme import Application, Topic
from broker_runtime.engine.connector.store import Store
from composer.check.book_plan import BookPlan
from composer.deploy.variables import variables_in
from composer.errors import UsageError
from composer.generated import write_if_changed
from composer.workflows.variables import names_in, refuse_unset, require_variables, take_from_env_file


class Variables(msgspec.Struct):
    """Format 1 of what the footprints hold."""

    stamps: dict[str, str] = {}  # by application, a digest of the values that it was last started with


def notices(book: BookPlan, single_machine: bool = True) -> list[str]:
    found = list(dict.fromkeys(book.report.notices))
    fillable = [it for it in book.programme.topics if not any(variables_in(it).values())]
    if notice := topics.notice(fillable):
        found.append(notice)
    if single_machine and any(it.cluster or it.tags for it in book.applications):
        found.append('On a single machine, "cluster" and "shiva_runner_tags" place nothing.')
    return found


def refuse_to_start(book: BookPlan) -> None:
    """Now, and not hours later when a late application's turn comes."""
    if book.ledger.is_held() and book.programme.kind == "book":
        raise UsageError("This book is already running. Wait for it, or end it with `compose stop`.")
    owners: list[Application | Topic] = [*book.applications, *book.programme.topics]
    take_from_env_file(book.root, set(variables_in(owners)))
    required = [(owner.name, name) for owner in owners for name, needed in variables_in(owner).items() if needed]
    refuse_unset(book.file, required)
    for plan in book.plans.values():
        take_from_env_file(book.root, names_in(plan.blueprint))
        require_variables(plan)


def open_ledger(book: BookPlan, resume: bool) -> None:
    if (former := book.home / "variables").exists():
        stamps = Store(book.home).load(Variables).stamps
        known = {it.name: stamps[it.name] for it in book.applications if it.variables and it.name in stamps}
        Tracker(book.programme, book.ledger.folder, book.root).note_values(known)
        former.unlink()
    book.ledger.open(book.programme, resume, book.root)


def make_folders(book: BookPlan) -> None:
    write_if_changed(book.home.parent / ".gitignore", b"*\n")
    for folder in (book.ledger.folder, *(book.root / name for name in book.programme.folders)):
        folder.mkdir(parents=True, exist_ok=True)
