"""Maps and lists, as views of plain dicts and lists; and the way between plain values and Ujo."""

from collections.abc import Iterator, MutableMapping, MutableSequence
from datetime import datetime
from typing import Any, NoReturn, Self

from broker_runtime.foreign.ujotypes.variants.base import UjoBase
from broker_runtime.foreign.ujotypes.variants.boolean import UjoBool
from broker_runtime.foreign.ujotypes.variants.float import UjoFloat
from broker_runtime.foreign.ujotypes.variants.integer import UjoInt
from broker_runtime.foreign.ujotypes.variants.none import UJO_VARIANT_NONE, UjoNone
from broker_runtime.foreign.ujotypes.variants.string import UjoString
from broker_runtime.foreign.ujotypes.variants.timestamp import UjoTimestamp

_SCALARS = frozenset({type(None), bool, int, float, str})


def viewed(plain: Any) -> Any:
    """The Ujo value that stands for `plain`, and shares its content."""
    if plain is None:
        return UJO_VARIANT_NONE
    ujo = object.__new__(_VIEWS.get(plain.__class__, UjoBase))
    ujo.plain = plain
    return ujo


def unwrapped(value: Any) -> Any:
    """Plain content, from Ujo or from a dict or list that may hold some."""
    if value.__class__ in _SCALARS:
        return value
    if isinstance(value, UjoBase):
        return value.plain
    return _copied(value)


def _copied(value: Any) -> Any:
    if value.__class__ in _SCALARS:
        return value
    if isinstance(value, UjoBase):
        return _copied(value.plain)
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if type(value) in (list, tuple, set, frozenset) else value


class _Container(UjoBase):
    __slots__ = ()

    def __init__(self) -> None:
        self.plain = self.HOLDS()

    def as_pyobject(self) -> Any:
        return _copied(self.plain)

    value = property(as_pyobject)

    def copy(self, deepcopy: bool = False) -> Self:
        twin: Self = viewed(_copied(self.plain) if deepcopy else self.plain.copy())
        return twin

    __copy__ = copy

    def __len__(self) -> int:
        return len(self.plain)

    def __iter__(self) -> Iterator[Any]:
        return map(viewed, self.plain)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.plain[unwrapped(key)] = unwrapped(value)

    def __getitem__(self, key: Any) -> Any:
        return viewed(self.plain[unwrapped(key)])

    def __delitem__(self, key: Any) -> None:
        del self.plain[unwrapped(key)]

    def __bytes__(self) -> bytes:
        write_buffer(self)

    def get_variant(self, key: Any, default: Any = UjoNone, constraint: Any = None, key_type: Any = None) -> Any:
        try:
            item = self[key]
        except LookupError:
            item = None
        if item is not None and (constraint is None or isinstance(item, constraint)):
            return item
        return UJO_VARIANT_NONE if default is UjoNone else default

    def get_value(self, key: Any, default: Any = None, constraint: Any = None, key_type: Any = None) -> Any:
        found = self.get_variant(key, default, constraint)
        return found.value if isinstance(found, UjoBase) else found

    def set_value(self, key: Any, value: Any, value_type: Any, key_type: Any = None) -> None:
        self[key] = value if isinstance(value, UjoBase) else value_type(value)


class UjoMap(_Container, MutableMapping[Any, Any]):
    __slots__ = ()
    HOLDS = dict


class UjoList(_Container, MutableSequence[Any]):
    __slots__ = ()
    HOLDS = list

    def insert(self, index: int, value: Any) -> None:
        self.plain.insert(index, unwrapped(value))


UjoContainer = (UjoList, UjoMap)

_VIEWS: dict[type, type[UjoBase]] = {
    bool: UjoBool, int: UjoInt, float: UjoFloat, str: UjoString, datetime: UjoTimestamp, list: UjoList, dict: UjoMap,
}  # fmt: skip


def write_buffer(*_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError("Composer has no binary Ujo format. Store `.value` as JSON, or send it to a sink.")


read_buffer = read_file = write_file = variant_factory = write_buffer
