"""A queue in keyed state. It is cut into pages, so that however long it grows, a change rewrites only a little."""

from collections.abc import Iterator
from typing import Any

from broker_runtime.engine.keyed.timed import Key, TimedState

PAGE = 32
_FIRST, _END, _LAST_PAGE, _NOTE = range(4)


class Queue:
    """Its head and its last page are under `name`, and each other page under (*name, number). Empty, it has no key.

    An item keeps the index that `append` has given it.
    """

    __slots__ = ("_head", "_held", "_name", "_page")

    def __init__(self, held: TimedState, name: Key, page: int = PAGE) -> None:
        self._held, self._name, self._page = held, name, page
        self._head: list[Any] = held.get(name) or [0, 0, [], None]

    def __len__(self) -> int:
        return self._head[_END] - self._head[_FIRST]  # type: ignore[no-any-return]

    def __getitem__(self, index: int) -> Any:
        return self._page_of(index)[index % self._page]

    def __iter__(self) -> Iterator[Any]:
        first, end, last_page, _ = self._head
        return iter(last_page[first:]) if end <= self._page else map(self.__getitem__, range(first, end))

    def __reversed__(self) -> Iterator[Any]:
        return map(self.__getitem__, reversed(range(self._head[_FIRST], self._head[_END])))

    @property
    def first(self) -> Any:
        return self[self._head[_FIRST]]

    @property
    def note(self) -> Any:
        """Whatever its owner wants to know of it, for as long as it is not empty."""
        return self._head[_NOTE]

    @note.setter
    def note(self, value: Any) -> None:
        self._head[_NOTE] = value

    def append(self, item: Any) -> int:
        head = self._head
        index: int = head[_END]
        if not index:
            self._held[self._name] = head
        elif not index % self._page:
            full, head[_LAST_PAGE] = head[_LAST_PAGE], []
            self._held[*self._name, index // self._page - 1] = full
        head[_LAST_PAGE].append(item)
        head[_END] += 1
        return index

    def popleft(self) -> Any:
        head = self._head
        page, place = self._page_of(index := head[_FIRST]), index % self._page
        item, page[place] = page[place], None
        head[_FIRST] += 1
        if head[_FIRST] == head[_END]:
            del self._held[self._name]
            head[:] = 0, 0, [], None
        elif place == self._page - 1:
            del self._held[*self._name, index // self._page]
        return item

    def drain(self) -> Iterator[Any]:
        while self:
            yield self.popleft()

    def clear(self) -> None:
        first, end = self._head[_FIRST], self._head[_END]
        for number in range(first // self._page, (end - 1) // self._page):
            del self._held[*self._name, number]
        if end:
            del self._held[self._name]
        self._head[:] = 0, 0, [], None

    def _page_of(self, index: int) -> list[Any]:
        head, number = self._head, index // self._page
        return head[_LAST_PAGE] if number == (head[_END] - 1) // self._page else self._held[*self._name, number]  # type: ignore[no-any-return]
