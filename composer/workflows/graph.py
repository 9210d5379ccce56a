"""Draws a solution or a book. No other file is opened, so this works before its bricks, data or solutions exist."""

from pathlib import Path

from broker_runtime.books.programme import Application
from broker_runtime.data.blueprint import Blueprint, Connection, Node
from composer.check.draft import draft_of
from composer.check.wiring import check_names, wire
from composer.errors import InvalidSolution
from composer.spec.books import book_file
from composer.spec.books.reading import read_book
from composer.spec.frontends import load
from composer.spec.model import Solution
from composer.spec.report import Report
from composer.workflows.pictures.svg import svg
from composer.workflows.pictures.text import dot, mermaid

FORMATS = {"dot": dot, "mermaid": mermaid, "svg": svg}


def graph(path: Path, form: str = "dot") -> str:
    book = book_file(path)
    return FORMATS[form](_book_outline(book) if book else outline(load(path)))


def outline(solution: Solution) -> Blueprint:
    report = Report(list(solution.mistakes))
    drafts = {name: draft_of(component, solution.defaults) for name, component in solution.components.items()}
    check_names(solution, report)
    links = wire(solution, drafts, report)
    if report.mistakes:
        raise InvalidSolution(report.mistakes)
    nodes = [draft.node for draft in drafts.values()]
    return Blueprint(name=solution.name, nodes=nodes, connections=[link.connection for link in links])


def _book_outline(file: Path) -> Blueprint:
    book = read_book(file)
    if mistakes := [mistake for mistake in book.report.mistakes if mistake.place not in book.foreign]:
        raise InvalidSolution(mistakes)
    nodes = [Node(container_name=it.name, kind="brick", uses=_caption(it)) for it in book.applications]
    steps = [Connection(source=earlier, target=it.name) for it in book.applications for earlier in it.after]
    return Blueprint(name=book.name, nodes=nodes, connections=steps)


def _caption(application: Application) -> str:
    runs = application.solution or "".join(application.command[:1]) or "only in Punch"
    return f"{runs} at {application.timetable.expression}" if application.timetable else runs
