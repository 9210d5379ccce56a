"""Calls a brick that has no inputs."""

import itertools
import logging
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.data.blueprint import Node
from broker_runtime.engine.step.brick_state import BrickState, Savepoint
from broker_runtime.engine.step.emitter import Emitter
from broker_runtime.engine.step.failure import failing_the_run
from broker_runtime.engine.step.held import HeldOutput
from broker_runtime.engine.step.instance import Instance
from broker_runtime.engine.step.output import Output
from broker_runtime.engine.step.passing import Passing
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
        passing: Passing,
    ) -> None:
        self._instance, self._node, self._emitter, self._output = instance, node, emitter, output
        self._state, self._sleep, self._passing = state, sleep, passing
        self._held = output if isinstance(output, HeldOutput) else None
        self._retries, self._failures = node.on_error.retries if node.live else 0, 0
        self._savepoint: Savepoint | None = None
        self._woken = threading.Event()

    def produce(self, at_position: Callable[[], None] | None = None, polls: float = math.inf) -> None:
        """Call an inlet, once or as its `poll` says. `at_position` runs wherever its state covers what it has sent."""
        adapter, held = self._instance.adapter, self._held
        self._at_position = at_position or (held.release if held else lambda: None)
        adapter.on_checkpoint = self._checkpoint if self._retries else self._at_position
        self._emitter.stream()
        with failing_the_run("process"):
            if held and held.holding:
                adapter.checkpoint()
            if self._node.poll is None:
                return self._call_until_it_returns()
            for calls in itertools.count(1):
                self._call_until_it_returns()
                adapter.checkpoint()
                if calls >= polls or self._woken.wait(self._node.poll) or adapter.terminated:
                    return

    def wake(self) -> None:
        """Poll no more. Any thread may call this."""
        self._woken.set()

    def state_names(self) -> list[str]:
        return self._state.names() if self._state else []

    def produce_on_demand(self) -> Iterator[None]:
        """Call an inlet, and take one of its results at each turn."""
        self._emitter.stream()
        with failing_the_run("process"):
            result = self._instance.caller(DEFAULT_PORT)(None)
            for one in result if isinstance(result, Iterator) else [result]:
                self._deliver(one)
                yield

    def _checkpoint(self) -> None:
        self._at_position()
        if self._held and self._held.holding:
            self._savepoint, self._failures = self._state.savepoint() if self._state else None, 0

    def _call_until_it_returns(self) -> None:
        """A live inlet is called again after it raises, as often in a row as `retries` allows."""
        while True:
            try:
                return self._call_inlet()
            except RunError:
                raise
            except Exception as error:
                if self._failures >= self._retries or not self._back_to_position():
                    raise
                logging.warning("process raised, and is called again:\n%s", users_traceback(error))
            self._sleep(backoff(self._failures, self._node.on_error.backoff))
            self._failures += 1

    def _back_to_position(self) -> bool:
        """Returns False where its state cannot be put back."""
        if not (self._held and self._held.holding):
            return True
        self._held.discard()
        if self._state and self._savepoint:
            self._state.undo(self._savepoint)
        return self._savepoint is not None or not self.state_names()

    def _call_inlet(self) -> None:
        self._deliver(self._passing.send_each(self._instance.caller(DEFAULT_PORT)(None)))

    def _deliver(self, result: Any) -> None:
        (self._emitter.deliver_batch if self._instance.shape.batch else self._emitter.deliver_at_once)(result)
