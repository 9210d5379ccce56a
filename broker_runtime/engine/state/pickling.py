"""Pickles state, with references in place of what `setup` opens anew: connections, files, locks and clients."""

import hashlib
import io
import pickle
import queue
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import cloudpickle

from broker_runtime.engine.state import formats

_CONTAINERS = (dict, list, set, tuple, SimpleNamespace, FunctionType, MethodType, type)
_reopened: dict[str, Any] = {}


class _Digest:
    def __init__(self) -> None:
        self.hash = hashlib.sha1(usedforsecurity=False)

    def write(self, data: bytes | pickle.PickleBuffer) -> None:
        self.hash.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any, keys: dict[int, str], adopt: Callable[[Any], None] | None = None) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._keys = keys
        self._adopt = adopt

    def reducer_override(self, value: Any) -> Any:
        if self._adopt and id(value) not in self._keys:
            self._adopt(value)
        key = self._keys.get(id(value))
        if isinstance(value, queue.Queue):
            return _refilled, (key, type(value), value.maxsize, list(value.queue))
        if key is not None:
            return _lookup, (key,)
        if isinstance(value, io.TextIOWrapper):
            raise TypeError("cannot pickle an open file")  # cloudpickle would save a copy of its text
        return super().reducer_override(value)


class Pickles:
    def __init__(self, fixtures: dict[str, Any], is_users: Callable[[type], bool]) -> None:
        self._objects = dict(fixtures)
        self._keys = {id(value): key for key, value in fixtures.items()}
        self._is_users = is_users

    def digest(self, value: Any) -> bytes | None:
        """None where `value` cannot be pickled."""
        try:
            return self._digest(value, None)
        except Exception:
            return None

    def first_digest(self, name: str, value: Any) -> bytes | None:
        """The digest of what `setup` left, in which whatever cannot be pickled is taken to be opened by it."""
        found = 0

        def adopt(part: Any) -> None:
            nonlocal found
            if self._is_reopened(part):
                found += 1
                self._objects[f"{name}#{found}"] = part
                self._keys[id(part)] = f"{name}#{found}"

        try:
            plain = None if isinstance(value, queue.Queue) else self.digest(value)
            return plain or self._digest(value, adopt)
        except Exception:
            return None

    def dumps(self, value: Any) -> bytes:
        file = io.BytesIO()
        file.write(formats.HEADER)
        _Pickler(file, self._keys).dump(value)
        return file.getvalue()

    def loads(self, data: bytes) -> Any:
        _reopened.update(self._objects)
        return formats.load(data)

    def _digest(self, value: Any, adopt: Callable[[Any], None] | None) -> bytes:
        digest = _Digest()
        _Pickler(digest, self._keys, adopt).dump(value)
        return digest.hash.digest()

    def _is_reopened(self, value: Any) -> bool:
        if isinstance(value, queue.Queue):
            return True
        if isinstance(value, _CONTAINERS) or self._is_users(type(value)) or holds_data(value):
            return False
        return type(value).__module__ != "collections" and self.digest(value) is None


def holds_data(value: Any) -> bool:
    """Things that cannot be pickled, and that `setup` would not bring back as they are now."""
    if is_memory_database(value):
        return True
    running = isinstance(value, Iterator) and not is_connection(value)
    return running or isinstance(value, queue.SimpleQueue) or hasattr(type(value), "hexdigest")


def is_memory_database(value: Any) -> bool:
    sqlite = sys.modules.get("sqlite3")
    if sqlite is None or not isinstance(value, sqlite.Connection):
        return False
    try:
        return not value.execute("PRAGMA database_list").fetchone()[2]
    except sqlite.Error:
        return False  # it is closed


def is_connection(value: Any) -> bool:
    """A file, socket, database connection, cursor, lock or thread: no data of its own."""
    kind = type(value)
    if kind.__module__ in ("threading", "_thread"):
        return True
    closes = hasattr(kind, "close") and not isinstance(value, io.StringIO | io.BytesIO)
    return closes and any(hasattr(kind, name) for name in ("fileno", "cursor", "execute"))


def _lookup(key: str) -> Any:
    return _reopened[key]


def _refilled(key: str | None, kind: type[queue.Queue[Any]], maxsize: int, items: list[Any]) -> queue.Queue[Any]:
    # The queue that `setup` made may already be in the hands of a thread.
    refilled: queue.Queue[Any] = _reopened[key] if key else kind(maxsize)
    with refilled.mutex:
        refilled.queue.clear()
        refilled.queue.extend(items)
        refilled.unfinished_tasks = len(items)
        refilled.not_empty.notify_all()
    return refilled
