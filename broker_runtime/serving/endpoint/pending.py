"""The callers who wait at an endpoint, and what each is told. This lives on the event loop, but for `take`."""

import asyncio
import math
import threading
import zlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from time import monotonic
from typing import Protocol

from broker_runtime.builtin.brokers.endpoint import EndpointSettings
from broker_runtime.data.codec.loads import PACKET_LIMIT
from broker_runtime.engine.step.requests import Notice
from broker_runtime.engine.tracing import Tracer
from broker_runtime.engine.wire.lane import FRAME_BYTES
from broker_runtime.serving.endpoint.admission import Admission
from broker_runtime.serving.endpoint.refusal import STOPPING, Refusal
from broker_runtime.serving.endpoint.returns import Share
from broker_runtime.system.histogram import SECONDS, Histogram

MOST_REPLIES = 100_000
ANY_GENERATION = ""
DIVERGED = "The solution has recovered from a crash, and now gives other replies than those that were sent."


class Caller(Protocol):
    """Gets `answer` or `refuse` once, unless it leaves first."""

    def pass_on(self, reply: bytes) -> None:
        """Only if it reads a stream."""

    def answer(self, replies: list[bytes]) -> None: ...

    def refuse(self, refusal: Refusal) -> None: ...


class Request:
    __slots__ = ("caller", "came", "generation", "heard", "packet", "replies", "returned", "size", "stream", "taken")

    def __init__(self, caller: Caller, packet: bytes, stream: "Stream | None") -> None:
        self.caller, self.packet, self.stream = caller, packet, stream
        self.came = self.heard = monotonic()
        self.taken = False
        self.generation = ""  # in which the following came back
        self.returned: Fraction | int = 0
        self.replies: list[bytes] = []
        self.size = 0


class Stream:
    """After a crash its request runs again. The caller reads on only if that begins with just what it was sent."""

    def __init__(self) -> None:
        self.sent = self.made = (0, 0)  # a count of replies, and their checksum

    def is_new(self, reply: bytes) -> bool:
        is_new = self.made == self.sent
        self.made = self.made[0] + 1, zlib.crc32(reply, self.made[1])
        if is_new:
            self.sent = self.made
        elif self.made[0] == self.sent[0] and self.made != self.sent:
            raise Refusal(500, DIVERGED)
        return is_new


