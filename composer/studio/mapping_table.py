"""A broker's source and target tables for a text that may not be saved yet."""

from pathlib import Path
from typing import Any

from broker_runtime.builtin.preview import Preview
from broker_runtime.errors import RunError
from broker_runtime.mapping import Match, match
from composer.check.planning import examine
from composer.check.plugins import source_table
from composer.errors import InvalidSolution, UsageError
from composer.spec.model import Solution
from composer.studio.confinement import confine
from composer.studio.project import Project
from composer.workflows.inspect import Inspection, inspection_of, report_of

PREVIEW_ROWS = 8


def tables(project: Project, solution: Solution, broker: str) -> dict[str, Any]:
    """All that can be known without opening a connection."""
    _refuse_unread(project, solution, broker)
    drafts, _, report = examine(solution)
    if broker not in drafts or not drafts[broker].plugin:
        raise InvalidSolution(it for it in report.mistakes if it.component == broker)
    node, found = drafts[broker].node, Preview()
    try:
        found.source = source_table(drafts[broker], solution.root)
    except (RunError, OSError) as error:
        found.failure = str(error)
    matched = match(found.source, node.gives, node.mapping) if found.source else Match()
    return _shown(Inspection(node.gives, found, matched, []), solution.root)


def preview(project: Project, solution: Solution, broker: str) -> dict[str, Any]:
    """The same, and the first rows, from the source itself."""
    _refuse_unread(project, solution, broker)
    return _shown(inspection_of(solution, broker, PREVIEW_ROWS), solution.root)


def _refuse_unread(project: Project, solution: Solution, broker: str) -> None:
    if reason := confine(solution, project).get(broker):
        raise UsageError(f"{reason} `compose inspect` shows its tables.")


def _shown(found: Inspection, root: Path) -> dict[str, Any]:
    return report_of(found) | {
        "source_name": (found.preview.source.name if found.preview.source else "").removeprefix(f"{root}/"),
        "target_name": found.target.name,
        "problems": [problem.replace(f"{root}/", "") for problem in found.match.problems],
        "failure": found.preview.failure.replace(f"{root}/", ""),
    }
