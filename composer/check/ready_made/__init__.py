"""Ready-made bricks on their way into the plan. A solution that has none loads no more than this file."""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.data.blueprint import Connection
from broker_runtime.system.wording import closest
from composer.check.draft import Draft
from composer.spec.keys import BrickKeys
from composer.spec.model import Component, Link, Solution
from composer.spec.report import Report

if TYPE_CHECKING:
    from composer.check.ready_made.checks import ReadyDraft


def with_ready_made(solution: Solution) -> Solution:
    """With those bricks marked, and with a mapper in each connection that has a "mapping"."""
    components = {
        name: dataclasses.replace(it, ready_made=it.kind == "brick" and is_ready_made(it.uses, solution.root))
        for name, it in solution.components.items()
    }
    links = [part for link in solution.links for part in _through_mapper(link, components)]
    return dataclasses.replace(solution, components=components, links=links)


def is_ready_made(name: str, root: Path) -> bool:
    """The user's own module of that name comes first."""
    own = (f"{root}/{name}.py", f"{root}/{name}/__init__.py")
    if not name.replace("-", "").isalpha() or any(map(os.path.isfile, own)):
        return False
    from broker_runtime.builtin.bricks.catalogue import READY_MADE

    return name in READY_MADE


def meant_ready_made(name: str) -> str:
    """A line to add where a brick was not found."""
    from broker_runtime.builtin.bricks.catalogue import READY_MADE

    meant = closest(name, READY_MADE) if "." not in name and "/" not in name else None
    return f'\nDid you mean "{meant}"? That brick is ready-made.' if meant else ""


def check_ready_made(drafts: Mapping[str, Draft], report: Report) -> list[ReadyDraft]:
    if not (chosen := [draft for draft in drafts.values() if draft.component.ready_made]):
        return []
    from composer.check.ready_made.checks import ReadyDraft

    bricks = [ReadyDraft(draft, drafts, report) for draft in chosen]
    for brick in bricks:
        brick.check()
    for brick in bricks:
        brick.find_time()
    return bricks


def _through_mapper(link: Link, components: dict[str, Component]) -> list[Link]:
    connection = link.connection
    if not (link.mapping and {connection.source, connection.target} <= components.keys()):
        return [link]
    stem = f"{connection.source[:28]}-to-{connection.target[:28]}"
    choices = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
    name = next(name for name in choices if name not in components)
    # One replica keeps the order of the connection's packets.
    keys = BrickKeys(brick="mapper", options={"mapping": link.mapping}, replicas=1)
    components[name] = Component(name, "brick", "mapper", keys, link.at, ready_made=True)
    inward = Connection(source=connection.source, source_port=connection.source_port, target=name)
    outward = replace(connection, source=name, source_port=DEFAULT_PORT)
    return [Link(inward, link.at), Link(outward, link.at, sender=connection.source)]
