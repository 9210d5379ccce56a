"""State by key, which may outgrow memory and moves with its keys when replicas change."""

from collections.abc import Callable, ItemsView, Iterator, MutableMapping, ValuesView
from datetime import timedelta
from typing import Any, NoReturn, TypeVar

from broker_runtime.units import Duration

K = TypeVar("K")
V = TypeVar("V")

ABSENT: Any = object()


class Entries:
    """Where a KeyedState keeps its keys. A run puts its own in the place of this one, which has them all in memory."""

    def __init__(self) -> None:
        self.touched: dict[Any, Any] = {}  # the keys in use, which need no further call

    def fetch(self, key: Any, default: Callable[[], Any] | None = None) -> Any:
        """The value of a key that is not in `touched`, or ABSENT."""
        return self.touched.setdefault(key, default()) if default else ABSENT

    def put(self, key: Any, value: Any) -> None:
        self.touched[key] = value

    def remove(self, key: Any) -> Any:
        return self.touched.pop(key, ABSENT)

    def owns(self, key: Any) -> bool:
        """Whether it belongs to this replica."""
        return True

    def count(self) -> int:
        return len(self.touched)

    def items(self) -> Iterator[tuple[Any, Any]]:
        return ((key, self.touched[key]) for key in list(self.touched) if key in self.touched)


class KeyedState(MutableMapping[K, V]):
    """Make it in `setup`, or at the top of the module.

    `default` makes the value of a missing key, as for a defaultdict. A key that has not been used for `expire_after`
    is removed, and given to `on_expire(key, value)`, which may return, yield or emit packets.
    """

    # It is no dict, as encoders read a dict's own table, and would see only the keys that are in memory.

    def __init__(
        self,
        default: Callable[[], V] | None = None,
        expire_after: float | str | timedelta | None = None,
        on_expire: Callable[[K, V], Any] | None = None,
    ) -> None:
        if not (default is None or callable(default)):
            raise TypeError("KeyedState's default is called to make a value, as in KeyedState(default=int).")
        if on_expire and expire_after is None:
            raise TypeError('KeyedState\'s on_expire needs expire_after, such as "1h".')
        given = expire_after.total_seconds() if isinstance(expire_after, timedelta) else expire_after
        self.expire_after = None if given is None else Duration.parse(given if isinstance(given, str) else float(given))
        if self.expire_after is not None and self.expire_after <= 0:
            raise ValueError('KeyedState\'s expire_after must be a duration above zero, such as "1h".')
        self.default, self.on_expire = default, on_expire
        self.entries = Entries()

    def __getitem__(self, key: K) -> V:
        value: V = self.entries.touched.get(key, ABSENT)
        if value is ABSENT and (value := self.entries.fetch(key, self.default)) is ABSENT:
            raise KeyError(key)
        return value

    def __setitem__(self, key: K, value: V) -> None:
        if key in self.entries.touched:
            self.entries.touched[key] = value
        else:
            self.entries.put(key, value)

    def __delitem__(self, key: K) -> None:
        self.pop(key)

    def __contains__(self, key: object) -> bool:
        return key in self.entries.touched or self.entries.fetch(key) is not ABSENT

    def __len__(self) -> int:
        return self.entries.count()

    def __iter__(self) -> Iterator[K]:
        return (key for key, _ in self.entries.items())

    def __repr__(self) -> str:
        return f"<KeyedState of {len(self)} keys>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a KeyedState must be made in `setup`, and be held by an attribute or a global")

    def get(self, key: K, default: Any = None) -> Any:
        value = self.entries.touched.get(key, ABSENT)
        return default if value is ABSENT and (value := self.entries.fetch(key)) is ABSENT else value

    def setdefault(self, key: K, default: Any = None) -> Any:
        value = self.entries.touched.get(key, ABSENT)
        return self.entries.fetch(key, lambda: default) if value is ABSENT else value

    def pop(self, key: K, default: Any = ABSENT) -> Any:
        value = self.entries.remove(key)
        if value is ABSENT and default is ABSENT:
            raise KeyError(key)
        return default if value is ABSENT else value

    def clear(self) -> None:
        for key in self:
            self.entries.remove(key)

    def items(self) -> ItemsView[K, V]:
        return _Items(self)

    def values(self) -> ValuesView[V]:
        return _Values(self)


class _Items(ItemsView[K, V]):
    _mapping: KeyedState[K, V]

    def __iter__(self) -> Iterator[tuple[K, V]]:
        return self._mapping.entries.items()

    def __contains__(self, item: Any) -> bool:
        return item[0] in self._mapping and super().__contains__(item)


class _Values(ValuesView[V]):
    _mapping: KeyedState[Any, V]

    def __iter__(self) -> Iterator[V]:
        return (value for _, value in self._mapping.entries.items())
