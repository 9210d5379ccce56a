"""A broker's source table, its target table, the mapping between them, and its first rows."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from broker_runtime.api.types import Type
from broker_runtime.builtin.preview import Preview, PreviewRequest
from broker_runtime.data.schema.fit import describe
from broker_runtime.mapping import REST, Match, match, table_rows
from broker_runtime.system.variables import fill
from broker_runtime.system.wording import quoted, suggestion
from composer.check.draft import Draft
from composer.check.environments import interpreter_for
from composer.check.planning import examine, load
from composer.errors import ComposerError, InvalidSolution, Mistake, UsageError
from composer.spec.document import shown
from composer.spec.model import Solution
from composer.workflows.variables import environment_for

LONGEST_LINE = 400


@dataclass(frozen=True)
class Inspection:
    target: Type
    preview: Preview
    match: Match  # empty where the source shows no table
    mistakes: list[Mistake]  # anywhere in the solution


def inspect(path: Path, component: str, rows: int = 5) -> Inspection:
    return inspection_of(load(path), component, rows)


def inspection_of(solution: Solution, component: str, rows: int) -> Inspection:
    """Works in spite of mistakes, as a wrong mapping is the usual reason to look."""
    drafts, _, report = examine(solution)
    brokers = [name for name, draft in drafts.items() if draft.node.kind == "broker"]
    if component not in brokers:
        mend = suggestion(component, brokers, "Its brokers are")
        raise UsageError(f"{shown(solution.file)} has no broker {quoted(component)}.{mend}")
    node = drafts[component].node
    if drafts[component].plugin is None:
        raise InvalidSolution(report.mistakes)
    preview = _preview(drafts[component], solution.root, rows)
    matched = match(preview.source, node.gives, node.mapping) if preview.source else Match()
    return Inspection(node.gives, preview, matched, report.mistakes)


def report_of(found: Inspection) -> dict[str, Any]:
    source = found.preview.source
    return {
        "source": rows_of(source) if source else [],
        "target": rows_of(found.target),
        "mapping": [
            {"field": ".".join(pair.target), "column": ".".join(pair.source), "by": pair.by}
            for pair in found.match.pairs
        ],
        "rows": found.preview.rows,
        "set_aside": [{"where": each.where, "cause": each.cause} for each in found.preview.rejected],
    }


def rows_of(table: Type) -> list[dict[str, str]]:
    return [
        {"tag": row.tag, "name": row.name, "type": "repeated " * row.repeated + describe(row.type)}
        for row in table_rows(table)
        if row.name != REST
    ]


def text_of(report: dict[str, Any], found: Inspection) -> str:

    from broker_runtime.system.wording import aligned

    source, target = found.preview.source, found.target
    untyped = "untyped: it gets every column" if target.kind == "any" else f"one {describe(target)}"
    pairs = [[pair["field"] or "(the packet)", "<-", pair["column"], f"by {pair['by']}"] for pair in report["mapping"]]
    rows = [json.dumps(row, ensure_ascii=False) for row in report["rows"]]
    columns, fields = (aligned([list(row.values()) for row in report[side]]) for side in ("source", "target"))
    sections = {
        f"Source table of {source.name}" if source and source.name else "Source table": columns or ["(not known)"],
        f"Target table of {target.name}" if target.name else "Target table": fields or [f"({untyped})"],
        "Mapping": aligned(pairs),
        "First rows": rows or ["(none)"],
        "Set aside": [f"{each['where']}: {each['cause']}" for each in report["set_aside"]],
    }
    return "\n\n".join("\n  ".join(map(_printable, (title, *lines))) for title, lines in sections.items() if lines)


def _printable(line: str) -> str:
    """Names and values come from the data, and must not steer the terminal."""
    line = line if len(line) <= LONGEST_LINE else line[:LONGEST_LINE] + "..."
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)


def _preview(broker: Draft, root: Path, rows: int) -> Preview:
    variables = environment_for(root, {name for name, _ in broker.node.variables})
    answer = subprocess.run(
        [interpreter_for(broker.part), "-P", "-m", Preview.__module__],
        input=msgspec.json.encode(PreviewRequest(broker.node, str(root), rows)),
        stdout=subprocess.PIPE,
        env=variables | fill(broker.node.env, variables),
    )
    if answer.returncode:
        raise ComposerError(f"The broker {broker.name} failed while it was read; see above.")
    return msgspec.json.decode(answer.stdout, type=Preview)
