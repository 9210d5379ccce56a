"""What an endpoint answers over HTTP, at which path."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

from broker_runtime.data.codec.packets import decode
from broker_runtime.encoding.json_text import encode
from broker_runtime.serving.endpoint import framing, openai_api, page
from broker_runtime.serving.endpoint.access import Access
from broker_runtime.serving.endpoint.connection import too_large
from broker_runtime.serving.endpoint.exchange import Exchange
from broker_runtime.serving.endpoint.framing import JSON, Framing
from broker_runtime.serving.endpoint.payloads import Payloads
from broker_runtime.serving.endpoint.pending import PendingRequests
from broker_runtime.serving.endpoint.refusal import STOPPING, Refusal

OFF_THE_LOOP = 256 << 10  # a larger body is read on a thread, so that others do not wait for all of it
WORTH_SHARING = 4 << 10  # a smaller body is read sooner than it is passed to another replica
_HEADERS = {401: b"WWW-Authenticate: Bearer\r\n", 503: b"Retry-After: 1\r\n"}
_PREFLIGHT = (
    b"Access-Control-Allow-Methods: GET, POST\r\nAccess-Control-Allow-Headers: Authorization, *\r\n"
    b"Access-Control-Max-Age: 600\r\n"
)

Handler = Callable[[Exchange], None]


def paths_of(route: str) -> list[bytes]:
    base = route.rstrip("/")
    return [path.encode() for path in (route, f"{base}/all", f"{base}/openapi.json", f"{base}/health")]


class Site:
    def __init__(
        self, pending: PendingRequests, access: Access, payloads: Payloads, openapi: dict[str, Any], replies: bool
    ) -> None:
        settings = self._settings = pending.settings
        self.admission, self.timeout = pending.admission, float(settings.timeout)
        self.pending, self._access, self._payloads, self._openapi = pending, access, payloads, encode(openapi)
        self._one, every, self._contract, health = paths_of(settings.route)
        self._health = {health, b"/health"}
        self._most, self._speaks_openai = int(settings.max_body), settings.format != "json"
        self._errors = openai_api.OpenAI() if self._speaks_openai else Framing()
        self._negotiates = replies and not settings.content_type
        framings: dict[bytes, Framing] = {self._one: Framing(), every: framing.Array()}
        if not replies:
            framings = {self._one: framing.Acknowledgement()}
        elif media := settings.content_type:
            framings = {self._one: framing.Content(media, False), every: framing.Content(media, True)}
        elif self._speaks_openai:
            del framings[every]
        self._posts: dict[bytes, Handler] = {path: partial(self._ask, it) for path, it in framings.items()}
        self.neighbours: dict[bytes, tuple[Handler, int]] = {}  # by path, who else on this port has it, and its limit
        self.successor: Handler | None = None
        self.has_passed_on = False
        self._turns: cycle[Handler | None] | None = None

    def retype(self, payloads: Payloads, openapi: dict[str, Any]) -> None:
        """The requests that wait are read again."""
        earlier, self._payloads, self._openapi = self._payloads, payloads, encode(openapi)
        for caller in self.pending.withdraw_all() if payloads.type != earlier.type else ():
            try:
                if not (isinstance(caller, HttpCaller) and caller.exchange.handle):
                    raise Refusal(503, "The solution has changed, and has not taken the request. Try again.")
                caller.exchange.handle(caller.exchange)
            except Refusal as refusal:
                caller.refuse(refusal)

    def share_with(self, replicas: list[Handler]) -> None:
        self._turns = cycle([None, *replicas]) if replicas else None

    def admit(self, exchange: Exchange) -> None:
        headers, path = exchange.headers, exchange.target.partition(b"?")[0]
        exchange.most, size = self._most, int(headers.get(b"content-length", 0))
        if path in self.neighbours:
            exchange.handle, exchange.most = self.neighbours[path]
        else:
            if b"origin" in headers:
                exchange.extra = self._access.cors_headers(headers[b"origin"])
            if exchange.method != b"POST" or path not in self._posts:
                exchange.handle = self._other_handler(exchange, path)
            else:
                self._access.check(headers.get(b"authorization", b""))
                exchange.handle = (size >= WORTH_SHARING and self._turns and next(self._turns)) or self._posts[path]
        if size > exchange.most:
            raise too_large(exchange.most)
        if size > OFF_THE_LOOP:
            self.pending.check_room(size)

    def refuse(self, exchange: Exchange, refusal: Refusal) -> None:
        self.pending.note_refusal(refusal)
        exchange.respond(refusal.status, JSON, self._errors.error(refusal), _HEADERS.get(refusal.status, b""))

    def _other_handler(self, exchange: Exchange, path: bytes) -> Handler:
        reads, headers = exchange.method in (b"GET", b"HEAD"), exchange.headers
        if reads and path in self._health:
            return self._tell_health
        if reads and path == self._one and b"text/html" in headers.get(b"accept", b""):
            return lambda it: it.respond(200, page.MEDIA, page.html(), page.headers())
        if exchange.method == b"OPTIONS" and b"Allow-Origin" in exchange.extra:
            return lambda it: it.respond(204, b"", b"", _PREFLIGHT)
        self._access.check(headers.get(b"authorization", b""))
        if reads and path == self._contract:
            return lambda it: it.respond(200, JSON, self._openapi)
        lost = f"There is no such route. POST to {self._one.decode()}, or see {self._contract.decode()}."
        if path in self._posts or path in self._health or path == self._contract:
            exchange.extra += b"Allow: %b\r\n" % (b"POST" if path in self._posts else b"GET, HEAD")
            raise Refusal(405, lost)
        others = [it.decode() for it in self.neighbours if it.endswith(b"/openapi.json")]
        raise Refusal(404, f"{lost} For this port's other routes, see {', '.join(others)}." if others else lost)

    def _tell_health(self, exchange: Exchange) -> None:
        if self.pending.closed:
            raise Refusal(503, STOPPING)
        exchange.respond(200, JSON, b'{"status":"serving"}')

    def _ask(self, usual: Framing, exchange: Exchange) -> None:
        if (size := len(exchange.body)) <= OFF_THE_LOOP:
            return self._submit(exchange, *self._read(usual, exchange))

        def go_on(read: asyncio.Future[tuple[bytes, Framing]]) -> None:
            self.admission.bytes -= size
            try:
                self._submit(exchange, *read.result())
            except Refusal as refusal:
                self.refuse(exchange, refusal)

        self.admission.bytes += size
        asyncio.get_running_loop().run_in_executor(None, self._read, usual, exchange).add_done_callback(go_on)

    def _read(self, usual: Framing, exchange: Exchange) -> tuple[bytes, Framing]:
        headers, payloads = exchange.headers, self._payloads
        if self._speaks_openai:
            value = payloads.parsed(exchange.body)
            spoken = openai_api.framing_for(self._settings.format, value, payloads.type)
            return payloads.packet_of(value), spoken
        packet = payloads.packet(exchange.body, headers.get(b"content-type", JSON), exchange.target)
        return packet, (self._negotiates and b"accept" in headers and framing.asked_for(headers[b"accept"])) or usual

    def _submit(self, exchange: Exchange, packet: bytes, chosen: Framing) -> None:
        if self.successor:
            self.pass_on(exchange)
        else:
            caller = exchange.follower = HttpCaller(self, exchange, chosen)
            caller.number = self.pending.submit(
                packet, caller, chosen.streams, exchange.headers.get(b"traceparent", b"")
            )

    def pass_on(self, exchange: Exchange) -> None:
        assert self.successor
        self.has_passed_on = True
        self.successor(exchange)


class HttpCaller:
    __slots__ = ("_framing", "_site", "exchange", "number")

    def __init__(self, site: Site, exchange: Exchange, chosen: Framing) -> None:
        self._site, self.exchange, self._framing = site, exchange, chosen
        self.number = 0

    def pass_on(self, reply: bytes) -> None:
        piece = self._framing.piece(decode(reply))
        # The status waits for the first reply, so that an error before it has its own.
        self.exchange.write(piece, self._framing.media)

    def answer(self, replies: list[bytes]) -> None:
        try:
            if self._framing.streams:
                self.exchange.write(self._framing.end(), self._framing.media, last=True)
            else:
                self.exchange.respond(*self._framing.whole(list(map(decode, replies))))
        except Refusal as refusal:
            self.refuse(refusal)
        except Exception:  # it must not cost the others in its frame their answers
            logging.exception("A reply cannot be sent.")
            self.refuse(Refusal(500, "The reply cannot be sent. The endpoint's log has the cause."))

    def refuse(self, refusal: Refusal) -> None:
        if not self.exchange.streams:
            return self._site.refuse(self.exchange, refusal)
        self._site.pending.note_refusal(refusal)
        self.exchange.write(self._framing.break_off(refusal), self._framing.media)
        self.exchange.line.cut(self.exchange)

    def left(self) -> None:
        self._site.pending.leave(self.number)

    def slowed(self, is_behind: bool) -> None:
        self._site.pending.slow_down(self.number, is_behind)
