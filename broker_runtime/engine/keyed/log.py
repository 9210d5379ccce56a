"""The changes to one replica's records, in their order. The connector keeps them, and a checkpoint names how many.

Once the log is several times as large as the records, all of those are written to it again, a few with each change.
Then all that came before can go. So a checkpoint's cost follows the changes, and never the size of the state.
"""

from collections.abc import Iterator
from typing import Protocol

from msgspec.structs import replace

from broker_runtime.engine.keyed.manifest import Changes, Part, Share, dump_block, load_block
from broker_runtime.engine.keyed.store import Store, size_of

GROWTH = 3


class Archive(Protocol):
    def append(self, name: str, block: bytes) -> None: ...

    def read(self, part: Part, start: int) -> Iterator[bytes | memoryview]:
        """The bodies of its blocks. Raises RunError."""


class Log:
    def __init__(self, archive: Archive, store: Store, name: str, share: Share, parts: list[Part], block: int) -> None:
        """`name` begins the names of its new parts, and `block` is how many bytes are sent at a time."""
        self.parts = list(parts)
        self._archive, self._store, self._name, self._share, self._block = archive, store, name, share, block
        self._unsent: Changes = {}
        self._unsent_size = self._numbered = 0
        self._is_open = False  # the last part may grow
        self._copying: Iterator[Changes] | None = None
        self._outdated = 0  # parts that can go once the copying is done
        self._owed = 0  # bytes to copy

    def replay(self, after: Part | None = None) -> None:
        """Into the store, which has all up to the end of `after`."""
        first = [part.name for part in self.parts].index(after.name) if after else 0
        for index, part in enumerate(self.parts[first:]):
            start = after.size if after and not index else 0
            for body in self._archive.read(part, start) if start < part.size else ():
                self._store.redo(load_block(body, part.share))

    def add(self, changes: Changes, size: int) -> None:
        self._owed += size if self._copying else 0
        self._gather(changes, size)

    def compact(self, live_size: int) -> None:
        if self._copying is None and sum(part.size for part in self.parts) > GROWTH * live_size + self._block // 4:
            self.send()
            self._copying, self._outdated, self._is_open = self._store.scan(), len(self.parts), False
            self._owed = self._block // 4
        while self._copying and self._owed > 0:
            if (chunk := next(self._copying, None)) is None:
                del self.parts[: self._outdated]
                self._copying = None
            else:
                self._owed -= (size := size_of(chunk))
                self._gather(chunk, size)

    def send(self) -> None:
        if not self._unsent:
            return
        if not self._is_open or self.parts[-1].size > 16 * self._block:
            self._numbered, self._is_open = self._numbered + 1, True
            self.parts.append(Part(f"{self._name}-{self._numbered}", 0, self._share))
        block, part = dump_block(self._unsent), self.parts[-1]
        self._archive.append(part.name, block)
        self.parts[-1] = replace(part, size=part.size + len(block))
        self._unsent, self._unsent_size = {}, 0

    def _gather(self, changes: Changes, size: int) -> None:
        self._unsent |= changes
        self._unsent_size += size
        if self._unsent_size > self._block:
            self.send()
