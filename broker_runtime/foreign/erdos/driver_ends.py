"""The operators behind ingest and extract streams. Each talks to the driver over a socket in a private folder."""

import os
from multiprocessing.connection import Client
from typing import Any

from broker_runtime.api.brick import Adapter
from broker_runtime.foreign.erdos.message import Message, WatermarkMessage, pack, top, unpack
from broker_runtime.foreign.erdos.operator import Operator
from broker_runtime.foreign.erdos.streams import ReadStream, WriteStream

SOCKETS = "COMPOSER_DRIVER_SOCKETS"
FLUSH = b""  # is answered once all before it has been sent on


def _dial(number: int) -> Any:
    return Client(f"{os.environ[SOCKETS]}/{number}", "AF_UNIX")


class Ingest(Operator):
    _adapter: Adapter

    def __init__(self, stream: WriteStream, number: int) -> None:
        self.stream, self.number = stream, number

    def run(self) -> None:
        with _dial(self.number) as driver:
            while not (self.stream.is_closed() or self._adapter.terminated):
                if not driver.poll(0.05):
                    continue
                try:
                    data = driver.recv_bytes()
                except EOFError:
                    return
                if data == FLUSH:
                    driver.send_bytes(FLUSH)
                else:
                    self.stream.send(unpack(data))


class Extract(Operator):
    """Numbers what it sends, so that the driver can skip what comes again after a crash."""

    TRANSIENT = ["driver"]

    def __init__(self, stream: ReadStream, number: int) -> None:
        self.stream, self.driver, self.sent = stream, _dial(number), 0
        stream.add_callback(self.hand_over)
        stream.add_watermark_callback(lambda timestamp: self.hand_over(WatermarkMessage(timestamp)))

    def hand_over(self, message: Message) -> None:
        self.sent += 1
        self.driver.send_bytes(self.sent.to_bytes(8) + pack(message))

    def destroy(self) -> None:
        if not self.stream.is_closed():
            self.hand_over(top())
