"""Links that leave a mounted folder, as those of a model's snapshot do. Their targets are mounted where they lead."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from composer.check.mounts import has_variable, on_host
from composer.deploy.description.service import Data, literal
from composer.errors import UsageError
from composer.spec.own_files import is_secret

MOST = 200  # mounts for the links of one folder

Places = dict[Path, Path]  # on the host, by the place in the container


def with_link_targets(mounted: list[Data]) -> tuple[Data, ...]:
    """Of one container."""
    added: dict[str, Data] = {}
    for data in mounted:
        for target in _link_targets(data):
            if added.setdefault(target.target, target).source != target.source:
                raise UsageError(
                    f"{data.setting}: a link in {data.source} needs the same place in the container as one in another "
                    "folder. Name a folder that holds both the links and what they lead to."
                )
    return (*mounted, *added.values())


def is_link_target(data: Data) -> bool:
    return ".link-" in data.setting


def _link_targets(data: Data) -> Iterator[Data]:
    if data.writable or has_variable(data.source) or not (folder := on_host(data.root, data.source)).is_dir():
        return
    places: Places = {}
    _follow_links(folder.resolve(), Path(data.target), places)
    if len(places) > MOST:
        places = _by_folder(places)
    if len(places) > MOST:
        raise UsageError(
            f"{data.setting}: the links in {data.source} lead to over {MOST} places outside it, which is past the "
            "limit for a container. Name a folder that holds what they lead to, or copy the files with `cp -rL`."
        )
    root = data.root.resolve()
    for number, (place, real) in enumerate(sorted(places.items())):
        source = real.relative_to(root) if real.is_relative_to(root) else real
        yield replace(data, source=literal(str(source)), target=str(place), setting=f"{data.setting}.link-{number}")


def _follow_links(folder: Path, seen_at: Path, places: Places) -> None:
    for link in _links_under(folder):
        real, inside = Path(os.path.realpath(link)), seen_at / link.relative_to(folder)
        leads_to = Path(os.path.normpath(inside.parent / link.readlink()))
        is_there = any(leads_to.is_relative_to(mounted) for mounted in (seen_at, *places))
        if is_there or not real.exists() or ".composer" in real.parts or is_secret(real):
            continue
        if not seen_at.is_relative_to(leads_to):  # or it would hide the folder itself
            places[leads_to] = real
            if real.is_dir():
                _follow_links(real, leads_to, places)


def _links_under(folder: Path) -> Iterator[Path]:
    if os.access(folder, os.R_OK | os.X_OK):
        for entry in list(os.scandir(folder)):
            if entry.is_symlink():
                yield Path(entry)
            elif entry.is_dir() and not entry.name.startswith("."):
                yield from _links_under(Path(entry))


def _by_folder(places: Places) -> Places:
    """Many files of one folder take one mount."""
    folders = {place.parent: real.parent for place, real in places.items() if place.parent.name == real.parent.name}
    is_covered = {place: folders.get(place.parent, place) / place.name == real for place, real in places.items()}
    return folders | {place: real for place, real in places.items() if not is_covered[place]}
