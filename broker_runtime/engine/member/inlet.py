"""A brick without inputs, called once."""

import logging
import threading
import time
from collections.abc import Iterator
from typing import Any

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.engine.member.hosted_brick import HostedBrick, failing_the_run
from broker_runtime.engine.member.role import Assignment, Declined, Outlets, Source
from broker_runtime.engine.step.results import addressed
from broker_runtime.engine.wire.frames import PACKET_LIMIT
from broker_runtime.engine.wire.outbox import Port
from broker_runtime.errors import RunError
from broker_runtime.system.logs import users_traceback

NEXT_PACKET_PATIENCE = 0.02  # state is most surely whole while the inlet is handing over a packet
RETURN_PATIENCE = 2.0


class Inlet(HostedBrick, Source):
    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        self.outlives_generations = self.node.live
        self._returned = threading.Event()
        self._ended = False

    @property
    def can_checkpoint(self) -> bool:
        # A finite generator has no position; its run has published nothing, and can start over.
        return self.node.live and not self._ended

    def produce(self) -> bool:
        self.emitter.inlet = True
        self.emitter.release_loose()
        if self.last_sent:
            self._skip_echo()
        try:
            with failing_the_run("process"):
                self._call_with_retries()
        finally:
            self._returned.set()
        self._ended = not self.instance.adapter.terminated
        return self._ended

    def progress(self) -> object:
        return self.instance.host and self.instance.host.progress()

    def pause(self, stopping: bool) -> None:
        if stopping:
            self.terminate()
            if not self.instance.shape.yields:
                self._returned.wait(RETURN_PATIENCE)
        self.outbox.pause(0 if self._returned.is_set() else NEXT_PACKET_PATIENCE)

    def snapshot(self, finished: bool) -> bytes:
        if not (finished or self.can_checkpoint):
            raise Declined
        if self.instance.shape.yields or not self._returned.is_set():
            self.last_sent |= {name: port.last for name, port in self.outbox.ports.items() if port.last}
        else:
            self.last_sent = {}
        return super().snapshot(finished)

    def _call_with_retries(self) -> None:
        policy = self.node.on_error
        for attempt in range(policy.retries if self.node.live else 0):
            try:
                return self._call()
            except RunError:
                raise
            except Exception as error:
                logging.warning("process raised, and is called again:\n%s", users_traceback(error))
                time.sleep(policy.backoff * 2 ** min(attempt, 6))
        self._call()

    def _call(self) -> None:
        result = self.instance.caller(DEFAULT_PORT)(None)
        if self.instance.shape.batch:
            self.emitter.deliver_batch(result)
        elif isinstance(result, Iterator):
            self._send_each(result)
        else:
            self.emitter.deliver(result)

    def _send_each(self, results: Iterator[Any]) -> None:
        """The hot loop. Whatever is not a plain payload for the default port takes the general path."""
        emitter, flush = self.emitter, self.outbox.flush
        port = self.outbox.ports.get(DEFAULT_PORT) or Port(DEFAULT_PORT)
        append, size = port.buffer.append, 0
        usual, pack = None, emitter.encoder(dict)
        for result in results:
            if result.__class__ is usual:
                try:
                    data = pack(result)
                except Exception:
                    emitter.emit(result, DEFAULT_PORT)
                    continue
                size += len(data)
                if size <= port.budget:
                    append(data)
                    continue
                if len(data) <= PACKET_LIMIT:
                    append(data)
                    flush()
                    size = 0
                    continue
            for value, name in addressed(result):
                emitter.emit(value, name)
            if port.routes and result is not None and not isinstance(result, tuple | Iterator):
                usual = result.__class__
                pack = emitter.encoder(usual)

    def _skip_echo(self) -> None:
        """An inlet that moves its counter on after sending was saved just before that, and so sends it again."""
        emitter, send, echoes = self.emitter, self.emitter.send, dict(self.last_sent)

        def send_unless_echo(port: Port, item: Any) -> None:
            del emitter.send
            if echoes.get(port.name) != (item if isinstance(item, bytes) else item.parts[0]):
                send(port, item)

        emitter.send = send_unless_echo  # type: ignore[method-assign]
