"""An operator's input: read by `run` on a thread of its own, and once that has returned given to callbacks."""

import math
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from broker_runtime.errors import RunError
from broker_runtime.foreign.erdos.message import Message, StreamClosed, WatermarkMessage, is_top, top
from broker_runtime.foreign.erdos.timestamp import Rank, Timestamp

Callback = Callable[..., Any]
Registered = tuple[Callback, list[Any]]  # with the write streams that it is given

MOST_UNREAD = 1_000_000
READER_PATIENCE = 5.0  # seconds for which `run` holds its senders back with one message
HANDOVER = 0.005


@dataclass
class Progress:
    """What a checkpoint keeps."""

    ran: bool = False
    destroyed: bool = False
    arrived: int = 0
    unread: dict[int, deque[tuple[int, Message]]] = field(default_factory=lambda: defaultdict(deque))  # by stream
    marks: dict[int, Rank] = field(default_factory=dict)  # by stream
    lows: dict[int, Rank] = field(default_factory=dict)  # what each callback over several streams was last given
    closed: set[int] = field(default_factory=set)


class Inbox:
    def __init__(self, operator: Any, count: int, failed: Callable[[Message, Exception], None]) -> None:
        self.on_message: list[list[Registered]] = [[] for _ in range(count)]
        self.on_watermark: list[list[Registered]] = [[] for _ in range(count)]
        self.on_low_watermark: list[tuple[list[int], Registered]] = []
        self.ended = False  # nothing more will arrive
        self._operator, self._failed = operator, failed
        self._changed = threading.Condition()
        self._wanted: int | None = None  # the stream on which `run` last found nothing
        self._reading = False  # `run` has read, and not stayed away since
        operator._progress = Progress()

    @property
    def progress(self) -> Progress:
        return self._operator._progress  # type: ignore[no-any-return]

    @property
    def waiting(self) -> int:
        return sum(map(len, self.progress.unread.values()))

    def take(self, index: int, message: Message) -> None:
        """Returns once the operator is done with it, so that senders wait and a checkpoint finds it at rest."""
        if self.progress.ran and not self.waiting:
            self.progress.arrived += 1
            return self._dispatch(index, message)
        with self._changed:
            self.keep(index, message)
            if self._reading:
                self._reading = self._changed.wait_for(self.at_rest, READER_PATIENCE)
        self.catch_up()
        return None

    def keep(self, index: int, message: Message) -> None:
        with self._changed:
            if self.waiting >= MOST_UNREAD:
                raise RunError(f"{MOST_UNREAD:,} messages wait unread. Callbacks begin only once run() has returned.")
            self.progress.arrived += 1
            self.progress.unread[index].append((self.progress.arrived, message))
            self._changed.notify_all()

    def read(self, index: int, wait: bool) -> Message | None:
        with self._changed:
            if index in self.progress.closed:
                raise StreamClosed("This stream is closed, as its top watermark has been read.")
            unread, resting = self.progress.unread[index], self._wanted is not None
            self._reading = True
            if not unread:
                if wait and self.progress.ran:
                    raise RuntimeError("read() would wait for ever here. Call it in run(), or use add_callback.")
                self._wanted = index
                self._changed.notify_all()
                # Now that the last message is done, the next is handed over at once if there is one.
                self._changed.wait_for(lambda: unread or self.ended, None if wait else 0 if resting else HANDOVER)
            message = unread.popleft()[1] if unread else top() if self.ended else None
            if message is not None:
                self._wanted = None
                self.progress.closed |= {index} if is_top(message) else set()
            return message

    def end(self) -> None:
        with self._changed:
            self.ended = True
            self._changed.notify_all()

    def run_returned(self) -> None:
        with self._changed:
            self.progress.ran = True
            self._changed.notify_all()

    def catch_up(self) -> bool:
        """Give the callbacks what has waited for them, in the order of arrival. Returns whether there was any."""
        waiting, unread = self.waiting if self.progress.ran else 0, self.progress.unread
        while waiting and self.waiting:
            index = min(unread, key=lambda index: unread[index][0][0] if unread[index] else math.inf)
            self._dispatch(index, unread[index].popleft()[1])
        return waiting > 0

    def at_rest(self) -> bool:
        return self.progress.ran or (self._wanted is not None and not self.progress.unread[self._wanted])

    def _dispatch(self, index: int, message: Message) -> None:
        progress = self.progress
        if not isinstance(message, WatermarkMessage):
            for registered in self.on_message[index]:
                self._call(registered, message, message)
            return
        rank = message.timestamp.rank
        if index in progress.closed or rank < progress.marks.get(index, rank):
            return  # from a source that began again after a crash
        progress.marks[index] = rank
        progress.closed |= {index} if message.is_top else set()
        for registered in self.on_watermark[index]:
            self._call(registered, Timestamp(message.timestamp), message)
        for number, (indices, registered) in enumerate(self.on_low_watermark):
            if index in indices and all(each in progress.marks for each in indices):
                low = min(progress.marks[each] for each in indices)
                if number not in progress.lows or low > progress.lows[number]:
                    progress.lows[number] = low
                    self._call(registered, Timestamp(None, low[1], is_top=low[0]), message)

    def _call(self, registered: Registered, argument: Any, message: Message) -> None:
        try:
            registered[0](argument, *registered[1])
        except RunError:
            raise
        except Exception as error:
            self._failed(message, error)
