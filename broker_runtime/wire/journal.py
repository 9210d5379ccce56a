"""What a live source has sent since the last checkpoint, to be sent again after another member's crash."""

from collections.abc import Iterator

from broker_runtime.codec.packets import join, split
from broker_runtime.wire.lane import Load

URGENT_BYTES = 64 << 20
FULL_BYTES = 256 << 20
ENTRY_BYTES = 200


class Journal:
    def __init__(self) -> None:
        self._entries: list[tuple[str, Load]] = []
        self._size = 0

    @property
    def urgent(self) -> bool:
        return self._size > URGENT_BYTES

    @property
    def full(self) -> bool:
        return self._size > FULL_BYTES

    def record(self, port: str, load: Load) -> None:
        # One string takes half the memory of many small ones.
        self._entries.append((port, load if load.columnar else load._replace(parts=[b"".join(join(load.parts))])))
        self._size += load.size + ENTRY_BYTES

    def replay(self) -> Iterator[tuple[str, Load]]:
        for port, load in self._entries:
            yield port, load if load.columnar else load._replace(parts=split(load.parts[0]))

    def clear(self) -> None:
        self._entries, self._size = [], 0
