"""HTTP requests that one endpoint has received and another answers: one with that route, a replica, or a successor."""

import asyncio
import itertools
import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import grpc
import msgspec

from broker_runtime.engine.placement import Placement
from broker_runtime.engine.wire.channels import converse, open_channel
from broker_runtime.serving.endpoint.connection import Site
from broker_runtime.serving.endpoint.exchange import Exchange
from broker_runtime.serving.endpoint.refusal import Refusal

RELAY = "/composer.Endpoint/Relay"


class _Messages:
    """What is said in one turn of the loop is one message."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.queue: SimpleQueue[bytes | None] = SimpleQueue()
        self._loop = loop
        self._said: list[tuple[Any, ...]] = []

    def say(self, *words: Any) -> None:
        if not self._said:
            self._loop.call_soon(self._send)
        self._said.append(words)

    def _send(self) -> None:
        said, self._said = self._said, []
        self.queue.put(msgspec.msgpack.encode(said))


class Relay:
    """The end that has the callers."""

    def __init__(self, site: Site, placement: Placement, address: str, loop: asyncio.AbstractEventLoop) -> None:
        self._site, self._placement, self._address, self._loop = site, placement, address, loop
        self._messages: _Messages | None = None
        self._open: dict[int, Exchange] = {}
        self._numbers = itertools.count()

    def forward(self, exchange: Exchange) -> None:
        if self._messages is None:
            self._messages = _Messages(self._loop)
            threading.Thread(target=self._converse, args=(self._messages.queue,), name="relay", daemon=True).start()
        number = next(self._numbers)
        self._open[number], exchange.follower = exchange, _Forwarded(self, number)
        self.say(number, "ask", exchange.method, exchange.target, exchange.headers, exchange.chunks, exchange.body)
        self._site.admission.bytes += len(exchange.body)

    def say(self, *words: Any) -> None:
        if self._messages:
            self._messages.say(*words)

    def forget(self, number: int) -> None:
        if exchange := self._open.pop(number, None):
            self._site.admission.bytes -= len(exchange.body)

    def _converse(self, queue: SimpleQueue[bytes | None]) -> None:
        reached = False
        with open_channel(self._placement, self._address) as channel, suppress(grpc.RpcError):
            for message in converse(channel, RELAY, queue):
                reached = True
                self._loop.call_soon_threadsafe(self._hear, message)
        queue.put(None)
        self._loop.call_soon_threadsafe(self._break_off, reached)

    def _hear(self, message: bytes) -> None:
        for number, data, last in msgspec.msgpack.decode(message):
            if exchange := self._open.get(number):
                exchange.line.cut(exchange) if data is None else exchange.line.send(exchange, data, last)
                if last:
                    self.forget(number)

    def _break_off(self, reached: bool) -> None:
        self._messages = None
        for number, exchange in list(self._open.items()):
            self.forget(number)
            if reached:
                exchange.line.cut(exchange)
            else:
                self._site.refuse(exchange, Refusal(503, "The endpoint for this request is away. Try again."))


class _Forwarded:
    def __init__(self, relay: Relay, number: int) -> None:
        self._relay, self._number = relay, number

    def left(self) -> None:
        self._relay.forget(self._number)
        self._relay.say(self._number, "left")

    def slowed(self, is_behind: bool) -> None:
        self._relay.say(self._number, "slowed", is_behind)


class RelayedLine:
    """The end that answers."""

    def __init__(self, site: Site, loop: asyncio.AbstractEventLoop) -> None:
        self._site, self._loop, self._messages = site, loop, _Messages(loop)
        self._open: dict[int, Exchange] = {}
        self._numbers: dict[Exchange, int] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._open)

    def serve(self, requests: Iterator[bytes]) -> Iterator[bytes]:
        """On a thread of gRPC's. The first message only says that it is there."""
        self._messages.queue.put(msgspec.msgpack.encode([]))
        threading.Thread(target=self._listen, args=(requests,), name="relayed", daemon=True).start()
        return iter(self._messages.queue.get, None)

    def send(self, exchange: Exchange, data: bytes | None, last: bool) -> None:
        if (number := self._numbers.get(exchange)) is not None:
            self._messages.say(number, data, last)
            if last:
                self._end(number)

    def cut(self, exchange: Exchange) -> None:
        self.send(exchange, None, True)

    def _listen(self, requests: Iterator[bytes]) -> None:
        with suppress(grpc.RpcError):
            for message in requests:
                self._loop.call_soon_threadsafe(self._hear, msgspec.msgpack.decode(message))
        self._messages.queue.put(None)
        self._loop.call_soon_threadsafe(lambda: self._hear([(number, "left") for number in self._open]))

    def _hear(self, said: list[Any]) -> None:
        for number, verb, *details in said:
            if verb == "ask":
                self._ask(number, *details)
            elif exchange := self._open.get(number):
                follower = exchange.follower
                if verb == "left":
                    self._end(number)
                if follower:
                    follower.left() if verb == "left" else follower.slowed(*details)

    def _ask(self, number: int, *request: Any) -> None:
        exchange = self._open[number] = Exchange(self, *request[:-1])
        exchange.body, self._numbers[exchange] = request[-1], number
        exchange.headers[b"content-length"] = b"%d" % len(exchange.body)
        try:
            self._site.admit(exchange)

            assert exchange.handle
            exchange.handle(exchange)
        except Refusal as refusal:
            self._site.refuse(exchange, refusal)

    def _end(self, number: int) -> None:
        exchange = self._open.pop(number)
        del self._numbers[exchange]
        exchange.ended, exchange.follower = True, None
