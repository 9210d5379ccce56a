"""Finds a field of a table by its dotted name, however loosely spelled, or by its dotted tag."""

from typing import NamedTuple

from broker_runtime.api.types import ANY, Field, Type
from broker_runtime.mapping.tables import members
from broker_runtime.system.wording import loose


class Found(NamedTuple):
    path: tuple[str, ...]
    type: Type


class Lookup:
    def __init__(self, table: Type) -> None:
        self._fields = members(table)
        self.names = [field.name for field in self._fields]
        self._by_loose_name: dict[str, list[Field]] = {}
        for field in self._fields:
            self._by_loose_name.setdefault(loose(field.name), []).append(field)

    def _named(self, name: str) -> list[Field]:
        near = self._by_loose_name.get(loose(name), [])
        return [field for field in near if field.name == name] or near

    def find(self, name: str) -> list[Found]:
        """In a source: all that `name` could mean. The way into a value of unknown shape is taken on trust."""
        if whole := self._named(name):
            return [Found((field.name,), field.type) for field in whole]
        steps = name.split(".")
        for cut in range(len(steps) - 1, 0, -1):
            for field in self._named(".".join(steps[:cut])):
                if field.type.kind == "record":
                    inner = Lookup(field.type).find(".".join(steps[cut:]))
                    return [Found((field.name, *found.path), found.type) for found in inner]
                if field.type.kind in ("any", "map", "str") or (field.type.kind == "list" and steps[cut].isdecimal()):
                    return [Found((field.name, *steps[cut:]), ANY)]
        return []

    def within_records(self, name: str) -> list[Found]:
        """In a target: the declared fields that `name` could mean."""
        if whole := self._named(name):
            return [Found((field.name,), field.type) for field in whole]
        first, _, rest = name.partition(".")
        return [
            Found((field.name, *found.path), found.type)
            for field in self._named(first)
            for found in Lookup(field.type).within_records(rest)
        ]

    def by_tag(self, tag: str) -> Found | None:
        first, _, rest = tag.partition(".")
        field = next((field for field in self._fields if field.tag and str(field.tag) == first), None)
        if field is None or not rest:
            return Found((field.name,), field.type) if field else None
        inner = Lookup(field.type).by_tag(rest)
        return Found((field.name, *inner.path), inner.type) if inner else None
