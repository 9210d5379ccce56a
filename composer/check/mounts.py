"""From a path in a setting to the least that a container must see of the host."""

import glob
import os
import re
from pathlib import Path, PurePosixPath

from broker_runtime.data.blueprint import Mount
from broker_runtime.system.variables import REFERENCE, fill, references
from broker_runtime.system.wording import closest, quoted
from composer.spec.document import Location, shown
from composer.spec.report import Report

_SEGMENT = re.compile(rf"(?:{REFERENCE.pattern}|[^/])+")


def is_local(path: str) -> bool:
    return "://" not in path


def has_variable(value: object) -> bool:
    return any(references(value))


def on_host(root: Path, path: str) -> Path:
    """Of a path without variables."""
    return Path(os.path.normpath(root / os.path.expanduser(fill(path, {}))))  # noqa: PTH111 (it never raises)


def is_pattern(root: Path, path: str) -> bool:
    return _has_wildcard(path) and (has_variable(path) or not os.path.lexists(on_host(root, path)))


def mount_for(root: Path, component: str, setting: str, path: str, writable: bool = False, prefix: str = "") -> Mount:
    target = _target(component, setting)
    segments = [found[0] for found in _SEGMENT.finditer(path)] or ["."]
    if not writable and is_pattern(root, path):
        fixed = next(index for index, segment in enumerate(segments) if _has_wildcard(segment))
    elif writable or prefix or (has_variable(segments[-1]) and len(segments) > 1):
        # A sink stages beside its file, and a database keeps its latest rows in a log beside its own.
        fixed = len(segments) - 1
    else:
        # A reader may go by the suffix, so the file keeps its name.
        name = PurePosixPath(REFERENCE.sub(lambda found: found["default"] or "file", segments[-1])).name
        return Mount(setting, _joined(path, segments), f"{target}/{name}" if name.strip(".~") else target)
    return Mount(setting, _joined(path, segments[:fixed]), target, "/".join(segments[fixed:]), writable, prefix)


def folder_mount(component: str, setting: str, path: str) -> Mount:
    """One that a brick writes into."""
    return Mount(setting, path, _target(component, setting), writable=True)


def is_awaited(root: Path, path: str, awaited: tuple[Path, ...]) -> bool:
    """Whether something else is yet to write it, so that what is there now says nothing."""
    if not awaited or has_variable(path):
        return False
    read = on_host(root, path)
    return any(read.is_relative_to(it) or it.is_relative_to(read) or it.match(str(read)) for it in awaited)


def check_readable(root: Path, path: str, at: Location, report: Report) -> bool:
    """Whether the path is there now. One with a variable is checked at start."""
    if has_variable(path) or is_awaited(root, path, report.awaited):
        return False
    if is_pattern(root, path):
        pattern = os.path.expanduser(fill(path, {}))  # noqa: PTH111
        if next(glob.iglob(pattern, root_dir=root, recursive=True), None):  # noqa: PTH207
            return True
        report.refuse(at, f"No file matches {quoted(path)}. A relative pattern starts at the solution's folder.")
    elif not os.path.exists(on_host(root, path)):  # noqa: PTH110 (it never raises)
        report.refuse(at, no_such_file(root, path))
    else:
        return True
    return False


def check_writable(root: Path, path: str, at: Location, report: Report) -> None:
    if has_variable(path):
        if len(_SEGMENT.findall(path)) == 1 and path.startswith("${"):
            report.notice(at, f"In containers, {path} must be a path within the solution's folder.")
        return
    written = on_host(root, path)
    existing = next((folder for folder in written.parents if os.path.lexists(folder)), root)
    if root.is_relative_to(written):
        report.refuse(at, 'This folder holds the solution itself. Name a file, such as "out/result.csv".')
    elif not existing.is_dir():
        report.refuse(at, f"{shown(existing)} is not a folder, so {path} cannot be written. Choose another path.")


def check_writable_folder(root: Path, path: str, at: Location, report: Report) -> None:
    if has_variable(path):
        return
    if root.is_relative_to(folder := on_host(root, path)):
        report.refuse(at, 'This folder holds the solution itself. Name another, such as "out/thumbnails".')
    elif os.path.lexists(folder) and not folder.is_dir():
        report.refuse(at, f"{path} is a file. Name a folder.")
    else:
        check_writable(root, path, at, report)


def no_such_file(root: Path, path: str) -> str:
    if "\\" in path:
        return f"There is no {path}. Write paths with /."
    meant = Path(root.anchor) if path.startswith("/") else root
    for name in PurePosixPath(path).parts:
        there = os.listdir(meant) if os.access(meant, os.R_OK) and meant.is_dir() else []  # noqa: PTH208
        found = name if name in ("..", "/", *there) else closest(name, there)
        if found is None:
            return f"There is no {path}. A relative path starts at the solution's folder."
        meant /= found
    return f"There is no {path}. Did you mean {quoted(str(meant).removeprefix(f'{root}/'))}?"


def _target(component: str, setting: str) -> str:
    return f"/data/{component}/{re.sub(r'[^A-Za-z0-9_-]', '_', setting)}"


def _has_wildcard(path: str) -> bool:
    return bool(re.search(r"[*?]|\[.+\]", REFERENCE.sub("", path)))


def _joined(path: str, segments: list[str]) -> str:
    return ("/" if path.startswith("/") else "") + "/".join(segments) or "."
