"""An rpc that takes one message: a call for each packet, several in flight, and the results in order."""

import asyncio
import logging
import time
from collections import deque
from typing import Any

import grpc

from broker_runtime.api.plugin import Rejected
from broker_runtime.data.dead_letters import Undeliverable
from broker_runtime.engine.member.role import Assignment, Consumer, Outlets
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.wire.pace import Pace
from broker_runtime.errors import RunError
from broker_runtime.serving.models.model import CallFailed
from broker_runtime.serving.models.role import Request, ServiceRole
from broker_runtime.system.retry import backoff

MOST_DEATHS = 3  # of the model, each with the same packet alone in its hands
REPLY_BYTES = 256 << 20  # of one call that streams

Outcome = list[bytes] | Exception


class Caller(ServiceRole, Consumer):
    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        self.pace = Pace(seconds=0.25, least=self.settings.in_flight, limit=self.settings.in_flight)
        self._run = asyncio.new_event_loop().run_until_complete
        self._answered = 0

    def consume(self, parcel: Parcel) -> None:
        waiting = deque(self.requests_in(parcel))
        while waiting:
            # Calls stop when the model is gone, so that each open one is tried again with no other in flight.
            for outcome in self._run(self._call_until_failure([request.message for request in waiting])):
                request = waiting.popleft()
                replies = self._retry(request.message, outcome) if isinstance(outcome, CallFailed) else outcome
                self._pass_on(request, replies, parcel.port)

    def progress(self) -> int:
        return self._answered

    def _pass_on(self, request: Request, replies: Outcome, port: str) -> None:
        if isinstance(replies, Exception):
            return self.emitter.reject([Rejected(request.packet, str(replies))], port, [request.tag])
        with self.emitter.calling():
            call = self.emitter.begin(request.tag)
            try:
                for reply in replies:
                    self.send(reply, request.packet)
            except Undeliverable as error:
                return self._pass_on(request, error, port)
            self.emitter.conclude(call)

    async def _call_until_failure(self, requests: list[bytes]) -> list[Outcome]:
        """The outcomes of the first so many requests."""
        outcomes: dict[int, Outcome] = {}
        queue = deque(enumerate(requests))

        async def work() -> None:
            while queue:
                index, request = queue.popleft()
                outcome = outcomes[index] = await self._call(request)
                if isinstance(outcome, CallFailed) and (outcome.is_down or self.settings.in_flight == 1):
                    queue.clear()

        await asyncio.gather(*(work() for _ in range(min(self.settings.in_flight, len(requests)))))
        return [outcomes[index] for index in range(len(outcomes))]

    async def _call(self, request: bytes) -> Outcome:
        try:
            call = self.model.async_call(request)
            return await _gathered(call) if self.settings.reply_stream else [await call]
        except grpc.RpcError as error:
            return self.model.failure(error)
        finally:
            self._answered += 1

    def _retry(self, request: bytes, failure: CallFailed) -> Outcome:
        policy = self.node.on_error
        outcome = self._outlast_absence(request) if failure.is_down else failure
        for attempt in range(policy.retries):
            if not isinstance(outcome, CallFailed):
                break
            time.sleep(backoff(attempt, policy.backoff))
            outcome = self._outlast_absence(request)
        return outcome

    def _outlast_absence(self, request: bytes) -> Outcome:
        deadline, deaths, tries = time.monotonic() + self.model.patience, 0, 0
        while isinstance(outcome := self._run(self._call(request)), CallFailed) and outcome.is_down:
            if (deaths := deaths + outcome.cut_off) == MOST_DEATHS:
                self.model.connect(deadline)
                return ValueError(f"The model died {MOST_DEATHS} times on this packet.")
            if time.monotonic() > deadline:
                raise RunError(f"The model at {self.model.address} stays unavailable. {outcome}")
            if not tries:
                logging.warning("The model is gone; calling again once it is back.")
            time.sleep(backoff(tries, 0.1, 2.0))
            tries += 1
            self.model.connect(deadline)
        return outcome


async def _gathered(call: Any) -> Outcome:
    """A call's replies leave only once it has ended well, so that it can be made again."""
    replies, size = [], 0
    async for reply in call:
        replies.append(reply)
        if (size := size + len(reply) + 64) > REPLY_BYTES:
            call.cancel()
            return ValueError(f"The model's answers to this one packet are above {REPLY_BYTES >> 20} MiB.")
    return replies
