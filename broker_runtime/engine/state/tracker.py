"""State is whatever has changed since `setup`. This finds it, saves it and puts it back."""

import importlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from broker_runtime.engine.state.pickling import Pickles, is_connection, is_memory_database
from broker_runtime.engine.state.places import Place, places, users_modules
from broker_runtime.errors import RunError

STATE_LIMIT = 1 << 30
ATTEMPTS = 3  # a live inlet may change its state while that is being read


class Unsaveable(Exception):
    pass


class StateTracker:
    def __init__(self, brick: Any, fixtures: dict[str, Any], folder: Path, transient: set[str]) -> None:
        """Call this right after `setup`. State may refer to `brick` and the `fixtures`, which are never saved."""
        self._brick = brick
        self._folder = folder.resolve()
        self._transient = transient
        self._known_modules: dict[str, bool] = {}
        own = fixtures if brick is None else {"self": brick, **fixtures}
        self._pickles = Pickles(own, lambda kind: self._known_modules.get(kind.__module__, False))
        self._changed: set[str] = set()
        values = self._values()
        self._baseline = {name: self._pickles.first_digest(name, value) for name, value in values.items()}
        self._loaded = {name: value.total_changes for name, value in values.items() if is_memory_database(value)}

    def changed(self) -> list[str]:
        values = self._values()
        for name in (values.keys() | self._baseline.keys()) - self._changed:
            if name not in values or self._differs(name, values[name]):
                self._changed.add(name)
        return sorted(self._changed)

    def names(self) -> list[str]:
        """All that could change."""
        return list(self._values())

    def save(self, names: list[str] | None = None) -> tuple[list[str], bytes]:
        """The given names, or else all that have changed."""
        names = self.changed() if names is None else names
        if not names:
            return names, b""
        for _ in range(ATTEMPTS):
            values = self._values()
            state = {name: values[name] for name in names if name in values and not self._is_handle(values[name])}
            try:
                # One pickle for all, so that two names for one object stay that.
                data = self._pickles.dumps((state, [name for name in names if name not in values]))
            except Exception as error:
                faulty = [name for name, value in state.items() if self._pickles.digest(value) is None]
                problem = f"{', '.join(faulty or names)} cannot be saved ({error})"
                continue
            if len(data) <= STATE_LIMIT:
                return names, data
            raise Unsaveable(f"{', '.join(names)} is larger than the limit of {STATE_LIMIT >> 30} GiB")
        raise Unsaveable(problem)

    def modules(self) -> list[str]:
        return list(users_modules(self._folder, self._known_modules))

    def restore(self, data: bytes, modules: list[str]) -> None:
        try:
            state, deleted = self._pickles.loads(data)
            # A module that is imported inside `process` is not there yet.
            for module in modules:
                if any(name.startswith(f"{module}.") for name in state):
                    importlib.import_module(module)
        except RunError:
            raise
        except Exception as error:
            raise RunError(
                f"The saved state does not fit the code as it is now ({type(error).__name__}: {error}). "
                "Put back what it refers to, or start with --fresh to discard it."
            ) from None
        self._put(state, deleted)

    def delete(self, names: Iterable[str]) -> None:
        self._put({}, names)

    def _put(self, state: dict[str, Any], deleted: Iterable[str]) -> None:
        by_label = {place.label: place for place in self._places()}
        for name in [*state, *deleted]:
            key = re.split("[.:]", name)[-1]
            if key in self._transient or (place := by_label.get(name.removesuffix(key))) is None:
                continue
            self._changed.add(name)
            if name in state:
                place.write(key, state[name])
            else:
                place.delete(key)

    def _differs(self, name: str, value: Any) -> bool:
        if name in self._loaded:
            return bool(is_memory_database(value) and value.total_changes != self._loaded[name])
        digest = self._pickles.digest(value)
        return not self._is_handle(value) if digest is None else digest != self._baseline.get(name)

    def _is_handle(self, value: Any) -> bool:
        return is_connection(value) and not is_memory_database(value) and self._pickles.digest(value) is None

    def _places(self) -> list[Place]:
        return list(places(self._brick, users_modules(self._folder, self._known_modules)))

    def _values(self) -> dict[str, Any]:
        return {
            place.label + key: value
            for place in self._places()
            for key, value in place.read().items()
            if key not in self._transient
        }
