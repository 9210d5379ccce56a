"""What is settled before anything starts, on any target."""

import hashlib
import os

import msgspec

from broker_runtime.books import topics
from broker_runtime.books.ledger import Record
from broker_runtime.books.programme import Application, Topic
from broker_runtime.variables import references
from composer.books.model import Book
from composer.errors import UsageError
from composer.workflows.variables import names_in, require_variables, take_from_env_file


def variables_of(*owners: Application | Topic) -> dict[str, bool]:
    """By name, whether it must be set."""
    found = list(references(msgspec.to_builtins(list(owners))))
    return {name: (name, None) in found for name in sorted({name for name, _ in found})}


def notices(book: Book, single_machine: bool = True) -> list[str]:
    found = list(dict.fromkeys(book.report.notices))
    fillable = [it for it in book.programme.topics if not any(variables_of(it).values())]
    if notice := topics.notice(fillable):
        found.append(notice)
    if single_machine and any(it.cluster or it.tags for it in book.applications):
        found.append('On a single machine, "cluster" and "shiva_runner_tags" place nothing.')
    return found


def refuse_to_start(book: Book) -> None:
    """Now, and not hours later when a late application's turn comes."""
    if book.ledger.is_held() and book.programme.kind == "book":
        raise UsageError("This book is already running. Wait for it, or end it with `compose stop`.")
    owners: list[Application | Topic] = [*book.applications, *book.programme.topics]
    take_from_env_file(book.root, set(variables_of(*owners)))
    unset = [
        f"{book.file.name}: {owner.name} uses ${{{name}}}, which is not set. Set it, or write ${{{name}:-default}}."
        for owner in owners
        for name, required in variables_of(owner).items()
        if required and name not in os.environ
    ]
    if unset:
        raise UsageError("\n".join(unset))
    for plan in book.plans.values():
        take_from_env_file(book.root, names_in(plan.blueprint.nodes))
        require_variables(plan)


def open_ledger(book: Book, resume: bool) -> None:
    """A success counts only for the values that its variables had, which no keeper in a container is told."""
    file = book.home / "variables"
    before = set(file.read_text().splitlines()) if file.exists() else set()
    stamps = {application.name: _stamp(book, application) for application in book.applications}
    for name, stamp in stamps.items():
        if resume and before and stamp not in before:
            book.ledger.write(name, Record())
    book.ledger.open(book.programme, resume)
    file.touch(0o600)
    file.write_text("\n".join(stamps.values()))


def _stamp(book: Book, application: Application) -> str:
    plan = book.plans.get(application.name)
    names = variables_of(application).keys() | names_in(plan.blueprint.nodes if plan else ())
    values = {name: os.environ.get(name) for name in sorted(names)}
    return hashlib.sha256(repr((application.name, values)).encode()).hexdigest()


def make_folders(book: Book) -> None:
    from composer.generated import write_if_changed

    write_if_changed(book.home.parent / ".gitignore", b"*\n")
    for folder in (book.ledger.folder, *(book.root / name for name in book.programme.folders)):
        folder.mkdir(parents=True, exist_ok=True)
