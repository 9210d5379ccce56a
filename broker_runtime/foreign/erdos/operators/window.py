"""Each of these sends messages whose data is a list of messages."""

from broker_runtime.foreign.erdos.message import Message
from broker_runtime.foreign.erdos.operators.map import OneToOne
from broker_runtime.foreign.erdos.streams import ReadStream, WriteStream, add_watermark_callback
from broker_runtime.foreign.erdos.timestamp import Timestamp


class SlidingWindow(OneToOne):
    """The last `window_size` messages, once for every `offset` messages."""

    def __init__(self, read_stream: ReadStream, write_stream: WriteStream, window_size: int, offset: int) -> None:
        super().__init__(read_stream, write_stream)
        self.window_size, self.offset = window_size, offset
        self.msgs: list[Message] = []

    def callback(self, msg: Message, write_stream: WriteStream) -> None:
        self.msgs.append(msg)
        if len(self.msgs) >= self.window_size:
            full, self.msgs = self.msgs, self.msgs[self.offset :]
            write_stream.send(Message(msg.timestamp, full))


class TumblingWindow(SlidingWindow):
    """Every `window_size` messages."""

    def __init__(self, read_stream: ReadStream, write_stream: WriteStream, window_size: int) -> None:
        super().__init__(read_stream, write_stream, window_size, window_size)


class WatermarkWindow(OneToOne):
    """The messages from one watermark to the next."""

    def __init__(self, read_stream: ReadStream, write_stream: WriteStream) -> None:
        super().__init__(read_stream, write_stream)
        add_watermark_callback([read_stream], [write_stream], self.watermark_callback)
        self.msgs: list[Message] = []

    def callback(self, msg: Message, write_stream: WriteStream) -> None:
        self.msgs.append(msg)

    def watermark_callback(self, watermark: Timestamp, write_stream: WriteStream) -> None:
        gathered, self.msgs = self.msgs, []
        write_stream.send(Message(watermark, gathered))