class PendingRequests:
    def __init__(
        self,
        settings: EndpointSettings,
        numbers: Iterator[int],
        loop: asyncio.AbstractEventLoop,
        tell_members: Callable[[int, Notice], None],
        tracer: Tracer | None = None,
    ) -> None:
        self.settings, self.admission = settings, Admission(settings)
        self.called = threading.Event()  # there is something to take
        self.closed = False
        self.holds_answers = False  # until a checkpoint has saved what their requests did
        self.leave_traces = True  # requests reach state or a sink
        self.held: dict[int, str] = {}  # by request, the generation in which it was completed
        self.failed: dict[int, bytes] = {}  # packets whose dead letters no checkpoint holds yet
        self.latency, self.queue_time = Histogram.of(SECONDS), Histogram.of(SECONDS)
        self.statuses: dict[int, int] = {}  # how often each refusal was given
        self._numbers, self._loop, self._tell_members = numbers, loop, tell_members
        self._tracer = tracer
        self._moving_since = math.inf
        self._requests: dict[int, Request] = {}
        self._untaken: dict[int, Request] = {}
        self._lock = threading.Lock()

    @property
    def callers(self) -> int:
        return len(self._requests)

    def check_room(self, size: int) -> None:
        if self.closed:
            raise Refusal(503, STOPPING)
        self.admission.check(len(self._requests), len(self._untaken) if self._moving_since == math.inf else 0, size)

    def submit(self, packet: bytes, caller: Caller, streams: bool = False, traceparent: bytes = b"") -> int:
        """Returns the request's number. With no reply sink, it is answered as soon as a checkpoint holds it."""
        if (size := len(packet)) > PACKET_LIMIT:
            raise Refusal(413, f"As a packet, the request is above the limit of {PACKET_LIMIT >> 20} MiB.")
        self.check_room(size)
        self.admission.bytes += size
        number = next(self._numbers) + streams
        request = self._requests[number] = Request(caller, packet, Stream() if streams else None)
        if self._tracer:
            self._tracer.begin_request(number, traceparent.decode("latin-1"))
        with self._lock:
            self._untaken[number] = request
            if len(self._untaken) == 1:
                # Those who came in the same turn of the loop travel together.
                self._loop.call_soon(self.called.set)
        return number

    def take(self, most: int) -> dict[int, bytes]:
        """The next frame's worth of packets, by request."""
        taken: dict[int, bytes] = {}
        size, now, note = 0, monotonic(), self.queue_time.note
        with self._lock:
            self.called.clear()
            for number, request in self._untaken.items():
                if size > FRAME_BYTES or len(taken) >= most:
                    self.called.set()
                    break
                taken[number], request.taken = request.packet, True
                size += len(request.packet)
                note(now - request.came)
            for number in taken:
                del self._untaken[number]
            self.admission.note_take(len(taken), bool(self._untaken))
        return taken

    def unsettled(self) -> dict[int, bytes]:
        """The packets that were taken, and of which a crash would leave neither an answer nor a dead letter."""
        return self.failed | {number: it.packet for number, it in self._requests.copy().items() if it.taken}

    def settle(self, generation: str, shares: list[Share]) -> None:
        requests = self._requests
        for number, divisor, outcome in shares:
            if (request := requests.get(number)) is None:
                continue
            if divisor == 1 and outcome.__class__ is bytes and not (request.stream or self.holds_answers):
                self._forget(number)
                request.caller.answer([outcome])
                continue
            try:
                self._add_share(number, request, generation, divisor, outcome)
            except Refusal as refusal:
                self.refuse(number, refusal)

    def complete(self, numbers: list[int], generation: str = ANY_GENERATION) -> None:
        if self.holds_answers:
            self.held.update(dict.fromkeys(numbers, generation))
            self.called.set()
        else:
            self.answer(numbers)

    def held_in(self, generation: str) -> list[int]:
        """Any thread may ask. What was completed before a crash is being done again, and may come out otherwise."""
        return [number for number, own in self.held.copy().items() if own in (generation, ANY_GENERATION)]

    def answer(self, numbers: list[int]) -> None:
        for number in numbers:
            self.held.pop(number, None)
            if number in self._requests:
                request = self._forget(number)
                request.caller.answer(request.replies)

    def refuse(self, number: int, refusal: Refusal) -> None:
        if self._tracer:
            self._tracer.end_request(number, f"It was answered with {refusal.status}.")
        if request := self.cancel(number):
            request.caller.refuse(refusal)

    def leave(self, number: int) -> None:
        """Its caller has. One who does not wait to hear that its packet is stored still means it to be."""
        request = self._requests.get(number)
        if request and (request.taken or request.stream or not self.leave_traces):
            self.cancel(number)

    def cancel(self, number: int) -> Request | None:
        """Nobody waits for it any longer."""
        self.held.pop(number, None)
        if number not in self._requests:
            return None
        if not self._withdraw(number):
            self._tell_members(number, "cancel")
        return self._forget(number)

    def note_refusal(self, refusal: Refusal) -> None:
        self.statuses[refusal.status] = self.statuses.get(refusal.status, 0) + 1

    def slow_down(self, number: int, is_behind: bool) -> None:
        if number in self._requests:
            self._tell_members(number, "wait" if is_behind else "go on")

    def withdraw_all(self) -> list[Caller]:
        """The callers whose requests were not taken."""
        return [self._forget(number).caller for number in list(self._requests) if self._withdraw(number)]

    def close(self) -> None:
        """Take no more. Those whose packets are on their way may still get their answers."""
        self.closed = True
        for caller in self.withdraw_all():
            caller.refuse(Refusal(503, STOPPING))

    def give_up(self) -> None:
        self.close()
        for number in list(self._requests):
            self.refuse(number, Refusal(504, "The run ended before the answer. The request may have been processed."))

    def note_move(self, is_under_way: bool) -> None:
        """New requests wait for it with no limit of their own. Those that it waits for get `timeout` to end."""
        self._moving_since = monotonic() if is_under_way else math.inf

    def time_out(self) -> None:
        """Called several times a second, as a timer for each request would be a tenth of its cost."""
        now, timeout = monotonic(), self.settings.timeout
        for number, request in list(self._requests.items()) if self._moving_since < now else ():
            if not request.taken:
                request.heard = now
            elif self._moving_since + timeout < now:
                self.refuse(
                    number, Refusal(504, f"The solution is changing, and has waited {timeout:g} s for this stream.")
                )
        wait = min(self.settings.max_wait or timeout, timeout)
        for number, request in [it for it in self._requests.items() if it[1].heard + wait < now]:
            if self._withdraw(number):
                cause = f"The solution was too busy to take the request for {wait:g} s. Try again."
                self._forget(number).caller.refuse(Refusal(503, cause))
            elif request.heard + timeout < now:
                cause = f"There was no answer in {timeout:g} s. The request may still be processed."
                self.refuse(number, Refusal(504, cause))

    def _add_share(self, number: int, request: Request, generation: str, divisor: int, outcome: object) -> None:
        stream = request.stream
        if request.generation != generation:
            # After a crash the whole request runs again, so what had come back would count twice.
            request.generation, request.returned, request.replies, request.size = generation, 0, [], 0
            if stream:
                stream.made = (0, 0)
        request.returned += 1 if divisor == 1 else Fraction(1, divisor)
        if isinstance(outcome, str):
            self.failed[number] = request.packet
            raise Refusal(500, outcome)
        if isinstance(outcome, tuple | list):
            cause, field, is_letter = outcome
            if is_letter:
                self.failed[number] = request.packet
            raise Refusal(422, cause, field)
        if isinstance(outcome, bytes) and stream:
            request.heard = monotonic()
            if stream.is_new(outcome):
                request.caller.pass_on(outcome)
        elif isinstance(outcome, bytes):
            request.replies.append(outcome)
            request.size += len(outcome)
            if request.size > PACKET_LIMIT or len(request.replies) > MOST_REPLIES:
                limits = f"{MOST_REPLIES} packets or {PACKET_LIMIT >> 20} MiB"
                raise Refusal(500, f"The replies to the request are more than {limits}. Ask for a stream.")
        if request.returned == 1:
            if stream and stream.made != stream.sent:
                raise Refusal(500, DIVERGED)
            self.complete([number], generation)

    def _forget(self, number: int) -> Request:
        request = self._requests.pop(number)
        if self._tracer:
            self._tracer.end_request(number, "" if request.taken else "It was never taken.")
        self.admission.bytes -= len(request.packet)
        self.latency.note(monotonic() - request.came)
        return request

    def _withdraw(self, number: int) -> bool:
        with self._lock:
            return self._untaken.pop(number, None) is not None
