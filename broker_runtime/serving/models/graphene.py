"""Serves a component to Graphene's orchestrator, which has no TLS, no end of a stream and no use for an error.

An error status would end the orchestrator's thread for good, so what fails is logged as a dead letter and passed over.
"""

import dataclasses
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, Queue
from typing import Any, NoReturn

import grpc
import msgspec

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.api.plugin import Rejected
from broker_runtime.data.codec.columns import to_rows
from broker_runtime.data.codec.loads import Tag
from broker_runtime.data.codec.packets import as_it_travels, decode, encode
from broker_runtime.data.dead_letters import DeadLetter, dead_letter
from broker_runtime.engine.member.role import Assignment
from broker_runtime.engine.rpc.descriptors import Descriptors
from broker_runtime.engine.rpc.messages import read_packet, write_packet
from broker_runtime.engine.step.failure import failing_the_run
from broker_runtime.engine.step.output import Output, Result
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.serving.models.graphene_rpcs import GrapheneRpcs, InputRpc, OutputRpc
from broker_runtime.system.process import leave
from broker_runtime.system.signals import heed
from broker_runtime.system.variables import fill

QUEUED = 1024


def serve_graphene(assignment: Assignment) -> NoReturn:
    os.environ.update(fill(assignment.node.env, os.environ))
    component = _Component(assignment, msgspec.json.decode(assignment.placement.graphene, type=GrapheneRpcs))
    handlers = component.handlers()
    options = [("grpc.max_receive_message_length", -1), ("grpc.so_reuseport", 0)]
    generic = grpc.method_handlers_generic_handler(component.rpcs.service, handlers)
    server = grpc.server(ThreadPoolExecutor(2 * len(handlers) + 2), [generic], options=options)
    server.add_insecure_port(assignment.placement.listen)
    server.start()
    logging.info("Serving Graphene's orchestrator on %s", assignment.placement.listen)
    heed(signal.default_int_handler, signal.SIGTERM)
    with suppress(KeyboardInterrupt):
        component.produce()
        server.wait_for_termination()
    component.close()
    leave(0)


class _Component(Output):
    """A brick's results come here, as do a broker's records."""

    def __init__(self, assignment: Assignment, rpcs: GrapheneRpcs) -> None:
        self.rpcs, self._node = rpcs, assignment.node
        self._classes = Descriptors(rpcs.descriptors).message_class
        self._queues: dict[str, Queue[bytes | None]] = {outlet.rpc: Queue(QUEUED) for outlet in rpcs.outlets}
        self._lock = threading.Lock()
        self._in_call = threading.local()
        if self._node.kind == "brick":
            self._step = assignment.step(self)
            return
        self._plugin = plugin = assignment.plugin(os.urandom(8).hex())
        if self._node.kind == "sink":
            self._plugin = type(plugin)(plugin.settings, dataclasses.replace(plugin.context, endless=True, adding=True))
            self._plugin.recover(None)

    def handlers(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for outlet in self.rpcs.outlets:
            found[outlet.rpc] = grpc.unary_unary_rpc_method_handler(partial(self._next, self._queues[outlet.rpc]))
        for inlet in self.rpcs.inlets:
            form = grpc.unary_stream_rpc_method_handler if self.rpcs.answer else grpc.unary_unary_rpc_method_handler
            found[inlet.rpc] = form(partial(self._process, inlet))
        return found

    def produce(self) -> None:
        if self._node.kind == "brick":
            self._step.stream() if self.rpcs.inlets else self._step.producer.produce()
        elif self._node.kind == "broker":
            for chunk in self._plugin.read(None):
                self._reject(chunk.rejected)
                for record in to_rows(chunk.packets) if isinstance(chunk.packets, dict) else chunk.packets:
                    self._route(as_it_travels(record), DEFAULT_PORT)
        for queue in () if self.rpcs.inlets else self._queues.values():
            queue.put(None)

    def close(self) -> None:
        with self._lock, failing_the_run("teardown"):
            (self._step if self._node.kind == "brick" else self._plugin).close()

    def send(self, results: Sequence[Result], tag: Tag, last: bool = True) -> Tag:
        for port, packet in results:
            assert isinstance(packet, bytes)
            self._route(decode(packet), port)
        return tag

    def set_aside(self, letters: list[DeadLetter], tags: Sequence[Tag] = ()) -> None:
        for letter in letters:
            logging.warning("A packet is set aside: %s", msgspec.json.encode(letter).decode())

    def _next(self, queue: Queue[bytes | None], _: bytes, context: grpc.ServicerContext) -> bytes:
        while context.is_active():
            with suppress(Empty):
                if (message := queue.get(timeout=0.5)) is not None:
                    return message
                queue.put(None)
                break
        context.abort(grpc.StatusCode.NOT_FOUND, "There are no more records.")

    def _process(self, inlet: InputRpc, request: bytes, _: grpc.ServicerContext) -> Iterator[bytes] | bytes:
        packet = read_packet(self._classes(inlet.message).FromString(request), inlet.type)
        answers = self._in_call.answers = list[bytes]()
        with self._lock:
            if self._node.kind == "sink":
                self._reject(self._plugin.write([packet]) + self._plugin.settle())
                self._plugin.publish(self._plugin.stage())
            else:
                self._step.consume(Parcel.of([encode(packet)], inlet.port))
        return iter(answers) if self.rpcs.answer else b""

    def _route(self, value: Any, port: str) -> None:
        ways: list[tuple[OutputRpc, Callable[[bytes], None]]]
        ways = [(outlet, self._queues[outlet.rpc].put) for outlet in self.rpcs.outlets if outlet.port == port]
        if self.rpcs.answer and self.rpcs.answer.port == port:
            if hasattr(self._in_call, "answers"):
                ways.append((self.rpcs.answer, self._in_call.answers.append))
            else:
                self._reject([Rejected(value, "It was emitted outside a call, so no answer can carry it.")])
        for outlet, send in ways:
            try:
                send(write_packet(self._classes(outlet.message)(), outlet.type, value).SerializeToString())
            except ValueError as error:
                self._reject([Rejected(value, str(error))])

    def _reject(self, rejected: list[Rejected]) -> None:
        self.set_aside([dead_letter(self._node.name, one.payload, one.cause, one.where) for one in rejected])
