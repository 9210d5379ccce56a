"""A brick's requirements, as lines that mean the same from any folder."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from broker_runtime import foreign as dialects
from broker_runtime.system.wording import quoted
from composer.check import project
from composer.check.mounts import no_such_file, on_host
from composer.check.sources import Code
from composer.errors import InvalidSolution, UsageError
from composer.spec.credentials import has_password
from composer.spec.document import Document, Location, Span, read_text, shown
from composer.spec.report import Report

_OPTION = re.compile(r"(-[rcef]|--requirement|--constraint|--editable|--find-links)[\s=]*(.+)")
_PROJECT = re.compile(r"((?:.*/)?(?:pyproject\.toml|uv\.lock)|.*/.*\.py)(?:\[(.*)\])?")  # web.py is a package
_ARCHIVES = (".whl", ".tar.gz", ".zip")
_STOOD_IN_FOR = re.compile(rf"({'|'.join(dialects.NAMES)})(?![\w.-])", re.IGNORECASE)  # the runtime has them


@dataclass(frozen=True)
class Requirements:
    lines: tuple[str, ...]
    python: str = ""  # where a project rules Composer's own out
    active: str = ""  # the environment that a local run uses as it is
    declared_in: str = ""

    @property
    def local_projects(self) -> list[Path]:
        return [Path(line.partition("[")[0]) for line in self.lines if line.startswith("/")]


def requirements_of(
    stated: list[str] | str | None, code: Code, needs_any: bool, at: Location, report: Report
) -> Requirements:
    root, reader = code.root, _Reader(report)
    if stated is None:
        stated = _found(code, needs_any and not report.local)
    if stated == "active":
        return _active(code, at, report)
    if isinstance(stated, list):
        lines = [line for index, given in enumerate(stated) for line in reader.line(given, root, at / index)]
    elif named := _PROJECT.fullmatch(os.path.join(".", stated)):  # noqa: PTH118
        lines = list(reader.project(named, root, at))
    elif on_host(root, stated).is_file() or stated.endswith((".txt", ".in")):
        lines = list(reader.line(f"-r {stated}", root, at))
    else:
        report.refuse(at, f"There is no file {stated}. Packages go in a list: [{quoted(stated)}].")
        lines = []
    kept = tuple(line for line in dict.fromkeys(lines) if not _STOOD_IN_FOR.match(line))
    return Requirements(kept, reader.python, declared_in=reader.declared_in)


def _found(code: Code, needs_any: bool) -> str | list[str]:
    """Where none are stated. A brick that imports no library is spared its project's."""
    home = code.home or code.root
    is_package = code.home and code.entry.module.rpartition(".")[2] == home.name
    for folder in (home, *([home.parent] if is_package else []), code.root):
        if (file := folder / "requirements.txt").is_file():
            return str(file)
    if code.started and project.has_inline_metadata(code.started[0]):
        return str(code.started[0])
    return str(code.project / project.PYPROJECT) if code.project and needs_any else []


def _active(code: Code, at: Location, report: Report) -> Requirements:
    from composer.check import active

    try:
        prefix = active.active_prefix()
    except UsageError as error:
        report.refuse(at, str(error))
        return Requirements(())
    lines = tuple(active.frozen(prefix, code.project))
    return Requirements(lines, active.python_of(prefix), str(prefix), f"the active environment, {prefix}")


class _Reader:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.read: set[Path] = set()
        self.python = self.declared_in = ""

    def line(self, text: str, folder: Path, at: Location) -> Iterator[str]:
        text = re.sub(r"(^|\s)#.*", "", " ".join(text.splitlines())).strip()
        option, value = found.groups() if (found := _OPTION.fullmatch(text)) else ("", text)
        option = option.removeprefix("-")[:2].strip("-")
        if has_password(text):
            self.report.refuse(at, "A password written here would be stored with the build. Write ${PASSWORD}.")
        elif "://" not in text and (named := _PROJECT.fullmatch(value)) and option in ("", "r"):
            yield from self.project(named, folder, at)
        elif option in ("r", "c", "f") and "://" in value:
            yield text
        elif option or value.startswith((".", "/", "~")) or ("://" not in value and value.endswith(_ARCHIVES)):
            yield from [value] if "://" in value else self.local(option, value, folder, at)
        elif text.startswith("-") or "://" in text or (text and self.is_requirement(text, at)):
            yield text

    def project(self, named: re.Match[str], folder: Path, at: Location) -> Iterator[str]:
        path, chosen = on_host(folder, named[1].replace("${", "$${")), re.findall(r"[^,\s]+", named[2] or "")
        try:
            if not os.path.isfile(path):  # noqa: PTH113 (it never raises)
                raise UsageError(no_such_file(folder, named[1].removeprefix("./")))
            declared = project.of_script(path) if path.suffix == ".py" else project.of_project(path.parent, chosen)
        except InvalidSolution as error:
            self.report.mistakes += error.mistakes
            return
        except UsageError as error:
            return self.report.refuse(at, str(error))
        if declared.notice:
            self.report.notice(at, declared.notice)
        self.python, self.declared_in = declared.python, f"the `# /// script` block of {shown(path)}"
        if path.suffix != ".py":
            file = shown(path.with_name(project.PYPROJECT))
            self.declared_in = f'{file}; or name its extra or group, as in "requirements": "pyproject.toml[ml]"'
        for line in declared.lines:
            yield from self.line(line, declared.folder, at)

    def local(self, option: str, value: str, folder: Path, at: Location) -> Iterator[str]:
        value, _, marker = value.partition(" ; ")
        name, bracket, extras = (value, "", "") if option == "r" else value.partition("[")
        path = on_host(folder, name.replace("${", "$${"))
        if marker and not _holds(marker):
            return
        if not os.path.exists(path):  # noqa: PTH110 (it never raises)
            self.report.refuse(at, no_such_file(folder, name))
        elif option == "r":
            yield from self.file(path)
        else:
            yield f"-{option} {path}" if option in ("c", "f") else f"{path}{bracket}{extras}"

    def file(self, path: Path) -> Iterator[str]:
        if path.resolve() in self.read:
            return
        self.read.add(path.resolve())
        try:
            lines = read_text(path).splitlines()
        except InvalidSolution as error:
            self.report.mistakes += error.mistakes
            return
        begun = ""
        for number, text in enumerate([*lines, ""], 1):
            if text.endswith("\\"):
                begun += text[:-1]
                continue
            at = Location(Document(shown(path), spans={(): Span(number, 0, 0)}))
            yield from self.line(begun + text, path.parent, at)
            begun = ""

    def is_requirement(self, text: str, at: Location) -> bool:
        from packaging.requirements import InvalidRequirement, Requirement

        try:
            Requirement(text.partition(" --")[0])
        except InvalidRequirement:
            self.report.refuse(at, f'{quoted(text)} is not a requirement. Write it like "numpy" or "numpy==2.1.0".')
            return False
        return True


def _holds(marker: str) -> bool:
    from packaging.markers import InvalidMarker, Marker

    try:
        return Marker(marker).evaluate()
    except InvalidMarker:
        return True
