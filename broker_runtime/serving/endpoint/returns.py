"""Between each member on a request's path and each endpoint: the shares that go back, and notices about requests."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Protocol

import grpc
import msgspec

from broker_runtime.data.codec.loads import Tag
from broker_runtime.data.codec.packets import decode, encode
from broker_runtime.engine.member.role import Assignment
from broker_runtime.engine.step.requests import Notice
from broker_runtime.engine.wire.channels import open_channel
from broker_runtime.engine.wire.control import Start
from broker_runtime.engine.wire.envelope import seal, unseal
from broker_runtime.serving.endpoint.numbering import OWNER

RETURN = "/composer.Endpoint/Return"
CONNECT_PATIENCE, RECONNECT_AFTER = 30.0, 0.2

Misfit = tuple[str, str, bool]  # why the first brick's type refuses a request, the field, and if it is a dead letter
Outcome = bytes | str | Misfit | None  # an encoded reply, the cause of a failure, a misfit, or None for nothing
Share = tuple[int, int, Outcome]  # the request, its tag's divisor, and the outcome
Notices = list[tuple[int, Notice]]


class Returned(msgspec.Struct, array_like=True):
    """The body is an array of shares."""

    generation: str
    member: str
    keeps_state: bool = False
    move: int = 0


class Receiver(Protocol):
    """An endpoint. Any thread may call it."""

    def receive(self, head: Returned, shares: list[Share]) -> None: ...

    def subscribe(self, member: str, tell: Callable[[Notices], None]) -> None: ...


LOCAL: dict[str, Receiver] = {}  # by member, the endpoints of this process

_HEADS = msgspec.msgpack.Decoder(Returned)


class Returns:
    """A member's end, for one generation or move."""

    def __init__(
        self,
        assignment: Assignment,
        start: Start,
        endpoints: dict[int, tuple[str, str]],
        notify: Callable[[Notices], None],
        broken: Callable[[str], None],
    ) -> None:
        """`endpoints` has the member and the address of each, by the bits that name it in a request's number."""
        self._member, self._placement, self._notify, self._broken = (
            assignment.member,
            assignment.placement,
            notify,
            broken,
        )
        self._generation, self._move = f"{start.run_id}/{start.generation}", start.move
        self._names = {owner: name for owner, (name, _) in endpoints.items()}
        self.sent = dict.fromkeys(self._names.values(), 0)  # messages
        self._waiting: list[Share] = []
        self._streams: dict[str, SimpleQueue[bytes | None]] = {}
        self._closed = False
        for name, address in endpoints.values():
            if name in LOCAL:
                LOCAL[name].subscribe(self._member, notify)
            else:
                self._streams[name] = SimpleQueue()
                threading.Thread(target=self._keep_open, args=(name, address), name="returns", daemon=True).start()

    def give(self, tag: Tag, outcome: Outcome) -> None:
        if tag[0]:
            self._waiting.append((tag[0], tag[1], outcome))

    def give_all(self, shares: Sequence[Share]) -> None:
        self._waiting += shares

    def send(self, keeps_state: bool = False) -> None:
        if not (self._waiting or keeps_state):
            return
        waiting, self._waiting, head = (
            self._waiting,
            [],
            Returned(self._generation, self._member, keeps_state, self._move),
        )
        for owner, name in self._names.items():
            shares = waiting if len(self._names) == 1 else [it for it in waiting if it[0] & OWNER == owner]
            if shares or keeps_state:
                self.sent[name] += 1
                if name in self._streams:
                    self._streams[name].put(seal(head, [encode(shares)]))
                else:
                    LOCAL[name].receive(head, shares)

    def close(self) -> None:
        self._closed = True
        for messages in self._streams.values():
            messages.put(None)

    def _keep_open(self, name: str, address: str) -> None:
        """Shares are sent only once the endpoint has answered, so that an attempt that fails loses none."""
        deadline, reached = time.monotonic() + CONNECT_PATIENCE, threading.Event()

        def messages(attempt_over: threading.Event) -> Iterator[bytes]:
            yield seal(Returned("", self._member))
            attempt_over.wait()
            yield from iter(self._streams[name].get, None) if reached.is_set() else ()

        while not (reached.is_set() or self._closed) and time.monotonic() < deadline:
            attempt_over = threading.Event()
            with open_channel(self._placement, address) as channel, suppress(grpc.RpcError):
                call: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(RETURN)
                for message in call(messages(attempt_over)):
                    reached.set()
                    attempt_over.set()
                    self._notify(msgspec.msgpack.decode(message))
            attempt_over.set()
            time.sleep(RECONNECT_AFTER)
        if not self._closed:
            self._broken(name)


def serve_returns(endpoint: Receiver, messages: Iterator[bytes]) -> Iterator[bytes]:
    def take() -> None:
        with suppress(grpc.RpcError):
            for message in messages:
                head, body = unseal(message, _HEADS)
                endpoint.receive(head, decode(body))
        told.put(None)

    told: SimpleQueue[Notices | None] = SimpleQueue()
    told.put([])
    if first := next(messages, None):
        endpoint.subscribe(unseal(first, _HEADS)[0].member, told.put)
        threading.Thread(target=take, name="returns", daemon=True).start()
        yield from map(msgspec.msgpack.encode, iter(told.get, None))
