"""The driver's side of ingest and extract streams."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Listener
from typing import Any

from broker_runtime.foreign.erdos.driver_ends import FLUSH
from broker_runtime.foreign.erdos.message import Message, is_top, pack, unpack

PATIENCE = 0.1  # seconds between looks at whether the flow still runs
QUEUED = 1024


class End:
    """Serves one connection after another, as a component dials again after a crash."""

    def __init__(self, address: str, check_running: Callable[[], None]) -> None:
        self._listener = Listener(address, "AF_UNIX")
        self._check_running = check_running
        self._closed = False
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._closed = True
        self._listener.close()

    def _accept(self) -> None:
        while not self._closed:
            with suppress(EOFError, OSError), self._listener.accept() as connection:
                self._serve(connection)

    def _serve(self, connection: Any) -> None:
        raise NotImplementedError


class IngestEnd(End):
    def __init__(self, address: str, check_running: Callable[[], None]) -> None:
        self._queue: queue.Queue[bytes] = queue.Queue(QUEUED)
        self._unsent: bytes | None = None
        self._flushed = threading.Event()
        self._ended = False
        super().__init__(address, check_running)

    def send(self, message: Message) -> None:
        self._put(pack(message))
        self._ended = is_top(message)

    def flush(self) -> None:
        """Wait until the flow has taken in all that was sent."""
        self._flushed.clear()
        self._put(FLUSH)
        while not self._flushed.wait(PATIENCE):
            self._check_running()

    def _put(self, data: bytes) -> None:
        while True:
            self._check_running()
            with suppress(queue.Full):
                return self._queue.put(data, timeout=PATIENCE)

    def _serve(self, connection: Any) -> None:
        while True:
            if self._unsent is None:
                self._unsent = self._queue.get()
            if self._unsent != FLUSH:
                connection.send_bytes(self._unsent)
            else:
                with suppress(*((EOFError, OSError) if self._ended else ())):  # it hangs up after the top watermark
                    connection.send_bytes(FLUSH)
                    connection.recv_bytes()
                self._flushed.set()
            self._unsent = None


class ExtractEnd(End):
    """What the driver has not read yet waits here, or a driver that sends much before it reads would hang."""

    def __init__(self, address: str, check_running: Callable[[], None]) -> None:
        self._queue: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._received = 0
        self._serving = False
        super().__init__(address, check_running)

    def receive(self, wait: bool) -> Message | None:
        while True:
            with suppress(queue.Empty):
                return unpack(self._queue.get(wait, PATIENCE)[8:])
            if not self._serving and self._queue.empty():
                self._check_running()
            if not wait:
                return None

    def _serve(self, connection: Any) -> None:
        self._serving = True
        try:
            while True:
                data = connection.recv_bytes()
                if (number := int.from_bytes(data[:8])) > self._received:
                    self._received = number
                    self._queue.put(data)
        finally:
            self._serving = False
