"""Draws a solution. No brick is imported and no data is read, so this works before either exists."""

from pathlib import Path

from broker_runtime.data.blueprint import Blueprint
from composer.check.draft import Report, draft_of
from composer.check.wiring import check_names, wire
from composer.errors import InvalidSolution
from composer.spec.frontends import load
from composer.spec.model import Solution
from composer.workflows.pictures.svg import svg
from composer.workflows.pictures.text import dot, mermaid

FORMATS = {"dot": dot, "mermaid": mermaid, "svg": svg}


def graph(path: Path, form: str = "dot") -> str:
    return FORMATS[form](outline(load(path)))


def outline(solution: Solution) -> Blueprint:
    report = Report(list(solution.mistakes))
    drafts = {name: draft_of(component, solution.defaults) for name, component in solution.components.items()}
    check_names(solution, report)
    links = wire(solution, drafts, report)
    if report.mistakes:
        raise InvalidSolution(report.mistakes)
    nodes = [draft.node for draft in drafts.values()]
    return Blueprint(name=solution.name, nodes=nodes, connections=[link.connection for link in links])
