"""An endpoint's servers, and the thread of their event loop."""

import asyncio
import logging
import threading
from collections.abc import Coroutine
from typing import Any

import grpc

from broker_runtime.api.types import ANY
from broker_runtime.engine.member.role import Assignment
from broker_runtime.serving.endpoint.access import Access
from broker_runtime.serving.endpoint.http_server import LAST_WRITES, HttpServer
from broker_runtime.serving.endpoint.openapi import document
from broker_runtime.serving.endpoint.paths import reply_type
from broker_runtime.serving.endpoint.payloads import Payloads
from broker_runtime.serving.endpoint.pending import PendingRequests

LAST_ANSWERS = 0.5  # seconds for replies that were on their way back when the run ended


class Servers:
    def __init__(self, assignment: Assignment, pending: PendingRequests) -> None:
        node, blueprint = assignment.node, assignment.blueprint
        reply, payloads = reply_type(blueprint, node.name), Payloads(node.gives, node.mapping)
        self.loop = asyncio.new_event_loop()
        self._pending, self._descriptors, self._types = pending, assignment.descriptors, (node.gives, reply or ANY)
        self._access = Access(pending.settings, assignment.placement)
        self._local = bool(assignment.placement.root)
        openapi = document(blueprint.name, payloads.type, reply, pending.settings.public)
        self._http = HttpServer(pending, self._access, payloads, openapi, replies=reply is not None)
        self._grpc: grpc.Server | None = None
        self._open = False
        threading.Thread(target=self.loop.run_forever, name="endpoint", daemon=True).start()

    def open(self) -> None:
        settings = self._pending.settings
        if settings.grpc_port:
            from broker_runtime.serving.endpoint.grpc_server import Flow, start_grpc

            flow = Flow(self._pending, self.loop, *self._types)
            self._grpc = start_grpc(self._pending, self._access, self._descriptors, flow)
        self._run(self._http.start())
        self._open = True
        address = self._access.address(settings.port) if self._local else f"localhost:{settings.port}"
        logging.info(
            "Listening on %s://%s%s.%s",
            "https" if settings.cert_file else "http",
            address,
            f", and for gRPC on port {settings.grpc_port}" if self._grpc else "",
            "" if settings.public or settings.token else " `compose token FILE` shows the token.",
        )

    def close(self) -> None:
        if self._open:
            self._run(self._see_off())
        if self._grpc:
            self._grpc.stop(LAST_WRITES).wait()

    async def _see_off(self) -> None:
        self._pending.close()
        deadline = self.loop.time() + LAST_ANSWERS
        while self._pending.callers and self.loop.time() < deadline:
            await asyncio.sleep(0.01)
        self._pending.give_up()
        await self._http.stop()

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self.loop).result()
