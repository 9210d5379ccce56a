"""Refuses what is well formed, but would hang, double its data or destroy it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.api.plugin import Sink
from broker_runtime.data.blueprint import Mount
from broker_runtime.data.graph import reachable
from broker_runtime.data.times import LATE_PORT
from broker_runtime.errors import RunError
from broker_runtime.system.wording import listed, quoted, suggestion
from composer.check.draft import Draft, give_replicas
from composer.check.mounts import has_variable, is_local, is_pattern, on_host
from composer.spec.keys import ReplicaRange, SourceKeys
from composer.spec.model import Link, Solution
from composer.spec.report import Report

Drafts = Mapping[str, Draft]


def check_runnable(solution: Solution, drafts: Drafts, report: Report) -> None:
    has_time = any(draft.node.event_time for draft in drafts.values())
    for draft in drafts.values():
        _settle_replicas(draft, solution.defaults.replicas, report)
        _check_ports(draft, has_time, report)
        _check_time_keys(draft, report)
    read_first = _check_first_inputs(drafts, report)
    _check_endless(drafts, read_first, report)
    _check_destinations(solution, drafts, report)
    _check_remote_destinations(drafts, report)


def _settle_replicas(draft: Draft, default: int | ReplicaRange | None, report: Report) -> None:
    """The solution's default goes only to what shares its work with no help from its author."""
    node, at = draft.node, draft.at / "replicas"
    if draft.component.keys.replicas is None:
        if can_share_work(draft):
            give_replicas(node, default)
    elif node.replicas == 1:
        return
    elif draft.plugin and not draft.plugin.REPLICABLE:
        report.refuse(at, f'The {node.uses} {node.kind} runs as one process. Move "replicas" to a brick.')
    elif draft.findings and draft.is_source and not (node.live or draft.findings.knows_replica or draft.miswired):
        report.refuse(
            at,
            'Each replica of this inlet would send the same packets. Move "replicas" to the next brick, '
            'or have each pick its share by self.context["replica"] and self.context["replicas"].',
        )


def can_share_work(draft: Draft) -> bool:
    return not draft.is_source and (draft.plugin.REPLICABLE if draft.plugin else not _shares_container(draft))


def _shares_container(draft: Draft) -> bool:
    return draft.node.kind == "service" and "container" in draft.node.settings


def _check_ports(draft: Draft, has_time: bool, report: Report) -> None:
    used = draft.used_ports if draft.node.kind == "brick" else set()
    for link in draft.outputs:
        port = link.connection.source_port
        if used is None or port in {DEFAULT_PORT, *used} or (has_time and port == LATE_PORT):
            continue
        mend = suggestion(port, sorted(used), "It names") or f' Write "{draft.name}" alone for its default port.'
        report.refuse(link.at, f"{draft.name} never sends to a port {quoted(port)}.{mend}")
    for link in draft.inputs:
        if draft.node.kind == "sink" and link.connection.target_port != DEFAULT_PORT:
            report.refuse(link.at, f'A sink has no ports. Write "{draft.name}" alone.')


def _check_time_keys(draft: Draft, report: Report) -> None:
    keys = draft.component.keys
    if not isinstance(keys, SourceKeys):
        return
    if keys.event_time and draft.inputs:
        report.refuse(draft.at / "event_time", "Time is read where packets enter. Move this to a broker or an inlet.")
    for key in ("lateness", "idle_after"):
        if getattr(keys, key) is not None and not keys.event_time:
            report.refuse(draft.at / key, 'This needs "event_time", the field that carries time. Add it.')


def _check_first_inputs(drafts: Drafts, report: Report) -> set[str]:
    """Returns the sources that are read first."""
    firsts: list[tuple[Link, set[str], set[str]]] = []
    waits_for: dict[str, set[str]] = defaultdict(set)
    for draft in drafts.values():
        for link in (link for link in draft.inputs if link.connection.first):
            awaited = _sources_of([link], drafts)
            held = _sources_of([other for other in draft.inputs if not other.connection.first], drafts)
            firsts.append((link, awaited, held))
            for source in held:
                waits_for[source] |= awaited
    for link, awaited, held in firsts:
        at, target = link.at / "first", link.connection.target
        if live := sorted(name for name in awaited if drafts[name].node.live):
            report.refuse(at, f'{live[0]} is live and never ends, so {target} would wait forever. Remove "first".')
        elif target in _upstream([link], drafts):
            report.refuse(at, f'This input is in a loop, and cannot end before {target} does. Remove "first".')
        elif drafts[target].node.replicas > 1 and link.connection.grouping is None:
            report.refuse(at, f'Each replica of {target} would get only a share of this. Add "grouping": "all".')
        elif stuck := sorted(held & {*awaited, *reachable(awaited, lambda name: waits_for.get(name, ()))}):
            report.refuse(
                at,
                f"{target} holds {listed(stuck)} back until this input has ended, which it cannot do while that waits. "
                "Read the reference data with a broker of its own.",
            )
    return {source for _, awaited, _ in firsts for source in awaited}


