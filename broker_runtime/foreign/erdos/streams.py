"""The streams that an operator is given."""

from collections.abc import Callable, Iterable, Sequence

from broker_runtime.foreign.erdos.inbox import Callback, Inbox
from broker_runtime.foreign.erdos.message import Message, StreamClosed, WatermarkMessage
from broker_runtime.foreign.erdos.timestamp import Rank


class WriteStream:
    """An operator's `connect` makes one for each output, and its `__init__` gets those that are connected."""

    def __init__(self, name: str = "", deliver: Callable[[Message], None] | None = None) -> None:
        self.name = name
        self.deliver = deliver
        self.low: Rank = (False, (0,))

    def is_closed(self) -> bool:
        return self.low[0]

    def send(self, msg: Message) -> None:
        if not isinstance(msg, Message):
            raise TypeError(f"A stream takes a Message(timestamp, data), but got {type(msg).__name__}.")
        if self.deliver is None:
            raise RuntimeError("This stream is not part of a running flow. Call erdos.run_async() first.")
        if self.is_closed():
            raise StreamClosed(f"The stream {self.name} is closed, as the top watermark was sent on it.")
        if (rank := msg.timestamp.rank) < self.low:
            raise ValueError(
                f"The timestamp {msg.timestamp} is below the watermark {list(self.low[1])} of the stream {self.name}."
            )
        self.deliver(msg)
        if isinstance(msg, WatermarkMessage):
            self.low = rank


class ReadStream:
    """In the driver it only names a connection; within an operator it can be read."""

    name = ""
    index = 0
    _inbox: Inbox | None = None

    @property
    def inbox(self) -> Inbox:
        if self._inbox is None:
            raise RuntimeError("Only an operator can read this stream. In the driver, use erdos.ExtractStream(stream).")
        return self._inbox

    def is_closed(self) -> bool:
        return self.index in self.inbox.progress.closed

    def read(self) -> Message:
        """Waits for the next message or watermark."""
        message = self.inbox.read(self.index, wait=True)
        assert message
        return message

    def try_read(self) -> Message | None:
        return self.inbox.read(self.index, wait=False)

    def add_callback(self, callback: Callback, write_streams: Sequence[WriteStream] | None = None) -> None:
        """`callback(message, *write_streams)` is called for each message."""
        self.inbox.on_message[self.index].append((callback, list(write_streams or ())))

    def add_watermark_callback(self, callback: Callback, write_streams: Sequence[WriteStream] | None = None) -> None:
        """`callback(timestamp, *write_streams)` is called for each watermark."""
        self.inbox.on_watermark[self.index].append((callback, list(write_streams or ())))


class InputStream(ReadStream):
    def __init__(self, name: str, inbox: Inbox, index: int) -> None:
        self.name, self._inbox, self.index = name, inbox, index


def add_watermark_callback(
    read_streams: Iterable[ReadStream], write_streams: Iterable[WriteStream], callback: Callback
) -> None:
    """`callback(timestamp, *write_streams)` is called whenever the least of the streams' watermarks rises."""
    if streams := list(read_streams):
        streams[0].inbox.on_low_watermark.append(([it.index for it in streams], (callback, list(write_streams))))
