"""One object that `setup` left, and how it stood then."""

import gc
import sys
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from broker_runtime.engine.state.forms import Form
from broker_runtime.engine.state.kinds import CONTAINERS
from broker_runtime.engine.state.pickling import Digest, Memo
from broker_runtime.engine.state.watches import Watch
from broker_runtime.engine.state.wholes import FILLINGS

LARGE = 1 << 20  # bytes, pickled
RECHECK_SHARE = 0.005  # of the time goes to making sure of large values that the code does not seem to change


class Place(NamedTuple):
    """One way that leads to a value."""

    owner: "Node | None"
    form: Form | None  # None where nothing else can be put there
    key: Any
    inner: tuple[Any, ...]  # the way on, through tuples, bound methods and the like
    label: str  # for the user: the attribute or the global that it is part of
    address: str  # the same, but through the user's own objects as far as they go
    name: str  # as the analysis of the code knows it
    foreign: bool = False  # within an object of a library
    late: bool = False  # of a module that was imported after `setup`


@dataclass(eq=False)
class Node:
    """As it is, one that is never saved: state only refers to it."""

    value: Any
    places: list[Place]
    watch: Watch | None = None
    unknown: bool = False  # it cannot be saved, and nothing says whether it holds data

    @property
    def place(self) -> Place:
        return self.places[0]


@dataclass(eq=False)
class OpenNode(Node):
    """Compared entry by entry, so that only what has changed is saved."""

    before: dict[Form, Any] = field(default_factory=dict)
    hidden: set[str] = field(default_factory=set)
    shown: set[str] | None = None  # where only some of its attributes are the user's
    separator: str = ""  # between its label and that of an entry, where each entry has a label of its own
    is_users: bool = False
    drawn: dict[tuple[Form, Any], str] = field(default_factory=dict)  # the name that has the recipe, by entry
    always: set[str] = field(default_factory=set)  # entries that may have changed before they were first seen

    def hides(self, key: Any, value: Any = None) -> bool:
        if key in self.hidden or not isinstance(key, str) or (self.shown is not None and key not in self.shown):
            return True
        is_pythons = key.startswith("__") and key.endswith("__") and key != "__wrapped__"
        is_pythons |= isinstance(self.value, type) and (key == "_abc_impl" or key[0] == key[-1] == "_")
        return is_pythons and not (isinstance(self.value, type) and callable(value) and hasattr(value, "__code__"))


@dataclass(eq=False)
class WholeNode(Node):
    """Compared by the digest of its pickle."""

    filling: str = ""
    digest: Digest | None = None
    changed: bool = False  # once it has, it is saved without a look
    counts: bool = True
    drawn: str = ""  # the name that has its recipe
    is_only_read: bool = False  # as far as the code shows
    _memo: Memo | None = None
    _parts: list[Any] = field(default_factory=list)
    _references: int = 0
    _next_look: float = 0.0

    @property
    def is_large(self) -> bool:
        return self.digest is not None and self.digest.size > LARGE

    def contents(self) -> Any:
        return FILLINGS[self.filling].contents(self.value) if self.filling else self.value

    def take_stock(self, memo: Memo) -> None:
        self._memo = memo
        self.digest = self._look()
        if self.filling == "container" and not self.is_only_read:
            self._parts = _inner_containers(self.value)
            self._references = sum(map(sys.getrefcount, self._parts))

    def has_changed(self) -> bool:
        can_wait = self.is_large and self.is_only_read and time.monotonic() < self._next_look
        if not (self.changed or can_wait):
            self.changed = self._look() != self.digest
        return self.changed

    def is_lent(self) -> bool:
        """Whether something else has come to hold a part of it. Only one pickle of both keeps that link."""
        return sum(map(sys.getrefcount, self._parts)) > self._references

    def _look(self) -> Digest | None:
        assert self._memo
        started = time.monotonic()
        try:
            return self._memo.digest(self.contents())
        except Exception:
            return None
        finally:
            self._next_look = time.monotonic() + (time.monotonic() - started) / RECHECK_SHARE


def _inner_containers(container: Any) -> list[Any]:
    """And the objects in them, but not what those hold."""
    found: dict[int, Any] = {}
    level = [container]
    while level:
        inner = {id(it): it for it in gc.get_referents(*level) if _is_mutable(type(it)) and id(it) not in found}
        found |= inner
        level = [it for it in inner.values() if type(it) in CONTAINERS]
    found.pop(id(container), None)
    return list(found.values())


def _is_mutable(kind: type) -> bool:
    return kind in CONTAINERS or (kind.__module__ != "builtins" and not issubclass(kind, type | tuple))
