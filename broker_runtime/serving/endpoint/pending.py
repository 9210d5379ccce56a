"""The callers who wait at an endpoint, and what each is told. This lives on the event loop, but for `take`."""

import asyncio
import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from broker_runtime.builtin.brokers.endpoint import EndpointSettings
from broker_runtime.data.codec.loads import PACKET_LIMIT
from broker_runtime.data.codec.packets import decode
from broker_runtime.engine.wire.lane import FRAME_BYTES
from broker_runtime.serving.endpoint.returns import Share

PENDING_BYTES = 256 << 20
MOST_REPLIES = 100_000
ANY_GENERATION = ""
STOPPING = "The solution is stopping, and has not taken the request."


class Refusal(Exception):
    """What a caller gets in place of an answer. `status` is HTTP's."""

    def __init__(self, status: int, message: str, field: str = "") -> None:
        super().__init__(message)
        self.status, self.field = status, field


@dataclass(slots=True)
class Request:
    answer: asyncio.Future[list[bytes]]
    generation: str = ""
    returned: Fraction | int = 0
    replies: list[bytes] = field(default_factory=list)
    size: int = 0


class PendingRequests:
    def __init__(self, settings: EndpointSettings, index: int, endpoints: int) -> None:
        self.settings = settings
        self.called = threading.Event()  # there is something to take
        self.closed = False
        self.callers = 0
        self.holds_answers = False  # until a checkpoint has saved what their requests did
        self.held: dict[int, str] = {}  # by request, the generation in which it was completed
        self._bytes = 0
        self._numbers = itertools.count(endpoints + index, endpoints)
        self._requests: dict[int, Request] = {}
        self._untaken: dict[int, bytes] = {}
        self._lock = threading.Lock()

    @contextmanager
    def admit(self, size: int) -> Iterator[None]:
        """A place for one caller, from before its request is read."""
        if self.callers >= self.settings.max_pending or self._bytes + size > PENDING_BYTES:
            raise Refusal(503, f"{self.callers} callers are waiting already, so the request was not taken. Try again.")
        self.callers, self._bytes = self.callers + 1, self._bytes + size
        try:
            yield
        finally:
            self.callers, self._bytes = self.callers - 1, self._bytes - size

    async def ask(self, packet: bytes) -> list[Any]:
        """All the replies to an encoded packet. With no reply sink, none, as soon as a checkpoint holds it."""
        if self.closed:
            raise Refusal(503, STOPPING)
        if len(packet) > PACKET_LIMIT:
            raise Refusal(413, f"As a packet, the request is above the limit of {PACKET_LIMIT >> 20} MiB.")
        loop, number = asyncio.get_running_loop(), next(self._numbers)
        request = self._requests[number] = Request(loop.create_future())
        with self._lock:
            self._untaken[number] = packet
            if len(self._untaken) == 1:
                # Those who came in the same turn of the loop travel together.
                loop.call_soon(self.called.set)
        timer = loop.call_later(self.settings.timeout, self._time_out, number)
        try:
            return list(map(decode, await request.answer))
        finally:
            timer.cancel()

    def take(self) -> dict[int, bytes]:
        """The next frame's worth of packets, by request."""
        taken, size = {}, 0
        with self._lock:
            self.called.clear()
            for number, packet in self._untaken.items():
                if size > FRAME_BYTES:
                    self.called.set()
                    break
                taken[number], size = packet, size + len(packet)
            for number in taken:
                del self._untaken[number]
        return taken

    def settle(self, generation: str, shares: list[Share]) -> None:
        for number, divisor, outcome in shares:
            if (request := self._requests.get(number)) is None:
                continue
            if request.generation != generation:
                # After a crash the whole request runs again, so what had come back would count twice.
                request.generation, request.returned, request.replies, request.size = generation, 0, [], 0
            request.returned += 1 if divisor == 1 else Fraction(1, divisor)
            if isinstance(outcome, bytes):
                request.replies.append(outcome)
                request.size += len(outcome)
            if isinstance(outcome, str):
                self.refuse(number, Refusal(500, outcome))
            elif request.size > PACKET_LIMIT or len(request.replies) > MOST_REPLIES:
                limits = f"{MOST_REPLIES} packets or {PACKET_LIMIT >> 20} MiB"
                self.refuse(number, Refusal(500, f"The replies to the request are more than {limits}."))
            elif request.returned == 1:
                self.complete([number], generation)

    def complete(self, numbers: list[int], generation: str = ANY_GENERATION) -> None:
        if self.holds_answers:
            self.held.update(dict.fromkeys(numbers, generation))
            self.called.set()
        else:
            self.answer(numbers)

    def held_in(self, generation: str) -> list[int]:
        """Any thread may ask. What was completed before a crash is being done again, and may come out otherwise."""
        return [number for number, own in self.held.copy().items() if own in (generation, ANY_GENERATION)]

    def release(self, generation: str) -> None:
        """Hold no answer any longer."""
        self.holds_answers = False
        self.answer(self.held_in(generation))

    def answer(self, numbers: list[int]) -> None:
        for number in numbers:
            self.held.pop(number, None)
            if (request := self._requests.pop(number, None)) and not request.answer.done():
                request.answer.set_result(request.replies)

    def refuse(self, number: int, refusal: Refusal) -> None:
        self.held.pop(number, None)
        if (request := self._requests.pop(number, None)) and not request.answer.done():
            request.answer.set_exception(refusal)

    def close(self) -> None:
        """Take no more. Those whose packets are on their way may still get their answers."""
        self.closed = True
        for number in list(self._requests):
            if self._withdraw(number):
                self.refuse(number, Refusal(503, STOPPING))

    def give_up(self) -> None:
        self.close()
        for number in list(self._requests):
            self.refuse(number, Refusal(504, "The run ended before the answer. The request may have been processed."))

    def _time_out(self, number: int) -> None:
        waited = f"{self.settings.timeout:g} s"
        if self._withdraw(number):
            self.refuse(number, Refusal(503, f"The solution was too busy to take the request for {waited}. Try again."))
        else:
            self.refuse(number, Refusal(504, f"There was no answer in {waited}. The request may still be processed."))

    def _withdraw(self, number: int) -> bool:
        with self._lock:
            return self._untaken.pop(number, None) is not None
