"""The ways in which Python holds one value in another: how each is read, compared, and changed in place."""

import gc
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from operator import is_
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
)
from typing import Any
from weakref import ref

from broker_runtime.engine.state.kinds import by_class, is_value, lineage, package_of

_UNSET: Any = object()
_RECORD_LENGTH = 16  # a list this short may hold an option beside a counter


def same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    return type(one) is type(other) and is_value(type(one)) and repr(one) == repr(other)


class Form(ABC):
    """A delta is what turns the contents that `setup` left into those of now. It is made of plain containers."""

    name: str
    has_names = False  # its keys are names in the code

    @abstractmethod
    def read(self, owner: Any) -> Any:
        """A shallow copy of the contents, made in one step."""

    @abstractmethod
    def entries(self, contents: Any) -> Iterable[tuple[Any, Any]]: ...

    @abstractmethod
    def delta(self, before: Any, now: Any, stale: Collection[Any] = ()) -> Any:
        """None where nothing has changed. The values under the `stale` keys count as new."""

    @abstractmethod
    def apply(self, owner: Any, delta: Any) -> None: ...

    def put(self, owner: Any, key: Any, value: Any) -> None:
        owner[key] = value


class Keyed(Form):
    """The delta is the entries that were set, the keys that were removed, and the order if that has changed."""

    ordered = False

    def entries(self, contents: dict[Any, Any]) -> Iterable[tuple[Any, Any]]:
        return contents.items()

    def delta(self, before: dict[Any, Any], now: dict[Any, Any], stale: Collection[Any] = ()) -> Any:
        if not before:
            return (now, [], None) if now else None
        alike = len(now) == len(before) and all(map(is_, now.values(), before.values())) and all(map(is_, now, before))
        if alike and not stale:
            return None
        was = before.get
        changed = {key: it for key, it in now.items() if key in stale or not same(was(key, _UNSET), it)}
        kept = [key for key in before if key in now]
        removed = [key for key in before if key not in now] if len(kept) < len(before) else []
        order = list(now) if self.ordered and list(now)[: len(kept)] != kept else None
        return (changed, removed, order) if changed or removed or order else None

    def apply(self, owner: Any, delta: Any) -> None:
        changed, removed, _ = delta
        for key in removed:
            with suppress(AttributeError, KeyError):
                self.remove(owner, key)
        for key, value in changed.items():
            self.put(owner, key, value)

    def remove(self, owner: Any, key: Any) -> None:
        """For the forms that can lose a key."""


class Items(Keyed):
    name, ordered = "items", True

    def read(self, owner: Any) -> dict[Any, Any]:
        return dict(OrderedDict.items(owner)) if isinstance(owner, OrderedDict) else dict(_storage(owner))

    def apply(self, owner: Any, delta: Any) -> None:
        changed, removed, order = delta
        base: Any = OrderedDict if isinstance(owner, OrderedDict) else dict
        for key in removed:
            if dict.__contains__(owner, key):
                base.__delitem__(owner, key)
        if base is dict:
            dict.update(owner, changed)
        for key in order or (changed if base is OrderedDict else ()):
            if key in changed or dict.__contains__(owner, key):
                value = changed[key] if key in changed else dict.__getitem__(owner, key)
                if order and dict.__contains__(owner, key):
                    base.__delitem__(owner, key)
                base.__setitem__(owner, key, value)

    def put(self, owner: Any, key: Any, value: Any) -> None:
        self.apply(owner, ({key: value}, [], None))


class Attributes(Keyed):
    name, has_names = "attributes", True

    def read(self, owner: Any) -> dict[str, Any]:
        kind = type(owner)
        found = dict(object.__getattribute__(owner, "__dict__")) if kind.__dictoffset__ else {}
        for name, slot in _slots(kind).items():
            with suppress(AttributeError):
                found[name] = slot.__get__(owner)
        return found

    def put(self, owner: Any, key: str, value: Any) -> None:
        if package_of(type(owner)) == "broker_runtime":
            setattr(owner, key, value)  # a ready-made brick checks what it is given
        elif slot := _slots(type(owner)).get(key):
            slot.__set__(owner, value)
        else:
            object.__getattribute__(owner, "__dict__")[key] = value

    def remove(self, owner: Any, key: str) -> None:
        if slot := _slots(type(owner)).get(key):
            slot.__delete__(owner)
        else:
            del object.__getattribute__(owner, "__dict__")[key]


class Namespace(Keyed):
    """Of a module, a class or a function."""

    name, has_names = "namespace", True

    def read(self, owner: Any) -> dict[str, Any]:
        return dict(vars(owner))

    def put(self, owner: Any, key: str, value: Any) -> None:
        setattr(owner, key, value)

    def remove(self, owner: Any, key: str) -> None:
        delattr(owner, key)


class Variables(Keyed):
    """What a function keeps between its calls: its defaults, and the cells that it closes over."""

    name, has_names = "variables", True

    def read(self, owner: FunctionType) -> dict[str, Any]:
        cells = zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True)
        return self._positional(owner) | (owner.__kwdefaults__ or {}) | dict(cells)

    def put(self, owner: FunctionType, key: str, value: Any) -> None:
        if key in (positional := self._positional(owner)):
            owner.__defaults__ = tuple((positional | {key: value}).values())
        else:
            owner.__kwdefaults__ = (owner.__kwdefaults__ or {}) | {key: value}

    def _positional(self, function: FunctionType) -> dict[str, Any]:
        if not (defaults := function.__defaults__):
            return {}
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        return dict(zip(names[-len(defaults) :], defaults, strict=False))


