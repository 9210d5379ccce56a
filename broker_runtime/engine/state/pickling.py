"""Pickles state with references in place of the objects that `setup` makes anew.

The pickler is told that it has written those objects already, so a reference costs nothing and keeps its identity.
"""

import ast
import hashlib
import io
import itertools
import pickle
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from types import CellType, FunctionType
from typing import Any, NamedTuple

import cloudpickle

from broker_runtime.engine.state.forms import CONTENT, QUEUED, QUEUES
from broker_runtime.engine.state.kinds import is_resource, lineage

_RAW = frozenset({"_io._IOBase", "_socket.socket"})
_IN_MEMORY = frozenset({"_io.StringIO", "_io.BytesIO"})


class Digest(NamedTuple):
    hash: bytes
    size: int


class Memo:
    """The objects that are referred to by their number."""

    def __init__(self, objects: Sequence[Any], by_value: Collection[int] = ()) -> None:
        """Those whose ids are in `by_value` keep their number, but are not referred to."""
        self.objects = objects
        known = [object() if id(it) in by_value else it for it in objects]
        self._ids = set(map(id, known))
        self._template = pickle.Pickler(io.BytesIO())
        self._template.memo = {id(it): (number, it) for number, it in enumerate(known)}
        self._preamble = b"".join(map(_memorize, range(len(objects))))

    def dump(self, value: Any, file: io.BytesIO) -> None:
        file.write(self._preamble)
        self._pickler(file, for_digest=False).dump(value)

    def digest(self, value: Any) -> Digest:
        hashing = _Hashing()
        self._pickler(hashing, for_digest=True).dump(value)
        return Digest(hashing.hash.digest(), hashing.size)

    def _pickler(self, file: Any, for_digest: bool) -> pickle.Pickler:
        pickler = _Pickler(file, self._ids, for_digest)
        pickler.memo = self._template.memo
        return pickler


class Loader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, objects: Sequence[Any]) -> None:
        super().__init__(file)
        self._objects = objects

    def persistent_load(self, number: int) -> Any:
        return self._objects[number]

    def made(self) -> list[Any]:
        """All that `load` has made."""
        return list(self.memo.copy().values())[len(self._objects) :]


def _memorize(number: int) -> bytes:
    return pickle.BININT + number.to_bytes(4, "little") + pickle.BINPERSID + pickle.MEMOIZE + pickle.POP


class _Hashing:
    def __init__(self) -> None:
        self.hash, self.size = hashlib.sha1(usedforsecurity=False), 0

    def write(self, data: bytes | pickle.PickleBuffer) -> None:
        raw = data.raw() if isinstance(data, pickle.PickleBuffer) else data
        self.hash.update(raw)
        self.size += len(raw)


def _counter(counter: Any) -> Any:
    """From Python 3.14 on, only its text says where it stands."""
    try:
        return itertools.count, ast.literal_eval(f"{repr(counter).removeprefix('count(')[:-1]},")
    except ValueError:
        return NotImplemented


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any, known: Collection[int], for_digest: bool) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._known, self._for_digest = known, for_digest
        self._reducers: dict[type, Callable[[Any], Any] | None] = {}

    def reducer_override(self, value: Any) -> Any:
        try:
            reducer = self._reducers[type(value)]
        except KeyError:
            reducer = self._reducers[type(value)] = self._reducer_for(type(value))
        return reducer(value) if reducer else NotImplemented

    def _reducer_for(self, kind: type) -> Callable[[Any], Any] | None:
        names = lineage(kind)
        if issubclass(kind, type):
            return super().reducer_override  # type: ignore[no-any-return]
        if kind is FunctionType:
            return self._function
        if "numpy.ndarray" in names and not self._for_digest:
            return self._array
        if not (_RAW.isdisjoint(names) or not _IN_MEMORY.isdisjoint(names)):
            return _refuse  # cloudpickle would save a copy of a file's text
        if self._for_digest and is_resource(kind) and "builtins.code" not in names:
            return lambda resource: (int, (id(resource),))
        if not QUEUES.isdisjoint(names):
            return _queue
        if kind is itertools.count and "__reduce__" not in vars(kind):
            return _counter
        return next((reducer for name, reducer in _REDUCERS.items() if name in names), None)

    def _function(self, function: FunctionType) -> Any:
        """cloudpickle would give a lambda its own copy of the globals and of what it closes over."""
        module = sys.modules.get(function.__globals__.get("__name__", ""))
        if "<" not in function.__qualname__ or getattr(module, "__dict__", None) is not function.__globals__:
            return super().reducer_override(function)
        settings = {name: getattr(function, name) for name in ("__defaults__", "__kwdefaults__", "__qualname__")}
        arguments = function.__code__, module, function.__closure__
        return _make_function, arguments, settings | vars(function), None, None, _set_attributes

    def _array(self, array: Any) -> Any:
        base = array.base
        is_view = id(base) in self._known and type(base) is type(array) and base.flags.c_contiguous
        if not is_view or array.dtype.hasobject:
            return NotImplemented
        offset = array.ctypes.data - base.ctypes.data
        return type(array), (array.shape, array.dtype, base, offset, array.strides)


def _refuse(value: Any) -> Any:
    raise TypeError(f"cannot pickle an open {'socket' if hasattr(value, 'recv') else 'file'}")


def _make_function(code: Any, module: Any, closure: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, vars(module), None, None, closure)


def _set_attributes(owner: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(owner, name, value)


def _cell(cell: CellType) -> Any:
    contents = dict(zip(["cell_contents"], CONTENT.read(cell).values(), strict=False))
    return _make_cell, (), contents, None, None, _set_attributes


def _make_cell() -> CellType:
    return CellType()


def _queue(queue: Any) -> Any:
    arguments = (queue.maxsize,) if hasattr(queue, "maxsize") else ()
    return type(queue), arguments, QUEUED.read(queue), None, None, _refill_queue


def _refill_queue(queue: Any, items: list[Any]) -> None:
    QUEUED.refill(queue, items)


def _future(future: Any) -> Any:
    if not future.done():
        raise TypeError("cannot pickle a Future that is not done")
    if future.cancelled():
        return _done_future, ("cancel",)
    error = future.exception()
    return _done_future, ("set_exception", error) if error else ("set_result", future.result())


def _done_future(ending: str, *outcome: Any) -> Any:
    from concurrent.futures import Future

    future = Future[Any]()
    getattr(future, ending)(*outcome)
    return future


def _thread(thread: threading.Thread) -> Any:
    if thread.is_alive() or thread.ident is None:
        raise TypeError("cannot pickle a thread that has not ended")
    return _ended_thread, ()


def _ended_thread() -> threading.Thread:
    thread = threading.Thread()
    thread.start()
    thread.join()
    return thread


def _make_lock(name: str) -> Any:
    return getattr(threading, name)()


_REDUCERS: dict[str, Callable[[Any], Any]] = {
    "builtins.cell": _cell,
    "_thread.lock": lambda _: (_make_lock, ("Lock",)),
    "_thread.RLock": lambda _: (_make_lock, ("RLock",)),
    "threading.Condition": lambda _: (_make_lock, ("Condition",)),
    "threading.Thread": _thread,
    "concurrent.Future": _future,
    "weakref.ReferenceType": lambda it: (weakref.ref, (it(),)) if type(it) is weakref.ref and it() else NotImplemented,
}
