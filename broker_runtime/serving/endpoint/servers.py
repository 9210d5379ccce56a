"""An endpoint's servers, and the thread of their event loop."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Coroutine, Iterator
from functools import cache, partial
from itertools import cycle
from typing import Any
from weakref import WeakSet

import grpc
import msgspec

from broker_runtime.api.types import ANY
from broker_runtime.builtin.brokers.endpoint import BodySize, EndpointSettings
from broker_runtime.data.blueprint import Blueprint, Node
from broker_runtime.engine.member.role import Assignment
from broker_runtime.serving.endpoint.access import Access
from broker_runtime.serving.endpoint.connection import Connection, Connections
from broker_runtime.serving.endpoint.listening import BACKLOG, listen, tls_of
from broker_runtime.serving.endpoint.openapi import document
from broker_runtime.serving.endpoint.paths import WATCHED, documented_reply_type, reply_type, route_of, sharing_port
from broker_runtime.serving.endpoint.payloads import Payloads
from broker_runtime.serving.endpoint.pending import PendingRequests
from broker_runtime.serving.endpoint.refusal import STOPPING, Refusal
from broker_runtime.serving.endpoint.relay import Relay, RelayedLine
from broker_runtime.serving.endpoint.site import Handler, HttpCaller, Site, paths_of

LOOK_EVERY = 0.1  # seconds between looks at the clock, for requests; for connections, at every tenth
LAST_WRITES = 1.0
# A replaced endpoint leaves once no request has come for so long. A cluster's balancers learn of it late.
LINGER, LINGER_ON_CLUSTER, LONGEST_LINGER = 2.0, 10.0, 100.0


class Servers:
    def __init__(self, assignment: Assignment, pending: PendingRequests, loop: asyncio.AbstractEventLoop) -> None:
        node, blueprint, settings = assignment.node, assignment.blueprint, pending.settings
        reply = reply_type(blueprint, node.name)
        self._assignment, self._placement, self._loop, self._pending = assignment, assignment.placement, loop, pending
        self._types, self._tls = (node.gives, reply or ANY), tls_of(settings)
        self._access = Access(settings, self._placement)
        self._site = Site(pending, self._access, *self._contract(blueprint), replies=reply is not None)
        self._front, *self._neighbours = sharing_port(blueprint, node)
        self._connections = Connections()
        self._relayed: WeakSet[RelayedLine] = WeakSet()
        self._to: Callable[[str], Handler] = cache(lambda it: Relay(self._site, self._placement, it, loop).forward)
        self._http: asyncio.AbstractServer | None = None
        self._grpc: grpc.Server | None = None
        self._open = threading.Event()
        threading.Thread(target=loop.run_forever, name="endpoint", daemon=True).start()

    def open(self) -> None:
        settings, is_local = self._pending.settings, bool(self._placement.root)
        if settings.grpc_port:
            from broker_runtime.serving.endpoint.grpc_server import Flow, start_grpc

            flow, shared = Flow(self._pending, self._loop, *self._types), is_local and self._is_replaceable()
            self._grpc = start_grpc(self._pending, self._access, self._assignment.descriptors, flow, shared)
        self._run(self._listen())
        self._open.set()
        if not self._placement.replica:
            logging.info(
                "Listening on %s://%s%s%s.%s",
                "https" if settings.cert_file else "http",
                self._access.address(settings.port) if is_local else f"localhost:{settings.port}",
                settings.route.rstrip("/"),
                f", and for gRPC on port {settings.grpc_port}" if self._grpc else "",
                "" if settings.public or settings.token else " `compose token FILE` shows the token.",
            )

    def meet(self, addresses: dict[str, str]) -> None:
        """Learn where the others on its port are in this generation."""
        node, placement = self._assignment.node, self._placement
        if node.name != self._front.name:
            return
        self._site.neighbours = {
            path: (_in_turn([self._to(addresses[member]) for member in other.members]), _body_limit(other))
            for other in self._neighbours
            for path in paths_of(route_of(other))
            if path != b"/health"
        }
        # Docker publishes a port for one container alone. Elsewhere callers reach each replica directly.
        if not (placement.root or placement.replica or "KUBERNETES_SERVICE_HOST" in os.environ):
            self._site.share_with([self._to(addresses[member]) for member in node.members[1:]])

    def retype(self, blueprint: Blueprint) -> None:
        """Follow the types of a new version. Docker gives a port to one container alone, so there an endpoint stays."""

        async def change() -> None:
            self._site.retype(*self._contract(blueprint))

        self._run(change())

    def serve_relay(self, requests: Iterator[bytes]) -> Iterator[bytes]:
        self._open.wait()
        line = RelayedLine(self._site, self._loop)
        self._loop.call_soon_threadsafe(self._relayed.add, line)
        return line.serve(requests)

    def close(self, successor: str) -> None:
        if self._grpc and successor:
            self._grpc.stop(LAST_WRITES)
        if self._open.is_set():
            self._run(self._make_way(successor) if successor else self._see_off())
        if self._grpc:
            self._grpc.stop(LAST_WRITES).wait()

    def _contract(self, blueprint: Blueprint) -> tuple[Payloads, dict[str, Any]]:
        node = blueprint.node(self._assignment.node.name)
        payloads, reply = Payloads(node.gives, node.mapping), documented_reply_type(blueprint, node.name)
        return payloads, document(blueprint.name, payloads.type, reply, self._pending.settings)

    def _is_replaceable(self) -> bool:
        return self._assignment.node.replicas > 1 or bool(os.environ.get(WATCHED))

    async def _listen(self) -> None:
        self._look_at_clock(0)
        if self._assignment.node.name == self._front.name:
            listener = listen(self._access, self._pending.settings.port, self._placement)
            connection = partial(Connection, self._site, self._connections)
            self._http = await self._loop.create_server(connection, sock=listener, ssl=self._tls, backlog=BACKLOG)

    def _look_at_clock(self, turn: int) -> None:
        self._loop.call_later(LOOK_EVERY, self._look_at_clock, turn + 1)
        self._connections.now = self._loop.time()
        self._pending.time_out()
        for connection in () if turn % 10 else list(self._connections):
            connection.check_times()

    async def _make_way(self, successor: str) -> None:
        site, now = self._site, self._loop.time
        site.successor, self._connections.closing = self._to(successor), True
        for caller in self._pending.withdraw_all():
            site.pass_on(caller.exchange) if isinstance(caller, HttpCaller) else caller.refuse(Refusal(503, STOPPING))
        if self._http and self._placement.root:
            self._http.close()
        linger, last_at, give_up_at = (
            LINGER if self._placement.root else LINGER_ON_CLUSTER,
            now(),
            now() + LONGEST_LINGER,
        )
        while now() < give_up_at and (now() < last_at + linger or self._is_busy()):
            last_at, site.has_passed_on = now() if site.has_passed_on else last_at, False
            await asyncio.sleep(LOOK_EVERY)
        await self._see_off()

    async def _see_off(self) -> None:
        self._pending.give_up()
        self._connections.closing, deadline = True, self._loop.time() + LAST_WRITES
        while self._is_busy() and self._loop.time() < deadline:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.05 if self._relayed else 0)  # its last words are still with gRPC

    def _is_busy(self) -> bool:
        return any(it.is_busy for it in self._connections) or any(it.is_busy for it in self._relayed)

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()


def _in_turn(handlers: list[Handler]) -> Handler:
    turns = cycle(handlers)
    return lambda exchange: next(turns)(exchange)


def _body_limit(endpoint: Node) -> int:
    """A variable's value is known only to the endpoint that names it, which checks again."""
    try:
        return int(EndpointSettings.read({"max_body": endpoint.settings["max_body"]}).max_body)
    except (KeyError, msgspec.ValidationError):
        return int(BodySize.MOST if "max_body" in endpoint.settings else EndpointSettings().max_body)
