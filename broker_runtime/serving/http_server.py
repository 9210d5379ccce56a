"""JSON over HTTP."""

import asyncio
import logging
import socket
import ssl
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from broker_runtime.encoding.json_text import encode
from broker_runtime.errors import RunError
from broker_runtime.serving.access import Access
from broker_runtime.serving.desk import STOPPING, Desk, Refusal
from broker_runtime.serving.payloads import Payloads

BACKLOG = 1024
IDLE_SECONDS = 620  # longer than load balancers keep a connection, which they would otherwise find closed
LAST_WRITES = 1.0
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class HttpServer:
    def __init__(self, desk: Desk, access: Access, payloads: Payloads, openapi: dict[str, Any], replies: bool) -> None:
        self._desk, self._access, self._payloads, self._openapi = desk, access, payloads, openapi
        self._settings = desk.settings
        self._replies = replies

    async def start(self) -> None:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            return await self._guarded(request, handler)

        app = web.Application(middlewares=[guard], client_max_size=self._settings.max_body + 1)
        app.router.add_post("/", self._one if self._replies else self._hand_in)
        if self._replies:
            app.router.add_post("/all", self._all)
        app.router.add_get("/openapi.json", self._contract)
        app.router.add_get("/health", self._health)
        logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
        self._runner = web.AppRunner(
            app, access_log=None, auto_decompress=False, keepalive_timeout=IDLE_SECONDS, shutdown_timeout=LAST_WRITES
        )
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

    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path != "/health":
                self._access.check(request.headers.get("Authorization", ""))
            return await handler(request)
        except Refusal as refusal:
            body = {"error": str(refusal), **({"field": refusal.field} if refusal.field else {})}
            return _json(body, refusal.status, _HEADERS.get(refusal.status))
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
            allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
            return _json({"error": f"{error.reason}. POST JSON to /, or see /openapi.json."}, error.status, allowed)

    async def _one(self, request: web.Request) -> web.Response:
        replies = await self._ask(request)
        if len(replies) > 1:
            raise Refusal(500, f"The request gave {len(replies)} replies. Call /all to get any number.")
        return _json(replies[0]) if replies else web.Response(status=204)

    async def _all(self, request: web.Request) -> web.Response:
        return _json(await self._ask(request))

    async def _hand_in(self, request: web.Request) -> web.Response:
        await self._ask(request)
        return web.Response(status=202)

    async def _contract(self, request: web.Request) -> web.Response:
        return _json(self._openapi)

    async def _health(self, request: web.Request) -> web.Response:
        if self._desk.closed:
            raise Refusal(503, STOPPING)
        return _json({"status": "serving"})

    async def _ask(self, request: web.Request) -> list[Any]:
        size = request.content_length
        if size and size > self._settings.max_body:
            raise self._too_large()
        with self._desk.admit(self._settings.max_body if size is None else size):
            return await self._desk.ask(self._payloads.packet(await self._body(request)))

    async def _body(self, request: web.Request) -> bytes:
        try:
            async with asyncio.timeout(None if request.content.is_eof() else self._settings.timeout):
                body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            raise self._too_large() from None
        except TimeoutError:
            raise Refusal(408, f"The body did not arrive within {self._settings.timeout:g} s.") from None
        except (OSError, HttpProcessingError, web.RequestPayloadError):
            raise Refusal(400, "The body was cut short.") from None
        if len(body) > self._settings.max_body:
            raise self._too_large()
        return body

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
