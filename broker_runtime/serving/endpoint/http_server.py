"""JSON over HTTP."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from broker_runtime.encoding.json_text import encode
from broker_runtime.errors import RunError
from broker_runtime.serving.endpoint.access import Access
from broker_runtime.serving.endpoint.payloads import Payloads
from broker_runtime.serving.endpoint.pending import STOPPING, PendingRequests, Refusal

BACKLOG = 1024
IDLE_SECONDS = 620  # longer than load balancers keep a connection, which they would otherwise find closed
LAST_WRITES = 1.0
_READS: tuple[str, ...] = ("GET", "HEAD")
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}

Route = tuple[tuple[str, ...], Callable[[web.BaseRequest], Awaitable[web.Response]]]


class HttpServer:
    def __init__(
        self, pending: PendingRequests, access: Access, payloads: Payloads, openapi: dict[str, Any], replies: bool
    ) -> None:
        self._pending, self._access, self._payloads, self._openapi = pending, access, payloads, openapi
        self._settings = pending.settings
        posts = {"/": self._one, "/all": self._all} if replies else {"/": self._hand_in}
        self._routes: dict[str, Route] = {path: (("POST",), handler) for path, handler in posts.items()}
        self._routes |= {"/openapi.json": (_READS, self._contract), "/health": (_READS, self._health)}

    async def start(self) -> None:
        logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
        # An Application, with its router and middleware, would only add to the cost of each request.
        server = web.Server(self._handle, access_log=None, auto_decompress=False, keepalive_timeout=IDLE_SECONDS)
        self._runner = web.ServerRunner(server, shutdown_timeout=LAST_WRITES)
        await self._runner.setup()
        await web.SockSite(self._runner, self._listen(), ssl_context=self._tls(), backlog=BACKLOG).start()

    async def stop(self) -> None:
        await self._runner.cleanup()

    def _listen(self) -> socket.socket:
        host, port = self._access.host, self._settings.port
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            return socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
        except (OSError, ValueError) as error:
            address = self._access.address(port)
            raise RunError(f'Cannot listen on {address}: {error}. Free it, or change "port" or "host".') from None

    def _tls(self) -> ssl.SSLContext | None:
        if not self._settings.cert_file:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self._settings.cert_file, self._settings.key_file, password="")
        except OSError as error:
            raise RunError(f'"cert_file" and "key_file" are no certificate and its key in plain PEM: {error}') from None
        return context

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        methods, handler = self._routes.get(request.path, ((), None))
        try:
            if request.path != "/health":
                self._access.check(request.headers.get("Authorization", ""))
            if handler and request.method in methods:
                return await handler(request)
        except Refusal as refusal:
            body = {"error": str(refusal), **({"field": refusal.field} if refusal.field else {})}
            return _json(body, refusal.status, _HEADERS.get(refusal.status))
        lost = {"error": "There is no such route. POST JSON to /, or see /openapi.json."}
        return _json(lost, 405, {"Allow": ", ".join(methods)}) if handler else _json(lost, 404)

    async def _one(self, request: web.BaseRequest) -> web.Response:
        replies = await self._ask(request)
        if len(replies) > 1:
            raise Refusal(500, f"The request gave {len(replies)} replies. Call /all to get any number.")
        return _json(replies[0]) if replies else web.Response(status=204)

    async def _all(self, request: web.BaseRequest) -> web.Response:
        return _json(await self._ask(request))

    async def _hand_in(self, request: web.BaseRequest) -> web.Response:
        await self._ask(request)
        return web.Response(status=202)

    async def _contract(self, request: web.BaseRequest) -> web.Response:
        return _json(self._openapi)

    async def _health(self, request: web.BaseRequest) -> web.Response:
        if self._pending.closed:
            raise Refusal(503, STOPPING)
        return _json({"status": "serving"})

    async def _ask(self, request: web.BaseRequest) -> list[Any]:
        size = request.content_length
        if size and size > self._settings.max_body:
            raise self._too_large()
        with self._pending.admit(self._settings.max_body if size is None else size):
            return await self._pending.ask(self._payloads.packet(await self._body(request)))

    async def _body(self, request: web.BaseRequest) -> bytes:
        try:
            body = request.content.read_nowait() if request.content.is_eof() else await self._awaited_body(request)
        except TimeoutError:
            raise Refusal(408, f"The body did not arrive within {self._settings.timeout:g} s.") from None
        except (OSError, HttpProcessingError, web.RequestPayloadError):
            raise Refusal(400, "The body was cut short.") from None
        if len(body) > self._settings.max_body:
            raise self._too_large()
        return body

    async def _awaited_body(self, request: web.BaseRequest) -> bytes:
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = bytearray()
        async with asyncio.timeout(self._settings.timeout):
            while len(body) <= self._settings.max_body and (part := await request.content.readany()):
                body += part
        return bytes(body)

    def _too_large(self) -> Refusal:
        return Refusal(413, f'The body is larger than {self._settings.max_body} bytes, the endpoint\'s "max_body".')


def _json(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    try:
        body = encode(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise Refusal(500, f"The reply cannot be written as JSON: {error}.") from None
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")


def _is_our_fault(record: logging.LogRecord) -> bool:
    """The report of a malformed request quotes it, token and all."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))
