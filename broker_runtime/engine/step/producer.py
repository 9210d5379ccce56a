"""Calls a brick that has no inputs."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.data.blueprint import Node
from broker_runtime.data.codec.loads import PACKET_LIMIT
from broker_runtime.engine.step.brick_state import BrickState
from broker_runtime.engine.step.emitter import Emitter, encoder
from broker_runtime.engine.step.failure import failing_the_run
from broker_runtime.engine.step.instance import Instance
from broker_runtime.engine.step.output import Buffer, Output
from broker_runtime.errors import RunError
from broker_runtime.system.logs import users_traceback
from broker_runtime.system.retry import backoff


class Producer:
    def __init__(
        self,
        instance: Instance,
        node: Node,
        emitter: Emitter,
        output: Output,
        state: BrickState | None,
        sleep: Callable[[float], None],
    ) -> None:
        self._instance, self._node, self._emitter, self._output = instance, node, emitter, output
        self._state, self._sleep = state, sleep

    def produce(self) -> None:
        """Call an inlet. A live one is called again after it raises, as often as `retries` allows."""
        node = self._node
        self._emitter.stream()
        with failing_the_run("process"):
            for attempt in range(node.on_error.retries if node.live else 0):
                try:
                    return self._call_inlet()
                except RunError:
                    raise
                except Exception as error:
                    logging.warning("process raised, and is called again:\n%s", users_traceback(error))
                    self._sleep(backoff(attempt, node.on_error.backoff))
            self._call_inlet()

    def produce_on_demand(self) -> Iterator[None]:
        """Call an inlet, and take one of its results at each turn."""
        self._emitter.stream()
        with failing_the_run("process"):
            result = self._instance.caller(DEFAULT_PORT)(None)
            for one in result if isinstance(result, Iterator) else [result]:
                self._deliver(one)
                yield

    def _call_inlet(self) -> None:
        result = self._instance.caller(DEFAULT_PORT)(None)
        if isinstance(result, Iterator) and not self._instance.shape.batch and (buffer := self._output.buffer()):
            self._send_each(result, buffer)
        else:
            self._deliver(result)

    def _deliver(self, result: Any) -> None:
        (self._emitter.deliver_batch if self._instance.shape.batch else self._emitter.deliver)(result)

    def _send_each(self, results: Iterator[Any], buffer: Buffer) -> None:
        """The hot loop. Whatever is not a usual payload for the default port takes the general path."""
        append, flush, size = buffer.buffer.append, self._output.flush, 0
        usual, encode = None, encoder(dict)
        for result in results:
            if result.__class__ is usual:
                try:
                    data = encode(result)
                except Exception:
                    self._emitter.deliver(result)
                    continue
                size += len(data)
                if size <= buffer.budget:
                    append(data)
                    continue
                if len(data) <= PACKET_LIMIT:
                    append(data)
                    flush()
                    size = 0
                    continue
            self._emitter.deliver(result)
            if self._emitter.goes_straight(result):
                usual = result.__class__
                encode = encoder(usual)
