"""Saved state meets code that has changed: new fields get their defaults, and what has no place goes to a hook."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from broker_runtime.engine.state.code import classes
from broker_runtime.engine.state.code.users_code import UsersCode
from broker_runtime.engine.state.forms import ATTRIBUTES
from broker_runtime.errors import RunError
from broker_runtime.system.logs import users_traceback

HOOK = "migrate_state"
DROP = "drop this component's state with --forget"


class Migration:
    def __init__(self, code: UsersCode, brick: Any, module: str) -> None:
        """The hook of the `brick`, or else of its `module`, gets what has no other owner."""
        self._code = code
        self._last_resort = brick if hasattr(brick, HOOK) else sys.modules.get(module)
        self._homeless: dict[int, tuple[Any, dict[str, Any]]] = {}  # by the id of the owner
        self._refused: dict[str, None] = {}

    def no_place(self, owner: Any, key: str, value: Any, address: str) -> None:
        if not self._has_hook(owner):
            if not hasattr(self._last_resort, HOOK) or self._code.owns(type(owner)):
                self._refused[f"has no place for {address}"] = None
                return
            owner, key = self._last_resort, address
        self._homeless.setdefault(id(owner), (owner, {}))[1][key] = value

    def update(self, objects: Iterable[Any], fields: dict[type, list[str]], unset: set[str]) -> None:
        """`fields` are those that each class had, and `unset` the names that the code no longer sets."""
        by_class: dict[type, list[Any]] = {kind: [] for kind in fields}
        for value in objects:
            if type(value) in by_class:
                by_class[type(value)].append(value)
        for kind, own in by_class.items():
            if own:
                self._update_class(kind, own, fields[kind], unset)

    def conclude(self) -> None:
        if self._refused:
            raise RunError(
                f"The code as it is now {'; and it '.join(self._refused)}, which is in its saved state. Put back what "
                f"has changed; or define `{HOOK}` to take it over; or {DROP}."
            )
        for owner, values in self._homeless.values():
            try:
                getattr(owner, HOOK)(values)
            except Exception as error:
                raise RunError(f"{HOOK} raised:\n{users_traceback(error)}") from None

    def _update_class(self, kind: type, objects: list[Any], before: list[str], unset: set[str]) -> None:
        now = classes.fields_of(kind, self._code)
        if classes.is_saved_by_position(kind) and now[: len(before)] != before:
            raise RunError(
                f"The fields of {kind.__name__} were {', '.join(before)}, and its saved objects hold them by position. "
                f"Put those back and add new ones at the end, or {DROP}."
            )
        gone = {*before, *unset} - {*now}
        added = [it for it in now if it not in before and classes.is_set_at_first(kind, it, self._code)]
        defaults = {name: classes.default_of(kind, name, self._code) for name in added}
        for value in () if issubclass(kind, tuple) or hasattr(kind, "__struct_fields__") else objects:
            present = ATTRIBUTES.read(value)
            for name in gone & present.keys():
                ATTRIBUTES.remove(value, name)
                self.no_place(value, name, present[name], f"{kind.__name__}.{name}")
            for name, default in defaults.items():
                if name not in present:
                    self._fill(value, name, default)

    def _fill(self, value: Any, name: str, default: Any) -> None:
        if default:
            ATTRIBUTES.put(value, name, default())
        elif self._has_hook(value):
            self._homeless.setdefault(id(value), (value, {}))
        else:
            self._refused[f"has no default for the new field {name} of {type(value).__name__}"] = None

    def _has_hook(self, owner: Any) -> bool:
        with suppress(Exception):
            return not isinstance(owner, type) and callable(getattr(owner, HOOK))
        return False
