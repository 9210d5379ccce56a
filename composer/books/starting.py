"""What is settled before anything starts, on any target."""

import os

import msgspec

from broker_runtime.books import topics
from broker_runtime.books.programme import Application, Topic
from broker_runtime.variables import references
from composer.books.model import Book
from composer.errors import UsageError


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
    unset = [
        f"{book.file.name}: {owner.name} uses ${{{name}}}, which is not set. Set it, or write ${{{name}:-default}}."
        for owner in owners
        for name, required in variables_of(owner).items()
        if required and name not in os.environ
    ]
    if unset:
        raise UsageError("\n".join(unset))
    for plan in book.plans.values():
        from composer.workflows.run import refuse_unset_variables

        refuse_unset_variables(plan)


def make_folders(book: Book) -> None:
    from composer.generated import write_if_changed

    write_if_changed(book.home.parent / ".gitignore", b"*\n")
    for folder in (book.ledger.folder, *(book.root / name for name in book.programme.folders)):
        folder.mkdir(parents=True, exist_ok=True)
