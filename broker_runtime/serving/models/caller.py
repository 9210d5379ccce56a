"""An rpc that takes one message. It is called by a brick of ours, and so has all that bricks have."""

import asyncio
import dataclasses
import logging
import time
from collections.abc import AsyncIterator
from typing import Any

import grpc
from msgspec.structs import replace

from broker_runtime.data.dead_letters import Undeliverable
from broker_runtime.engine.member.hosted_brick import Processor
from broker_runtime.engine.member.role import Assignment, Outlets
from broker_runtime.errors import RunError
from broker_runtime.serving.models.model import CallFailed, Model
from broker_runtime.serving.models.settings import settings_of
from broker_runtime.system.retry import backoff

MOST_DEATHS = 3  # of the model, each with the same packet alone in its hands
REPLY_BYTES = 256 << 20  # of one call that streams

Outcome = list[bytes] | Exception


class Caller(Processor):
    KEEPS_STATE = False

    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        node = replace(assignment.node, in_flight=settings_of(assignment.node).in_flight)
        brick = type("ModelCalls", (_ModelCalls,), {"model": Model(assignment)})
        super().__init__(dataclasses.replace(assignment, node=node, load_brick=lambda: brick), outlets)

    def fingerprint(self) -> str:
        return ""  # the model writes to its shared folder


class _ModelCalls:
    model: Model

    def setup(self) -> None:
        self._calls = self._troubled = 0
        self._usual, self._alone = asyncio.Event(), asyncio.Lock()
        self._usual.set()

    async def process(self, packet: Any) -> AsyncIterator[Any]:
        request = self.model.request(packet)
        await self._usual.wait()
        outcome = await self._call(request)
        if isinstance(outcome, CallFailed) and outcome.is_down:
            outcome = await self._call_alone(request)
        if isinstance(outcome, Exception):
            raise Undeliverable(packet, str(outcome))
        kept = {name: packet[name] for name in self.model.settings.keep}
        for reply in () if self.model.settings.gives_nothing else outcome:
            yield kept | self.model.packet(reply) if kept else self.model.packet(reply)

    def teardown(self) -> None:
        self.model.close()

    async def _call(self, request: bytes) -> Outcome:
        self._calls += 1
        try:
            call = self.model.async_call(request)
            return await _gathered(call) if self.model.settings.reply_stream else [await call]
        except grpc.RpcError as error:
            return self.model.failure(error)
        finally:
            self._calls -= 1

    async def _call_alone(self, request: bytes) -> Outcome:
        """When the model is gone, each open call is tried again with no other in flight."""
        self._troubled += 1
        self._usual.clear()
        try:
            async with self._alone:
                while self._calls:
                    await asyncio.sleep(0.01)
                return await self._outlast_absence(request)
        finally:
            self._troubled -= 1
            if not self._troubled:
                self._usual.set()

    async def _outlast_absence(self, request: bytes) -> Outcome:
        deadline, deaths, tries = time.monotonic() + self.model.patience, 0, 0
        while isinstance(outcome := await self._call(request), CallFailed) and outcome.is_down:
            if (deaths := deaths + outcome.cut_off) == MOST_DEATHS:
                self.model.connect(deadline)
                return ValueError(f"The model died {MOST_DEATHS} times on this packet.")
            if time.monotonic() > deadline:
                raise RunError(f"The model at {self.model.address} stays unavailable. {outcome}")
            if not tries:
                logging.warning("The model is gone; calling again once it is back.")
            await asyncio.sleep(backoff(tries, 0.1, 2.0))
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
