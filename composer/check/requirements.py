"""A brick's requirements, as lines that mean the same from any folder."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from broker_runtime import foreign as dialects
from broker_runtime.system.wording import quoted
from composer.check.mounts import no_such_file, on_host
from composer.errors import InvalidSolution
from composer.spec.credentials import has_password
from composer.spec.document import Document, Location, Span, read_text, shown
from composer.spec.report import Report

_OPTION = re.compile(r"(-[rcef]|--requirement|--constraint|--editable|--find-links)[\s=]*(.+)")
_ARCHIVES = (".whl", ".tar.gz", ".zip")
_STOOD_IN_FOR = re.compile(rf"({'|'.join(dialects.NAMES)})(?![\w.-])", re.IGNORECASE)  # the runtime has them


def requirements_of(
    stated: list[str] | str | None, folders: list[Path], root: Path, at: Location, report: Report
) -> tuple[str, ...]:
    """`folders` are searched in order for a requirements.txt, where none is stated."""
    if stated is None:
        beside = (folder / "requirements.txt" for folder in folders)
        stated = next((str(file) for file in beside if file.is_file()), [])
    reader = _Reader(report)
    if isinstance(stated, list):
        lines = [line for index, given in enumerate(stated) for line in reader.line(given, root, at / index)]
    elif on_host(root, stated).is_file() or stated.endswith((".txt", ".in")):
        lines = list(reader.line(f"-r {stated}", root, at))
    else:
        report.refuse(at, f"There is no file {stated}. Packages go in a list: [{quoted(stated)}].")
        lines = []
    return tuple(line for line in dict.fromkeys(lines) if not _STOOD_IN_FOR.match(line))


class _Reader:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.read: set[Path] = set()

    def line(self, text: str, folder: Path, at: Location) -> Iterator[str]:
        text = re.sub(r"(^|\s)#.*", "", " ".join(text.splitlines())).strip()
        option, value = found.groups() if (found := _OPTION.fullmatch(text)) else ("", text)
        option = option.removeprefix("-")[:2].strip("-")
        if has_password(text):
            self.report.refuse(at, "A password written here would be stored with the build. Write ${PASSWORD}.")
        elif option in ("r", "c", "f") and "://" in value:
            yield text
        elif option or value.startswith((".", "/", "~")) or ("://" not in value and value.endswith(_ARCHIVES)):
            yield from [value] if "://" in value else self.local(option, value, folder, at)
        elif text.startswith("-") or "://" in text or (text and self.is_requirement(text, at)):
            yield text

    def local(self, option: str, value: str, folder: Path, at: Location) -> Iterator[str]:
        name, bracket, extras = (value, "", "") if option == "r" else value.partition("[")
        path = on_host(folder, name.replace("${", "$${"))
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
