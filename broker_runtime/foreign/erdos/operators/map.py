from collections.abc import Callable
from typing import Any

from broker_runtime.foreign.erdos.message import Message
from broker_runtime.foreign.erdos.operator import Operator
from broker_runtime.foreign.erdos.streams import ReadStream, WriteStream


class OneToOne(Operator):
    """One input, whose messages go to `callback`, and one output."""

    def __init__(self, read_stream: ReadStream, write_stream: WriteStream) -> None:
        read_stream.add_callback(self.callback, [write_stream])

    @staticmethod
    def connect(read_stream: Any) -> list[WriteStream]:
        return [WriteStream()]

    def callback(self, msg: Message, write_stream: WriteStream) -> None:
        raise NotImplementedError


class Map(OneToOne):
    """Sends the message that `function` makes of each message."""

    def __init__(self, read_stream: ReadStream, write_stream: WriteStream, function: Callable[[Message], Message]):
        super().__init__(read_stream, write_stream)
        self.function = function

    def callback(self, msg: Message, write_stream: WriteStream) -> None:
        write_stream.send(self.function(msg))
