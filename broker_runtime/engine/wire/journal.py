"""What a live source has sent since the last checkpoint, to be sent again after another member's crash."""

from broker_runtime.data.codec.loads import Load

URGENT_BYTES = 64 << 20
FULL_BYTES = 256 << 20
ENTRY_BYTES = 200


class Journal:
    def __init__(self) -> None:
        self.entries: list[tuple[str, Load]] = []
        self.packets = 0
        self._size = 0

    @property
    def urgent(self) -> bool:
        return self._size > URGENT_BYTES

    @property
    def full(self) -> bool:
        return self._size > FULL_BYTES

    def record(self, port: str, load: Load) -> None:
        self.entries.append((port, load._replace(parts=[b"".join(load.parts)])))
        self.packets += load.packets
        self._size += load.size + ENTRY_BYTES

    def clear(self) -> None:
        self.entries, self.packets, self._size = [], 0, 0
