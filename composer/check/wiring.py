"""Checks the names and the connections, and finds the loops."""

import re
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from broker_runtime.data.blueprint import CONNECTOR
from broker_runtime.system.wording import closest, quoted, suggestion
from composer.check.draft import Draft
from composer.spec.model import Link, Solution
from composer.spec.report import Report

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")
_SOLUTION_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_. -]{0,62}")


def check_names(solution: Solution, report: Report) -> None:
    rule = "Use up to 63 letters, digits, - and _, starting with a letter or a digit."
    if not _SOLUTION_NAME.fullmatch(solution.name):
        report.refuse(solution.at / "name", f"{quoted(solution.name)} cannot name images and containers. {rule}")
    by_folded: dict[str, str] = {}
    for name, component in solution.components.items():
        if not _NAME.fullmatch(name):
            report.refuse(component.at, f"{quoted(name)} cannot name a component. {rule}")
        elif name.lower() == CONNECTOR:
            report.refuse(component.at, f"{quoted(name)} is the process that coordinates a run. Choose another name.")
        elif (other := by_folded.setdefault(name.lower(), name)) != name:
            report.refuse(component.at, f'"{name}" and "{other}" would share their files and image. Rename one.')


def wire(solution: Solution, drafts: Mapping[str, Draft], report: Report) -> list[Link]:
    """Give each draft its inputs and outputs, and return the links that hold."""
    links: dict[tuple[str, ...], Link] = {}
    for stated in solution.links:
        link = Link(stated.connection, stated.at, sender=stated.sender)
        connection = link.connection
        ends = (connection.source, connection.source_port, connection.target, connection.target_port)
        if ends in links:
            report.refuse(link.at, f"This connection is already made on line {links[ends].at.line}. Remove one.")
        elif _holds(link, solution, drafts, report):
            links[ends] = link
            drafts[connection.source].outputs.append(link)
            drafts[connection.target].inputs.append(link)
    for draft in drafts.values():
        draft.miswired |= solution.lost_links or not _NAME.fullmatch(draft.name)
    _check_connected(drafts, _mark_back_edges(drafts), report)
    return list(links.values())


def _holds(link: Link, solution: Solution, drafts: Mapping[str, Draft], report: Report) -> bool:
    source, target = link.connection.source, link.connection.target
    involved = [source, target]
    for name in (source, target):
        if name not in drafts and name not in solution.unreadable:
            report.refuse(link.at, f"{quoted(name)} is not a component.{suggestion(name, drafts)}")
            involved.append(closest(name, drafts) or name)
    if source in drafts and drafts[source].node.kind == "sink":
        report.refuse(link.at, f"{source} is a sink, and sends nothing. Connect {target} to what feeds {source}.")
    elif target in drafts and drafts[target].node.kind == "broker":
        report.refuse(link.at, f"{target} is a broker, and takes nothing. Turn the arrow, or send to a sink.")
    elif source in drafts and target in drafts:
        return True
    for draft in (drafts[name] for name in involved if name in drafts):
        draft.miswired = True
    return False


def _mark_back_edges(drafts: Mapping[str, Draft]) -> set[str]:
    """Walk depth first from the sources, and return all that is reached."""
    reached: set[str] = set()
    starts = [draft for draft in drafts.values() if not draft.inputs]
    for start in starts + [draft for draft in drafts.values() if draft.miswired]:
        trail: dict[str, Iterator[Link]] = {} if start.name in reached else {start.name: iter(start.outputs)}
        reached.add(start.name)
        while trail:
            link = next(trail[next(reversed(trail))], None)
            if link is None:
                trail.popitem()
            elif (target := link.connection.target) in trail:
                link.connection = replace(link.connection, back_edge=True)
            elif target not in reached:
                reached.add(target)
                trail[target] = iter(drafts[target].outputs)
    return reached


def _check_connected(drafts: Mapping[str, Draft], reached: set[str], report: Report) -> None:
    for name, draft in drafts.items():
        if not (draft.inputs or draft.outputs or draft.miswired):
            example = f"SENDER -> {name}" if draft.node.kind == "sink" else f"{name} -> RECEIVER"
            report.refuse(draft.at, f'{name} is not connected. Add "{example}" to "connections", or remove it.')
            draft.miswired = True
        elif name not in reached and draft.outputs:
            report.refuse(draft.at, f"No packet can reach {name}: only a loop feeds it. Connect a source to that loop.")
