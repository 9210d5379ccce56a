"""Draws a book or a channel. Its solutions are not opened, so this works before they exist."""

from pathlib import Path

from broker_runtime.books.programme import Application
from broker_runtime.data.blueprint import Blueprint, Connection, Node
from composer.books.reading import read_book
from composer.errors import InvalidSolution
from composer.workflows.graph import FORMATS


def graph(path: Path, form: str = "dot") -> str:
    book = read_book(path)
    if mistakes := [mistake for mistake in book.report.mistakes if mistake.place not in book.foreign]:
        raise InvalidSolution(mistakes)
    nodes = [Node(container_name=it.name, kind="brick", uses=_caption(it)) for it in book.applications]
    steps = [Connection(source=earlier, target=it.name) for it in book.applications for earlier in it.after]
    return FORMATS[form](Blueprint(name=book.programme.name, nodes=nodes, connections=steps))


def _caption(application: Application) -> str:
    runs = application.solution or "".join(application.command[:1]) or "only in Punch"
    return f"{runs} at {application.timetable.expression}" if application.timetable else runs
