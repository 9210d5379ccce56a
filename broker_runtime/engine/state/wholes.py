"""Objects that are saved whole. Most can be refilled in place, so that whoever holds one keeps the right one."""

import copyreg
import io
from collections.abc import Callable
from typing import Any, NamedTuple

from broker_runtime.engine.state.forms import ATTRIBUTES, MEMBERS, SEQUENCE, forms_of
from broker_runtime.engine.state.kinds import CONTAINERS, is_plain, lineage, name_of, package_of, pickling_hooks


class Filling(NamedTuple):
    contents: Callable[[Any], Any]
    refill: Callable[[Any, Any], object]


class _Copied(NamedTuple):
    """It is loaded as a copy, though the pickler knows the original."""

    original: Any

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.original.__reduce_ex__(protocol)


def filling_of(value: Any) -> str:
    """The key in FILLINGS. Empty for an object that must be replaced."""
    kind = type(value)
    if kind in CONTAINERS:
        return "container"
    if name_of(kind) == "numpy.ndarray":
        return "array" if value.flags.writeable else ""
    if by_class := [name for base, name in _BY_BASE.items() if base in lineage(kind)]:
        return by_class[0]
    if package_of(kind) == "broker_runtime" or not is_plain(kind) or forms_of(kind) != (ATTRIBUTES,):
        return ""
    by_state = all(getattr(hook, "__name__", "").endswith("getstate__") for hook in pickling_hooks(kind))
    return "state" if by_state and kind not in copyreg.dispatch_table else ""


def _refill_container(container: Any, contents: Any) -> None:
    container.clear()
    if isinstance(container, dict):
        forms_of(type(container))[0].apply(container, (contents, [], None))
    elif isinstance(container, set):
        MEMBERS.apply(container, (contents, set()))
    else:
        SEQUENCE.refill(container, contents)


def _refill_array(array: Any, contents: Any) -> None:
    if (array.shape, array.dtype) != (contents.shape, contents.dtype):
        raise ValueError(f"it was an array {contents.shape} of {contents.dtype}, and is {array.shape} of {array.dtype}")
    array[...] = contents


def _refill_state(value: Any, state: Any) -> None:
    if hasattr(type(value), "__setstate__"):
        value.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    ATTRIBUTES.apply(value, ((attributes or {}) | (slots or {}), [], None))


def _position(file: io.IOBase) -> int | None:
    return None if file.closed else file.tell()


FILLINGS = {
    "container": Filling(lambda it: forms_of(type(it))[0].read(it), _refill_container),
    "array": Filling(_Copied, _refill_array),
    "slice": Filling(lambda it: it[:], lambda it, contents: it.__setitem__(slice(None), contents)),
    "state": Filling(lambda it: it.__getstate__(), _refill_state),
    "random": Filling(lambda it: it.getstate(), lambda it, state: it.setstate(state)),
    "legacy bits": Filling(lambda it: it.get_state(legacy=False), lambda it, state: it.set_state(state)),
    "generator": Filling(
        lambda it: it.bit_generator.state, lambda it, state: setattr(it.bit_generator, "state", state)
    ),
    "position": Filling(_position, lambda it, at: it.close() if at is None else it.seek(at)),
}
_BY_BASE = {
    "builtins.bytearray": "slice",
    "array.array": "slice",
    "_io.StringIO": "state",
    "_io.BytesIO": "state",
    "_io._IOBase": "position",
    "random.Random": "random",
    "numpy.RandomState": "legacy bits",
    "numpy.Generator": "generator",
}
