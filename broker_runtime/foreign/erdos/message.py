import pickle
from typing import Any

import cloudpickle

from broker_runtime.engine.state.format_1 import load_packet
from broker_runtime.foreign.erdos.timestamp import Timestamp


class StreamClosed(Exception):
    """The stream has had its top watermark."""


class Message:
    """Data at a timestamp. The whole object travels, with whatever a subclass adds."""

    def __init__(self, timestamp: Timestamp, data: Any) -> None:
        if not isinstance(timestamp, Timestamp):
            raise TypeError(f"A message's timestamp is a Timestamp(coordinates=[n]), but got {timestamp!r}.")
        self.timestamp = timestamp
        self.data = data

    def __str__(self) -> str:
        return f"{{timestamp: {self.timestamp}, data: {self.data}}}"


class WatermarkMessage(Message):
    """Says that all data up to its timestamp has been sent. The top watermark closes its stream."""

    def __init__(self, timestamp: Timestamp) -> None:
        super().__init__(timestamp, None)

    def __str__(self) -> str:
        return f"{{timestamp: {self.timestamp}, watermark: True}}"

    @property
    def is_top(self) -> bool:
        return self.timestamp.is_top


def top() -> WatermarkMessage:
    return WatermarkMessage(Timestamp(is_top=True))


def is_top(message: Message) -> bool:
    return isinstance(message, WatermarkMessage) and message.is_top


def pack(message: Message) -> bytes:
    """The usual message is packed as its parts, which takes a third of the time and the bytes."""
    usual = type(message) is Message and len(vars(message)) == 2 and not message.timestamp.is_top
    value = (message.timestamp.coordinates, message.data) if usual else message
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError):
        return bytes(cloudpickle.dumps(value))  # a lambda, or a class that was defined in a function


def unpack(data: bytes) -> Message:
    try:
        value = pickle.loads(data)
    except ModuleNotFoundError:
        value = load_packet(data)  # a message that lay unsent in a checkpoint of 0.1.0, or in a dead letter
    return Message(Timestamp(None, value[0]), value[1]) if type(value) is tuple else value