class Content(Keyed):
    """Of a cell or a context variable."""

    name = "content"

    def read(self, owner: Any) -> dict[str, Any]:
        with suppress(ValueError, LookupError):
            return {"": owner.cell_contents if isinstance(owner, CellType) else owner.get()}
        return {}

    def put(self, owner: Any, key: str, value: Any) -> None:
        if isinstance(owner, CellType):
            owner.cell_contents = value
        else:
            owner.set(value)


class Members(Form):
    """Of a set. The delta is those that were added, and those that were removed."""

    name = "members"

    def read(self, owner: Any) -> set[Any]:
        return set(owner)

    def entries(self, contents: set[Any]) -> Iterable[tuple[Any, Any]]:
        return ()

    def delta(self, before: set[Any], now: set[Any], stale: Collection[Any] = ()) -> Any:
        return None if now == before else (now - before if before else now, before - now)

    def apply(self, owner: Any, delta: Any) -> None:
        set.difference_update(owner, delta[1])
        set.update(owner, delta[0])


class Sequence(Form):
    """The delta is all of it, with the places that still hold what `setup` put there."""

    name = "sequence"

    def read(self, owner: Any) -> list[Any]:
        return list(deque.__iter__(owner)) if isinstance(owner, deque) else list.copy(owner)

    def entries(self, contents: list[Any]) -> Iterable[tuple[Any, Any]]:
        return enumerate(contents)

    def delta(self, before: list[Any], now: list[Any], stale: Collection[Any] = ()) -> Any:
        if len(now) == len(before) and not stale and (all(map(is_, now, before)) or all(map(same, now, before))):
            return None
        is_record = len(now) == len(before) <= _RECORD_LENGTH
        return now, [n for n in range(len(now) * is_record) if n not in stale and same(now[n], before[n])]

    def apply(self, owner: Any, delta: Any) -> None:
        items, untouched = list(delta[0]), delta[1]
        if len(present := self.read(owner)) == len(items):
            for index in untouched:
                items[index] = present[index]
        self.refill(owner, items)

    def refill(self, owner: Any, items: list[Any]) -> None:
        base: Any = deque if isinstance(owner, deque) else list
        base.clear(owner)
        base.extend(owner, items)


class Queued(Sequence):
    name = "queued"

    def read(self, owner: Any) -> list[Any]:
        if "_queue.SimpleQueue" not in lineage(type(owner)):
            return list(owner.queue if hasattr(owner, "queue") else owner._queue)
        self.refill(owner, items := self._emptied(owner))  # it cannot be looked into
        return items

    def refill(self, owner: Any, items: list[Any]) -> None:
        for _ in self._emptied(owner):
            getattr(owner, "task_done", bool)()
        for item in items:
            owner.put_nowait(item)

    def put(self, owner: Any, key: int, value: Any) -> None:
        self.refill(owner, [value if index == key else item for index, item in enumerate(self.read(owner))])

    def apply(self, owner: Any, delta: Any) -> None:
        self.refill(owner, delta[0])

    def _emptied(self, queue: Any) -> list[Any]:
        items = []
        with suppress(Exception):  # each kind has an Empty of its own
            while not queue.empty():
                items.append(queue.get_nowait())
        return items


ITEMS, ATTRIBUTES, NAMESPACE, VARIABLES, CONTENT = Items(), Attributes(), Namespace(), Variables(), Content()
MEMBERS, SEQUENCE, QUEUED = Members(), Sequence(), Queued()
FORMS: dict[str, Form] = {
    form.name: form for form in (ITEMS, ATTRIBUTES, NAMESPACE, VARIABLES, CONTENT, MEMBERS, SEQUENCE, QUEUED)
}
QUEUES = frozenset({"queue.Queue", "_queue.SimpleQueue", "asyncio.Queue"})
_VIEWS: tuple[type, ...] = (MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))


@by_class
def forms_of(kind: type) -> tuple[Form, ...]:
    """For a plain class."""
    by_base = {dict: ITEMS, list: SEQUENCE, deque: SEQUENCE, set: MEMBERS}
    items = [form for base, form in by_base.items() if issubclass(kind, base)]
    return (*items, ATTRIBUTES) if kind.__dictoffset__ or _slots(kind) else tuple(items)


def fixed_parts(value: Any) -> Iterator[tuple[Any, Any]] | None:
    """What a tuple, a bound method and their like hold for good. None for any other value."""
    kind = type(value)
    if issubclass(kind, tuple):
        return enumerate(tuple.__iter__(value))
    if kind is frozenset:
        return iter(())
    if kind is ref:
        return enumerate([value()])
    if kind in _VIEWS:
        return enumerate(gc.get_referents(value))
    if kind is partial:
        return iter([("func", value.func), *enumerate(value.args), *value.keywords.items()])
    if kind is threading.local:
        return enumerate([vars(value)])
    if kind in (MethodType, BuiltinMethodType, MethodWrapperType, staticmethod, classmethod, property, cached_property):
        names = ("__self__", "__func__", "fget", "fset", "func")
        return ((name, getattr(value, name)) for name in names if name in dir(kind) or name in _own_names(value))
    return None


def _own_names(value: Any) -> Collection[str]:
    return vars(value) if type(value) is cached_property else ()


def _storage(mapping: dict[Any, Any]) -> Any:
    """A subclass may have its own idea of what it holds."""
    return mapping if type(mapping).__iter__ is dict.__iter__ else dict.items(mapping)


@by_class
def _slots(kind: type) -> dict[str, Any]:
    own = (base for base in reversed(kind.__mro__) if "__slots__" in vars(base))
    return {name: it for base in own for name, it in vars(base).items() if isinstance(it, MemberDescriptorType)}
