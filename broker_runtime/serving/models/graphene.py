"""Serves a component to Graphene's orchestrator, which has no TLS, no end of a stream and no use for an error.

An error status would end the orchestrator's thread for good, so what fails is logged as a dead letter and passed over.
"""

import dataclasses
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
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
from broker_runtime.data.dead_letters import dead_letter
from broker_runtime.engine.member.hosted_brick import failing_the_run, instance_for
from broker_runtime.engine.member.role import Assignment
from broker_runtime.engine.rpc.descriptors import Descriptors
from broker_runtime.engine.rpc.messages import read_packet, write_packet
from broker_runtime.engine.step.direct import DirectCaller, as_it_travels
from broker_runtime.errors import RunError
from broker_runtime.serving.models.face import Face, Inlet, Outlet
from broker_runtime.system.logs import users_traceback
from broker_runtime.system.process import leave
from broker_runtime.system.signals import heed
from broker_runtime.system.variables import fill

QUEUED = 1024


def serve_graphene(assignment: Assignment) -> NoReturn:
    os.environ.update(fill(assignment.node.env, os.environ))
    component = _Component(assignment, msgspec.json.decode(assignment.placement.graphene, type=Face))
    handlers = component.handlers()
    options = [("grpc.max_receive_message_length", -1), ("grpc.so_reuseport", 0)]
    generic = grpc.method_handlers_generic_handler(component.face.service, handlers)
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


class _Component:
    def __init__(self, assignment: Assignment, face: Face) -> None:
        self.face, self._node = face, assignment.node
        self._classes = Descriptors(face.descriptors).message_class
        self._queues: dict[str, Queue[bytes | None]] = {outlet.rpc: Queue(QUEUED) for outlet in face.outlets}
        self._lock = threading.Lock()
        self._in_call = threading.local()
        if self._node.kind == "brick":
            self._instance = instance_for(assignment, self._emit)
            self._caller = DirectCaller(self._instance, self._node.takes)
            return
        self._plugin = plugin = assignment.plugin(os.urandom(8).hex())
        if self._node.kind == "sink":
            self._plugin = type(plugin)(plugin.settings, dataclasses.replace(plugin.context, endless=True, adding=True))
            self._plugin.recover(None)

    def handlers(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for outlet in self.face.outlets:
            found[outlet.rpc] = grpc.unary_unary_rpc_method_handler(partial(self._next, self._queues[outlet.rpc]))
        for inlet in self.face.inlets:
            form = grpc.unary_stream_rpc_method_handler if self.face.answer else grpc.unary_unary_rpc_method_handler
            found[inlet.rpc] = form(partial(self._process, inlet))
        return found

    def produce(self) -> None:
        if self.face.inlets:
            return
        if self._node.kind == "brick":
            with failing_the_run("process"):
                for value, port in self._caller.generate():
                    self._emit(value, port)
        else:
            for chunk in self._plugin.read(None):
                self._set_aside(chunk.rejected)
                for record in to_rows(chunk.packets) if isinstance(chunk.packets, dict) else chunk.packets:
                    self._emit(record, DEFAULT_PORT)
        for queue in self._queues.values():
            queue.put(None)

    def close(self) -> None:
        with self._lock, failing_the_run("teardown"):
            self._instance.call_hook("teardown") if self._node.kind == "brick" else self._plugin.close()

    def _next(self, queue: Queue[bytes | None], _: bytes, context: grpc.ServicerContext) -> bytes:
        while context.is_active():
            with suppress(Empty):
                if (message := queue.get(timeout=0.5)) is not None:
                    return message
                queue.put(None)
                break
        context.abort(grpc.StatusCode.NOT_FOUND, "There are no more records.")

    def _process(self, inlet: Inlet, request: bytes, _: grpc.ServicerContext) -> Iterator[bytes] | bytes:
        packet = read_packet(self._classes(inlet.message).FromString(request), inlet.type)
        answers: list[bytes] = []
        with self._lock:
            if self._node.kind == "sink":
                self._set_aside(self._plugin.write([packet]))
                self._plugin.publish(self._plugin.stage())
            else:
                for value, port in self._results(packet, inlet.port):
                    self._route(value, port, answers.append)
        return iter(answers) if self.face.answer else b""

    def _results(self, packet: Any, port: str) -> list[tuple[Any, str]]:
        results: list[tuple[Any, str]] = []
        self._in_call.results = results
        try:
            for value, name in self._caller.call(packet, port):
                self._emit(value, name)
        except RunError:
            raise
        except Exception as error:
            self._set_aside([Rejected(packet, users_traceback(error))])
            return []
        finally:
            self._in_call.results = None
        return results

    def _emit(self, value: Any, port: str) -> None:
        if (results := getattr(self._in_call, "results", None)) is not None:
            results.append((as_it_travels(value), port))
        else:
            cause = "It was emitted outside a call, so no answer can carry it."
            self._route(as_it_travels(value), port, lambda _: self._set_aside([Rejected(value, cause)]))

    def _route(self, value: Any, port: str, answer: Callable[[bytes], None]) -> None:
        ways: list[tuple[Outlet, Callable[[bytes], None]]] = [(self.face.answer, answer)] if self.face.answer else []
        ways += [(outlet, self._queues[outlet.rpc].put) for outlet in self.face.outlets]
        for outlet, send in (way for way in ways if way[0].port == port):
            try:
                send(write_packet(self._classes(outlet.message)(), outlet.type, value).SerializeToString())
            except ValueError as error:
                self._set_aside([Rejected(value, str(error))])

    def _set_aside(self, rejected: list[Rejected]) -> None:
        for one in rejected:
            letter = dead_letter(self._node.name, one.payload, one.cause, one.where)
            logging.warning("A packet is set aside: %s", msgspec.json.encode(letter).decode())
