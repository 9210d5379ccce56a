from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from composer.workflows.inspect import Inspection

LONGEST_LINE = 400


@click.command("inspect")
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("component")
@click.option("--rows", type=click.IntRange(0), default=5, show_default=True, help="How many rows to show.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(file: Path, component: str, rows: int, as_json: bool) -> None:
    """Show a broker's source table, target table, mapping and first rows."""
    import json

    from composer.errors import ComposerError, InvalidSolution
    from composer.workflows.inspect import inspect, report_of

    found = inspect(file, component, rows)
    report = report_of(found)
    click.echo(json.dumps(report, indent=2) if as_json else _text(report, found))
    if found.mistakes:
        raise InvalidSolution(found.mistakes)
    if failure := found.preview.failure or "\n".join(found.match.problems):
        raise ComposerError(failure)


def _text(report: dict[str, Any], found: Inspection) -> str:
    import json

    from broker_runtime.data.schema.fit import describe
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
