"""Makes one process the home of a group's members."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from broker_runtime.engine.member.group import Group
from broker_runtime.engine.member.role import Assignment
from broker_runtime.engine.step.loading import CONTENTS, MEMBERS, Entry
from broker_runtime.system import debugging
from broker_runtime.system.own_modules import keep_apart
from broker_runtime.system.owners import follow_owners, label_output

Load = Callable[[Entry, Path], Any]


def members_in(folder: Path, lead: Assignment, load: Load) -> list[tuple[Assignment, Entry | None]]:
    """The lead comes first."""
    found = []
    for node in lead.blueprint.group(lead.node.name, lead.placement.replica):
        own = folder / MEMBERS / node.name
        entry, descriptors = msgspec.msgpack.decode((own / CONTENTS).read_bytes(), type=tuple[Entry | None, bytes])
        load_brick = partial(load, entry, own / "app") if entry else None
        found.append((replace(lead, node=node, app=own / "app", load_brick=load_brick, descriptors=descriptors), entry))
    return found


def house(members: list[tuple[Assignment, Entry | None]]) -> list[Assignment]:
    """The first of them is to have the main thread. Call this before any thread is started, or any brick imported."""
    bricks = [(each, entry) for each, entry in members if entry]
    folders = {each.member: [(each.app / it).resolve() for it in entry.search] for each, entry in bricks}
    packages = {each.member: _package_of(entry, folders[each.member]) for each, entry in bricks}
    is_debugged = debugging.SWITCH in os.environ
    follow_owners()
    printers = [each.member for each, _ in members if (each.node.kind, each.node.uses) == ("sink", "stdout")]
    label_output(printers, stdout_too=not is_debugged)
    if is_debugged:
        debugging.debug(Path(members[0][0].placement.root), [each.app.resolve() for each, _ in bricks])
    keep_apart(folders, packages)
    group = Group(len(members))
    return sorted((replace(each, group=group) for each, _ in members), key=_need_of_main_thread, reverse=True)


def _package_of(entry: Entry, folders: list[Path]) -> str:
    """The installed one that holds the brick. A ready-made brick keeps nothing in its modules."""
    top = entry.module.partition(".")[0]
    is_staged = any((folder / top).is_dir() or (folder / f"{top}.py").is_file() for folder in folders)
    return "" if is_staged or top == "broker_runtime" else top


def _need_of_main_thread(assignment: Assignment) -> tuple[bool, bool, bool]:
    """Only there can a signal end a wait: for a timeout, or for a stop."""
    node, is_source = assignment.node, not assignment.blueprint.inputs(assignment.node.name)
    return bool(node.timeout) and node.in_flight == 1, node.kind == "brick" and is_source, node.kind == "brick"
