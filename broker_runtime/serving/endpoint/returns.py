"""The way back: a stream from each member on a request's path to each endpoint, for the shares that go no further."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import SimpleQueue

import grpc
import msgspec

from broker_runtime.data.codec.loads import Tag
from broker_runtime.data.codec.packets import decode, encode
from broker_runtime.engine.member.role import Assignment
from broker_runtime.engine.wire.channels import converse, open_channel, stream_handler
from broker_runtime.engine.wire.control import Start
from broker_runtime.engine.wire.envelope import seal, unseal
from broker_runtime.serving.endpoint.paths import endpoints

RETURN = "/composer.Endpoint/Return"
RECONNECT_AFTER = 0.2

# The request, its tag's divisor, and the outcome: an encoded reply, the cause of a failure, or None for nothing.
Share = tuple[int, int, bytes | str | None]


class Returned(msgspec.Struct, array_like=True):
    """The body is an array of shares."""

    generation: str


_HEADS = msgspec.msgpack.Decoder(Returned)


class Returns:
    """A request's number, modulo the count of endpoints, says whose it is."""

    def __init__(self, assignment: Assignment, start: Start) -> None:
        self._placement = assignment.placement
        self._addresses = [start.addresses[node.name] for node in endpoints(assignment.blueprint)]
        self._waiting: dict[int, list[Share]] = {}
        self._streams: dict[int, SimpleQueue[bytes | None]] = {}

    def give(self, tag: Tag, outcome: bytes | str | None) -> None:
        request, divisor = tag
        if request:
            self._waiting.setdefault(request % len(self._addresses), []).append((request, divisor, outcome))

    def send(self, generation: str) -> None:
        while self._waiting:
            endpoint, shares = self._waiting.popitem()
            if endpoint not in self._streams:
                self._streams[endpoint] = SimpleQueue()
                threading.Thread(target=self._keep_open, args=(endpoint,), name="returns", daemon=True).start()
            self._streams[endpoint].put(seal(Returned(generation), [encode(shares)]))

    def _keep_open(self, endpoint: int) -> None:
        """What a broken stream loses is returned anew by the next generation, or else its callers time out."""
        while True:
            messages = self._streams[endpoint]
            with open_channel(self._placement, self._addresses[endpoint]) as channel, suppress(grpc.RpcError):
                next(converse(channel, RETURN, messages), None)
            self._streams[endpoint] = SimpleQueue()
            messages.put(None)
            time.sleep(RECONNECT_AFTER)


def returns_handler(receive: Callable[[str, list[Share]], object]) -> grpc.GenericRpcHandler:
    def take(messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        with suppress(grpc.RpcError):
            for message in messages:
                head, body = unseal(message, _HEADS)
                receive(head.generation, decode(body))
        return iter(())

    return stream_handler(RETURN, take)
