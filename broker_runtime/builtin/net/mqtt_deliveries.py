"""The MQTT messages that were received, and are not yet acknowledged."""

from dataclasses import dataclass
from itertools import takewhile
from typing import Any

SMALLEST_WINDOW = 10  # servers stop sending at some number of unacknowledged messages, and do not say which


@dataclass(slots=True)
class _Delivery:
    number: int
    content: int  # a hash
    connection: int  # on which it came last


class Deliveries:
    def __init__(self) -> None:
        self.count = 0  # of all messages so far
        self.durable = 0  # so many of them are in a checkpoint
        self._open: dict[int, _Delivery] = {}  # by packet id, in the order of arrival
        self._window = SMALLEST_WINDOW  # the most that the server has been seen to leave open

    @property
    def may_fill_window(self) -> bool:
        return len(self._open) >= self._window

    def is_new(self, message: Any, connection: int) -> bool:
        """After a broken connection, the server sends all open messages again, under the ids that they had."""
        if message.qos:
            content, known = hash((message.topic, message.payload)), self._open.get(message.mid)
            if known and message.dup and known.content == content:
                known.connection = connection
                return False
            self._open.pop(message.mid, None)
            self._open[message.mid] = _Delivery(self.count + 1, content, connection)
            self._window = max(self._window, len(self._open))
        self.count += 1
        return True

    def take_durable(self, connection: int, session_began: int) -> list[int]:
        """The ids to acknowledge. One from an earlier connection waits for its repeat, which would else seem new."""
        ready = []
        for packet_id, delivery in list(takewhile(lambda it: it[1].number <= self.durable, self._open.items())):
            if delivery.connection == connection:
                ready.append(packet_id)
            if delivery.connection == connection or delivery.connection < session_began:  # a new one repeats nothing
                del self._open[packet_id]
        return ready
