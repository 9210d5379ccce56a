"""Reads the state that release 0.1.0 saved: whole values by name, in a pickle that names modules which have moved."""

import importlib
import io
import pickle
import queue
import re
from collections.abc import Iterator
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import cloudpickle

from broker_runtime.engine.state.code.users_code import UsersCode
from broker_runtime.engine.state.forms import ATTRIBUTES, CONTENT, NAMESPACE, QUEUED, VARIABLES, Form

_RUNTIME = "broker_runtime."
_MOVED = {
    "codec": "data.codec",
    "dead_letters": "data.dead_letters",
    "dialects": "foreign",
    "library": "builtin.bricks",
    "schema.types": "api.types",
    "schema": "data.schema",
    "times": "data.times",
}
_READY_MADE_STATES = ("Panes", "Sessions", "Session", "Sides", "Held", "Waiting")  # for their `migrate_state`
_NEVER_REOPENED = (dict, list, set, tuple, SimpleNamespace, FunctionType, MethodType, type)

Slot = tuple[Any, Form, str]  # an owner, how it holds a value, and under which key


def load_packet(data: bytes) -> Any:
    return _Unpickler(data, {}).load()


class Format1:
    def __init__(self, brick: Any, fixtures: dict[str, Any], code: UsersCode) -> None:
        self._brick, self._code = brick, code
        self._reopened = _Reopened(self, fixtures if brick is None else {"self": brick, **fixtures})

    def load(self, data: bytes) -> tuple[dict[str, Any], list[str]]:
        """The values by name, and the names that were deleted."""
        return _Unpickler(data, self._reopened).load()  # type: ignore[no-any-return]

    def slot(self, name: str) -> Slot | None:
        """For "self.a", "module.a", "module.Class.a", "module.function.a" or "module.function:a"."""
        key = re.split("[.:]", name)[-1]
        holder, separator = name[: -len(key) - 1], name[-len(key) - 1]
        if holder == "self":
            return None if self._brick is None else (self._brick, ATTRIBUTES, key)
        module, _, definition = holder.rpartition(".")
        owner = self._code.modules.get(holder) or getattr(self._code.modules.get(module), definition, None)
        if separator == ":":
            cell = VARIABLES.read(owner).get(key) if isinstance(owner, FunctionType) else None
            return (cell, CONTENT, "") if isinstance(cell, CellType) else None
        return None if owner is None else (owner, NAMESPACE, key)

    def is_users(self, kind: type) -> bool:
        return self._code.owns(kind)


class _Reopened(dict[str, Any]):
    """What `setup` opens anew: the fixtures, and as NAME#N the Nth thing in a value that could not be pickled."""

    def __init__(self, state: Format1, fixtures: dict[str, Any]) -> None:
        super().__init__(fixtures)
        self._state = state

    def __missing__(self, key: str) -> Any:
        name, found = key.rpartition("#")[0], list[Any]()
        if slot := self._state.slot(name):
            owner, form, attribute = slot
            _Finder(self, found).dump(form.read(owner).get(attribute))
        self.update({f"{name}#{number}": part for number, part in enumerate(found, start=1)})
        if key not in self:
            raise LookupError(f"`setup` no longer opens what {name} held")
        return self[key]

    def is_one(self, value: Any) -> bool:
        if isinstance(value, queue.Queue):
            return True
        is_running = isinstance(value, Iterator) and not hasattr(value, "close")
        if isinstance(value, _NEVER_REOPENED) or self._state.is_users(type(value)) or is_running:
            return False
        try:
            _Finder(self, None).dump(value)
        except Exception:
            return type(value).__module__ != "collections"
        return False


class _Finder(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, reopened: _Reopened, found: list[Any] | None) -> None:
        super().__init__(io.BytesIO())
        self._reopened, self._found = reopened, found

    def reducer_override(self, value: Any) -> Any:
        if any(value is known for known in self._reopened.values()):
            return int, ()
        if self._found is not None and self._reopened.is_one(value):
            self._found.append(value)
            return int, ()
        if isinstance(value, io.TextIOWrapper):
            raise TypeError("an open file")
        return super().reducer_override(value)


class _Attributes:
    """Stands for an object whose class is gone."""


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, reopened: dict[str, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._reopened = reopened

    def find_class(self, module: str, name: str) -> Any:
        if module == f"{_RUNTIME}state.pickling":
            return self._reopened.__getitem__ if name == "_lookup" else self._refilled
        if module.startswith(f"{_RUNTIME}library.") and name in _READY_MADE_STATES:
            return _Attributes
        if module.startswith("cloudpickle") and name == "subimport":  # a module that a lambda uses
            return lambda used: importlib.import_module(_present_name(used))
        return super().find_class(_present_name(module), name)

    def _refilled(self, key: str | None, kind: type, maxsize: int, items: list[Any]) -> Any:
        refilled = self._reopened[key] if key else kind(maxsize)
        QUEUED.refill(refilled, items)
        return refilled


def _present_name(module: str) -> str:
    for old, new in _MOVED.items():
        if f"{module}.".startswith(f"{_RUNTIME}{old}."):
            return module.replace(_RUNTIME + old, _RUNTIME + new, 1)
    return module