def _senders(links: Iterable[Link]) -> list[str]:
    return [link.connection.source for link in links]


def _sources_of(links: Iterable[Link], drafts: Drafts) -> set[str]:
    upstream = _upstream(links, drafts)
    return {name for name in upstream if drafts[name].is_source}


def _upstream(links: Iterable[Link], drafts: Drafts) -> set[str]:
    senders = _senders(links)
    return {*senders, *reachable(senders, lambda name: _senders(drafts[name].inputs))}


def _check_endless(drafts: Drafts, read_first: set[str], report: Report) -> None:
    live = next((name for name, draft in drafts.items() if draft.node.live and not draft.miswired), None)
    if live is None:
        return
    for name, draft in drafts.items():
        if draft.plugin and issubclass(draft.plugin, Sink) and not draft.plugin.ADDS:
            report.refuse(
                draft.at / "sink",
                f"The {draft.node.uses} sink writes its output once, at the end, but {live} is live and the run has "
                'no end. Choose a sink that adds as it goes, such as "jsonl".',
            )
        try:
            if draft.plugin and draft.settings and issubclass(draft.plugin, Sink):
                draft.plugin.check_endless(draft.settings)
        except RunError as error:
            report.refuse(draft.at, f"{live} is live, and the run has no end. {error}")
        yields = draft.is_source and draft.findings and draft.findings.yields and not draft.miswired
        if yields and not (draft.node.live or draft.node.checkpoints) and name not in read_first:
            report.refuse(
                draft.at,
                f"Nothing could be published until this inlet has ended, but {live} is live. "
                'Add "live": true here, or "first": true to its connection.',
            )


def _local_paths(drafts: Drafts) -> Iterator[tuple[Draft, Mount, str]]:
    for draft in drafts.values():
        for mount in draft.node.mounts:
            path = draft.node.settings.get(mount.setting)
            # A service's folder is meant to be shared, and a database has many tables and its own locks.
            if draft.node.kind != "service" and not mount.prefix and isinstance(path, str) and is_local(path):
                yield draft, mount, path


def _check_destinations(solution: Solution, drafts: Drafts, report: Report) -> None:
    root, paths = solution.root, list(_local_paths(drafts))
    read = {_identity(root, path): (draft, path) for draft, mount, path in paths if not mount.writable}
    wide = {key: found for key, found in read.items() if is_pattern(root, found[1]) or os.path.isdir(key)}  # noqa: PTH112 (it never raises)
    code = {str(file.resolve()) for draft in drafts.values() for file in (solution.file, *draft.part.sources.values())}
    used = sorted({*code, *(_identity(root, path) for _, _, path in paths)})
    writers: dict[str, str] = {}
    for draft, mount, path in (found for found in paths if found[1].writable):
        at, written = draft.at / mount.setting, _identity(root, path)
        readers = [read[written]] if written in read else []
        readers += [found for key, found in wide.items() if _would_read(key, found[0], written, draft)]
        if (other := writers.setdefault(written.casefold(), draft.name)) != draft.name:
            report.refuse(at, f"{other} writes {path} too. Choose another path, or connect both senders to one sink.")
        elif readers:
            reader, source = readers[0]
            report.refuse(at, f"{reader.name} reads {source}, which this output would change. Write somewhere else.")
        elif written in code:
            report.refuse(at, f"{path} is part of the solution, and would be overwritten. Write somewhere else.")
        elif root.resolve().is_relative_to(written):
            continue  # refused with the sink's settings
        elif _replaces(draft) and (held := [each for each in used if each.startswith(f"{written}/")]):
            inside = os.path.relpath(held[0], root)
            report.refuse(at, f"{path} holds {inside}, which this output would delete. Give it a folder of its own.")


def _replaces(draft: Draft) -> bool:
    plugin, settings = draft.plugin, draft.settings
    return bool(plugin and settings and issubclass(plugin, Sink) and plugin.replaces(settings, endless=False))


def _check_remote_destinations(drafts: Drafts, report: Report) -> None:
    writers: dict[str, str] = {}
    for draft in drafts.values():
        path = draft.node.settings.get("path")
        if draft.node.kind != "sink" or not isinstance(path, str) or is_local(path):
            continue
        if (
            other := writers.setdefault(f"{path.rstrip('/')} {draft.node.settings.get('storage')}", draft.name)
        ) != draft.name:
            mend = "Choose another path, or connect both senders to one sink."
            report.refuse(draft.at / "path", f"{other} writes {path} too. {mend}")


def _identity(root: Path, path: str) -> str:
    return str(root / path if has_variable(path) else on_host(root, path).resolve())


def _would_read(place: str, reader: Draft, written: str, writer: Draft) -> bool:
    """Whether the next run would take this output for input, through a folder or a pattern."""
    if Path(place).is_dir():
        alike = reader.node.uses == writer.node.uses or next(Path(place).glob(f"*{Path(written).suffix}"), None)
        return written.startswith(f"{place}/") and bool(alike)
    if "**" in place:
        return fnmatchcase(written, re.sub(r"\*\*/?", "*", place))
    return Path(written).match(place)
