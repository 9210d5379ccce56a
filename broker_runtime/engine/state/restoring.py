"""Puts saved changes into the objects that the new `setup` has made, so that all who hold those keep them."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from pathlib import PurePath
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from broker_runtime.engine.state.baseline import Baseline
from broker_runtime.engine.state.code.classes import fields_of
from broker_runtime.engine.state.formats import Outline, Saved, Way
from broker_runtime.engine.state.forms import ATTRIBUTES, FORMS, QUEUED, QUEUES, SEQUENCE, Form, fixed_parts, forms_of
from broker_runtime.engine.state.interpreter import restore_generators
from broker_runtime.engine.state.kinds import CONTAINERS, is_plain, is_value, lineage, name_of
from broker_runtime.engine.state.lru import CHANGEABLE_RESULTS, RESULTS
from broker_runtime.engine.state.migration import DROP, Migration
from broker_runtime.engine.state.nodes import OpenNode, WholeNode
from broker_runtime.engine.state.pickling import Loader
from broker_runtime.engine.state.wholes import FILLINGS
from broker_runtime.errors import RunError

ALL_FORMS: dict[str, Form] = FORMS | {form.name: form for form in (RESULTS, CHANGEABLE_RESULTS)}
_GONE: Any = object()
_BLANKS = {"items": dict, "sequence": list, "queued": list, "members": set}


def outline_of(baseline: Baseline) -> Outline:
    code, numbers = baseline.code, {key: number for number, key in enumerate(baseline.nodes)}
    ways, fields = [], {}
    for number, node in enumerate(baseline.nodes.values()):
        place, kind = node.place, type(node.value)
        owner = numbers[id(place.owner.value)] if place.owner else None
        shape = _shape(node.value) if isinstance(node, OpenNode | WholeNode) else ""
        form, named = place.form.name if place.form else "", (str(kind.__module__), kind.__qualname__)
        ways.append(Way(owner, form, place.key, place.inner, shape, named, place.address))
        if isinstance(node.value, type):
            fields[number] = fields_of(node.value, code)
    drawn = {name for node in baseline.opens for name in node.drawn.values()} | {it.drawn for it in baseline.wholes}
    recipes = {name: recipe.digest for name in drawn if (recipe := code.drawing.recipe(name))}
    return Outline(ways, list(code.modules), fields, code.source.stored, recipes, hash("composer"))


@contextmanager
def fitting(what: Callable[[], str] = str) -> Iterator[None]:
    try:
        yield
    except RunError:
        raise
    except Exception as error:
        cause = what() or f"{type(error).__name__}: {error}"
        raise RunError(
            f"The saved state does not fit the code as it is now ({cause}). Put back what it refers to, or {DROP}."
        ) from None


class Restoration:
    """Making one loads the state. Then come `put_back_drawn` and `put_back_changes`."""

    def __init__(self, outline: Outline, file: io.BytesIO, baseline: Baseline, migration: Migration) -> None:
        self._outline, self._code, self._migration = outline, baseline.code, migration
        self._refuse_other_hashes()
        self._objects: list[Any] = []
        self._missing: set[int] = set()  # their stand-ins take what was saved for them
        self._contents: dict[tuple[int, str], Any] = {}
        for way in outline.ways:
            self._objects.append(self._find(way, baseline))
        self._contents.clear()
        holders = self._holders()
        with fitting(self._missing_classes):
            loader = Loader(file, self._objects)
            self._saved = Saved(*loader.load())
        self._unset = outline.stored - self._code.source.stored
        self._fields = {self._objects[n]: it for n, it in outline.fields.items() if n not in self._missing}
        has_changed = self._unset or any(fields_of(kind, self._code) != it for kind, it in self._fields.items())
        self._made = loader.made() if has_changed else []
        del loader
        self._needed = {number for number, count in self._holders().items() if count > holders[number]}

    def put_back_drawn(self) -> bool:
        """What the first `setup` drew, unless it is made in another way now. Returns whether there was any."""
        recipes = {name: self._code.drawing.recipe(name) for name in self._outline.recipes}
        holds = {name for name, recipe in recipes.items() if recipe and recipe.digest == self._outline.recipes[name]}
        for name, number, form, key, value in self._saved.drawn_entries:
            if name in holds and number not in self._missing:
                owner = self._objects[number]
                present = dict(ALL_FORMS[form].entries(ALL_FORMS[form].read(owner))).get(key, _GONE)
                if present is not _GONE and (_exists(value) or not _exists(present)):
                    ALL_FORMS[form].put(owner, key, value)
        for name, number, filling, contents in self._saved.drawn_fillings:
            if name in holds and number not in self._missing:
                self._refill(number, filling, contents)
        return bool(holds)

    def put_back_changes(self) -> list[Any]:
        """Returns the objects that it has changed."""
        saved = self._saved
        for number, filling, contents in saved.fillings:
            self._refill(number, filling, contents)
        for number, form, delta in saved.patches:
            self._patch(number, ALL_FORMS[form], delta)
        restore_generators(saved.generators)
        touched = {number for number, _, _ in (*saved.fillings, *saved.patches)}
        self._hand_over(self._needed | (touched & self._missing))
        self._migration.update(self._made, self._fields, self._unset)
        return [self._objects[number] for number in touched]

    def _refuse_other_hashes(self) -> None:
        if self._outline.hash_probe != hash("composer") and "hash" in self._code.source.called:
            raise RunError(
                "Its code calls `hash`, whose values have changed since its state was saved. Give it the same "
                f"PYTHONHASHSEED and version of Python as then, or {DROP}."
            )

    def _find(self, way: Way, baseline: Baseline) -> Any:
        found = _GONE
        with suppress(LookupError, TypeError, AttributeError, ValueError):
            found = baseline.roots[way.key] if way.owner is None else self._entries(way.owner, way.form)[way.key]
            for step in way.inner:
                found, holder = _GONE, found
                found = dict(fixed_parts(holder) or ())[step]
        if found is not _GONE and way.shape in ("", _shape(found)):
            return found
        self._missing.add(len(self._objects))
        return self._stand_in(way)

    def _entries(self, number: int, form: str) -> Any:
        if number in self._missing:
            return {}
        if (number, form) not in self._contents:
            self._contents[number, form] = ALL_FORMS[form].read(self._objects[number])
        return self._contents[number, form]

    def _stand_in(self, way: Way) -> Any:
        with suppress(Exception):
            kind: Any = reduce(getattr, way.kind[1].split("."), sys.modules[way.kind[0]])
            if kind in CONTAINERS or self._code.owns(kind):
                return kind.__new__(kind)
        return _BLANKS.get(way.shape, SimpleNamespace)()

    def _holders(self) -> dict[int, int]:
        """Loading does not say which objects it has referred to, but it leaves them with more references."""
        return {number: sys.getrefcount(self._objects[number]) for number in self._missing}

    def _missing_classes(self) -> str:
        gone = [self._outline.ways[number].address for number in sorted(self._missing & self._outline.fields.keys())]
        return f"{', '.join(gone)} is gone" if gone else ""

    def _refill(self, number: int, filling: str, contents: Any) -> None:
        if number in self._missing and filling != "container":
            self._objects[number] = contents
            return
        try:
            FILLINGS[filling].refill(self._objects[number], contents)
        except ValueError as error:
            way = self._outline.ways[number]
            self._no_place(way, contents, f"{way.address} ({error})")

    def _patch(self, number: int, form: Form, delta: Any) -> None:
        owner = self._objects[number]
        if number in self._missing:
            form = ATTRIBUTES if isinstance(owner, SimpleNamespace) else SEQUENCE if form is QUEUED else form
        elif form.has_names:
            present, address = form.read(owner), self._outline.ways[number].address
            gone = self._unset | self._fields_gone(type(owner))
            for key in [key for key in delta[0] if key not in present and (key in gone or form.name == "variables")]:
                self._migration.no_place(owner, key, delta[0].pop(key), f"{address}.{key}")
        form.apply(owner, delta)

    def _fields_gone(self, kind: type) -> set[str]:
        return {*self._fields[kind]} - {*fields_of(kind, self._code)} if kind in self._fields else set()

    def _hand_over(self, needed: set[int]) -> None:
        """Each stand-in goes into that of its owner, and the outermost to the migration."""
        ways, pending = self._outline.ways, sorted(needed)
        while pending:
            way = ways[number := pending.pop()]
            if way.owner is None or way.owner not in self._missing:
                self._no_place(way, self._objects[number], way.address)
                continue
            if isinstance(owner := self._objects[way.owner], dict):
                owner.setdefault(way.key, self._objects[number])
            elif isinstance(way.key, str) and not hasattr(owner, way.key):
                ATTRIBUTES.put(owner, way.key, self._objects[number])
            elif isinstance(owner, list) and len(owner) <= way.key:
                owner += [None] * (way.key - len(owner)) + [self._objects[number]]
            elif isinstance(owner, list) and owner[way.key] is None:
                owner[way.key] = self._objects[number]
            pending = sorted({*pending, way.owner})

    def _no_place(self, way: Way, value: Any, address: str) -> None:
        is_named = way.owner is not None and ALL_FORMS[way.form].has_names
        address += "" if is_named or way.owner is None or way.key == "" else f"[{way.key!r}]"
        owner = self._objects[way.owner] if way.owner is not None and is_named else None
        self._migration.no_place(owner, way.key, value, address)


def _shape(value: Any) -> str:
    kind = type(value)
    if issubclass(kind, ModuleType | type | FunctionType | CellType):
        return next(it.__name__ for it in (ModuleType, type, FunctionType, CellType) if issubclass(kind, it))
    if not QUEUES.isdisjoint(lineage(kind)):
        return "queued"
    if is_plain(kind) and not is_value(kind):
        return next((form.name for form in forms_of(kind) if form is not ATTRIBUTES), "object")
    return name_of(kind)


def _exists(value: Any) -> bool:
    """A folder with a drawn name that `setup` has made may be the only one there is."""
    return isinstance(value, str | PurePath) and os.sep in str(value) and os.path.exists(value)  # noqa: PTH110
