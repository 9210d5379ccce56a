"""A solution's `state`: where what outlasts a run is kept."""

import re
from collections.abc import Mapping
from pathlib import Path

from composer.check.draft import Draft
from composer.check.mounts import has_variable, on_host
from composer.spec.model import Solution
from composer.spec.report import Report
from composer.spec.values import check_values


def check_state(solution: Solution, drafts: Mapping[str, Draft], report: Report) -> None:
    state, at = solution.state, solution.at / "state"
    check_values({"state": state, "storage": solution.storage}, solution.at, report)
    if state.startswith("s3://"):
        return _check_remote(solution, drafts, report)
    if solution.storage:
        mend = 'Give "state" an s3:// URL; a broker or a sink has a "storage" of its own.'
        report.refuse(solution.at / "storage", f"This says how to reach the state's object store. {mend}")
    if "://" in state or has_variable(state):
        report.refuse(at, 'This is a folder, with no variable; or it starts with s3://, as in "s3://${BUCKET}/state".')
    elif state and solution.root.is_relative_to(on_host(solution.root, state)):
        report.refuse(at, 'This folder holds the solution itself. Name another, such as "state".')
    elif state and (folder := on_host(solution.root, state)).exists() and not folder.is_dir():
        report.refuse(at, f"{state} is a file. Name a folder.")
    elif state:
        _check_apart(solution, on_host(solution.root, state), drafts, report)


def _check_remote(solution: Solution, drafts: Mapping[str, Draft], report: Report) -> None:
    state = solution.state
    if not re.fullmatch(r"s3://[^/]+/[^/].*", state):
        report.refuse(solution.at / "state", 'Name a bucket and a prefix of its own, such as "s3://bucket/orders".')
    for draft in drafts.values():
        if draft.node.cache:
            report.refuse(
                draft.at / "cache",
                'A cache is a file that its replicas open, so it cannot lie in an object store. Remove "cache", '
                'or keep "state" in a folder.',
            )
        path = str(draft.node.settings.get("path", "")) if draft.plugin else ""
        if path.startswith("s3://") and (Path(path).is_relative_to(state) or Path(state).is_relative_to(path)):
            report.refuse(solution.at / "state", _overlap(draft))


def _check_apart(solution: Solution, folder: Path, drafts: Mapping[str, Draft], report: Report) -> None:
    for draft in drafts.values():
        paths = (f"{mount.source}/{mount.rest}" for mount in draft.node.mounts)
        used = [on_host(solution.root, path) for path in paths if not has_variable(path)]
        if any(it.is_relative_to(folder) or (folder.is_relative_to(it) and it != solution.root) for it in used):
            report.refuse(solution.at / "state", _overlap(draft))


def _overlap(draft: Draft) -> str:
    return f"This overlaps a path of {draft.name}. Give the state a place of its own."
