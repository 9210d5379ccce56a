"""What `compose validate` says of a text, with each mistake pinned to its node, key or connection."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from broker_runtime.api.types import Type
from broker_runtime.data.schema.fit import describe
from broker_runtime.data.times import LATE_PORT
from composer.check.books import check_book
from composer.check.draft import Draft
from composer.check.planning import examine
from composer.errors import InvalidSolution, Mistake, UsageError
from composer.spec.books import book_file
from composer.spec.books.reading import read_book
from composer.spec.document import SUFFIXES
from composer.spec.frontends import load
from composer.spec.model import Solution
from composer.studio.confinement import confine
from composer.studio.project import Project
from composer.workflows.inspect import rows_of

_LATER = "It is checked when the solution is run."


@dataclass
class Checked:
    mistakes: list[dict[str, Any]]
    notices: list[str] = field(default_factory=list)
    facts: dict[str, dict[str, Any]] = field(default_factory=dict)  # by component


def model_of(file: Path, text: str) -> Solution:
    return load(file, text if file.suffix.lower() in SUFFIXES else None)


def check(project: Project, file: Path, text: str) -> Checked:
    try:
        return _check_book(project, file) if book_file(file) else _check_solution(project, model_of(file, text))
    except InvalidSolution as error:
        return Checked(_pinned(error.mistakes))


def _check_solution(project: Project, solution: Solution) -> Checked:
    unread = [f"{name}: {reason} {_LATER}" for name, reason in confine(solution, project).items()]
    drafts, _, report = examine(solution)
    facts = {name: _facts(draft) for name, draft in drafts.items()}
    return Checked(_pinned(InvalidSolution(report.mistakes).mistakes), [*unread, *report.notices], facts)


def _check_book(project: Project, file: Path) -> Checked:
    book = read_book(file)
    for application in (it for it in book.applications if it.solution):
        solution, leads_out = book.root / application.solution, True
        if project.holds(solution):
            leads_out = False
            with suppress(UsageError):  # the book's own check tells of it
                leads_out = bool(confine(load(solution), project))
        if leads_out:
            notice = f"{application.name} reads outside the project folder, where the studio does not. {_LATER}"
            return Checked(_pinned(book.report.mistakes), [notice])
    return Checked([], check_book(file).report.notices)


def _pinned(mistakes: Iterable[Mistake]) -> list[dict[str, Any]]:
    return [
        {
            "where": f"{Path(it.file).name}:{it.line}",
            "line": it.line,
            "place": it.place,
            "component": it.component,
            "message": it.message,
        }
        for it in mistakes
    ]


def _facts(draft: Draft) -> dict[str, Any]:
    options, required = (draft.findings.options, draft.findings.required) if draft.findings else ([], [])
    if not (draft.inputs or draft.outputs) and options[:1] == required[:1]:
        options = options[1:]  # most likely its packet, once it is connected
    return {
        "takes": _packet(draft.node.takes),
        "gives": _packet(draft.node.gives),
        "ports": sorted({*draft.node.ports, *(draft.used_ports or ()), *[LATE_PORT] * bool(draft.node.event_time)}),
        "options": options,
        "required": required,
    }


def _packet(type_: Type) -> dict[str, Any] | None:
    return None if type_.kind == "any" else {"name": describe(type_), "fields": rows_of(type_)}
