"""Another system's file, rewritten as a solution file whose places point back into the original."""

import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from composer.errors import InvalidSolution
from composer.spec.declared import Converter
from composer.spec.document import Document, KeyPath, Location, Span
from composer.spec.frontends.solution import read_solution
from composer.spec.model import Solution
from composer.spec.report import Report

S = TypeVar("S", bound=msgspec.Struct)


class Translation(Report):
    def __init__(self, file: Path, source: Document) -> None:
        super().__init__(list(source.mistakes))
        self.file = file
        self.at = Location(source)
        self.value: dict[str, Any] = {"name": "", "components": {}, "connections": []}
        self.files: dict[str, bytes] = {}  # that belong beside the solution
        self._spans: dict[KeyPath, Span] = {}

    def each(self, declared: type[S], given: list[Any], at: Location) -> list[tuple[S, Location]]:
        """The items of a list in the original that can be read, with their places."""
        converter, what = Converter(self.mistakes), f"an item of {at.path[-1]}"
        read = [(converter.struct(declared, item, at / index, what), at / index) for index, item in enumerate(given)]
        return [(item, place) for item, place in read if item]

    def component(self, name: str, keys: dict[str, Any], at: Location, **origins: Location) -> None:
        """`origins` says where single keys come from. Keys without a value are left out."""
        if name in self.value["components"]:
            line = self._spans["components", name].line
            return self.refuse(at, f'The name "{name}" is already given on line {line}. Rename one of them.')
        self.value["components"][name] = {key: value for key, value in keys.items() if value not in (None, {})}
        self.point(("components", name), at)
        for key, origin in origins.items():
            self.point(("components", name, key), origin)
            for inner in keys[key] if isinstance(keys.get(key), dict) else ():
                self.point(("components", name, key, inner), origin / inner)

    def connection(self, connection: str | dict[str, Any], at: Location) -> None:
        self.point(("connections", len(self.value["connections"])), at)
        self.value["connections"].append(connection)

    def point(self, path: KeyPath, at: Location) -> None:
        self._spans[path] = at.document.spans.get(at.path) or Span(at.line, 0, 0)

    def solution(self) -> Solution:
        if self.mistakes:
            raise InvalidSolution(self.mistakes)
        source = self.at.document
        solution = read_solution(self.file, Document(source.file, source.text, self.value, self._spans))
        solution.notices += self.notices
        return solution


def legal_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-_")
