"""The first step of every command that runs or builds: from its FILE to a checked solution, book or channel."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from composer.check.plan import Plan
from composer.check.planning import plan
from composer.spec.books import book_file

if TYPE_CHECKING:
    from composer.check.book_plan import BookPlan


def checked(path: Path, target: str = "local") -> Plan | BookPlan:
    """For that target. Also tells the user its notices."""
    if not (file := book_file(path)):
        solution = plan(path)
        _tell(solution.notices)
        return solution
    from composer.check.books import check_book
    from composer.deploy.description.book_limits import check_limits
    from composer.workflows.books.starting import notices

    book = check_book(file, for_this_machine=target == "local")
    check_limits(book, target)
    _tell(notices(book, single_machine=target in ("local", "compose")))
    return book


def summary(subject: Plan | BookPlan) -> str:
    if isinstance(subject, Plan):
        run = "an endless" if subject.blueprint.endless else "a finite"
        return f"{run} run of {len(subject.blueprint.nodes)} components"
    count = len(subject.applications)
    return f"a {subject.programme.kind} of {count} application{'s' * (count != 1)}"


def _tell(notices: Iterable[str]) -> None:
    for notice in notices:
        print(notice, file=sys.stderr, flush=True)
