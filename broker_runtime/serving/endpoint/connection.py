"""HTTP/1.1 on one connection. httptools parses it, as a web framework would cost more than all the rest."""

import asyncio
from collections import deque
from typing import Protocol

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from broker_runtime.serving.endpoint.admission import SMALL_BYTES, Admission
from broker_runtime.serving.endpoint.exchange import Exchange
from broker_runtime.serving.endpoint.refusal import Refusal

HEAD_BYTES = 64 << 10
PIPELINED = 64  # requests that one connection may have waiting
BEHIND_BYTES = 1 << 20  # unsent, at which the bricks are asked to wait
LOST_BYTES = 128 << 20  # at which the caller is given up
IDLE_SECONDS = 620  # longer than load balancers keep a connection, which they would otherwise find closed


class Site(Protocol):
    admission: Admission
    timeout: float

    def admit(self, exchange: Exchange) -> None:
        """Its head has come. Gives it a `handle` and a limit, or raises Refusal."""

    def refuse(self, exchange: Exchange, refusal: Refusal) -> None: ...


class Connections(set["Connection"]):
    now = 0.0  # as of the last look at them
    closing = False  # each ends with its next answer


class Connection(asyncio.Protocol):
    def __init__(self, site: Site, others: Connections) -> None:
        self._site, self._all = site, others
        self._parser = HttpRequestParser(self)  # type: ignore[arg-type, unused-ignore]
        self._target, self._head_size = b"", 0
        self._headers: dict[bytes, bytes] = {}
        self._arriving: Exchange | None = None
        self._parts: list[bytes] = []
        self._size = 0  # of those
        self._unanswered: deque[Exchange] = deque()
        self._since = others.now  # when it was last answered, or began its current request
        self._behind_since: float | None = None
        self._ending = self._reading_paused = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport
        transport.set_write_buffer_limits(BEHIND_BYTES)
        self._all.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._all.discard(self)
        self._ending = True
        self._drop_body()
        while self._unanswered:
            exchange = self._unanswered.popleft()
            exchange.ended, follower, exchange.follower = True, exchange.follower, None
            if follower:
                follower.left()
        del self._parser  # it refers back to this

    def data_received(self, data: bytes) -> None:
        if self._ending:
            return
        try:
            self._parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            return self._decline_upgrade(data[upgrade.args[0] :])
        except HttpParserError as error:
            if error.__context__:  # raised by a method here
                raise
            return self._give_up(Refusal(400, "The request is not HTTP/1.1."))
        if self._target or self._arriving:
            self._note_unfinished_head(len(data))

    def pause_writing(self) -> None:
        self._behind_since = self._all.now
        self._tell_pace()

    def resume_writing(self) -> None:
        self._behind_since = None
        self._tell_pace()

    def check_times(self) -> None:
        now, timeout = self._all.now, self._site.timeout
        if self._behind_since is not None and now > self._behind_since + timeout:
            self._transport.abort()
        elif (self._arriving or self._target or self._ending) and now > self._since + timeout:
            self._give_up(Refusal(408, f"The request did not arrive within {timeout:g} s."))
        elif not self._unanswered and now > self._since + IDLE_SECONDS:
            self._transport.close()

    def close(self) -> None:
        self._transport.close()

    @property
    def is_busy(self) -> bool:
        return bool(self._unanswered or self._target or self._transport.get_write_buffer_size())

    # What the parser calls.

    def on_url(self, part: bytes) -> None:
        if not self._target:
            self._since, self._head_size = self._all.now, 0
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        parser = self._parser
        if b"upgrade" in self._headers and parser.should_upgrade():
            return
        exchange = Exchange(self, parser.get_method(), self._target, self._headers, parser.get_http_version() != "1.0")
        exchange.closes = not (exchange.chunks and parser.should_keep_alive())
        self._arriving, self._target, self._headers = exchange, b"", {}
        self._unanswered.append(exchange)
        if len(self._unanswered) > PIPELINED:
            self._pace_reading()
        try:
            self._site.admit(exchange)
        except Refusal as refusal:
            return self._turn_away(exchange, refusal)
        if b"expect" in exchange.headers and self._unanswered[0] is exchange:
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, part: bytes) -> None:
        exchange, admission, self._head_size = self._arriving, self._site.admission, 0
        if exchange and exchange.handle:
            self._parts.append(part)
            self._size += len(part)
            admission.bytes += len(part)
            if self._size > SMALL_BYTES or self._size > exchange.most:
                self._check_size(exchange)

    def on_message_complete(self) -> None:
        if (exchange := self._arriving) is None:
            return
        self._arriving = None
        if self._headers:
            self._headers = {}  # trailers
        if exchange.handle:
            exchange.body = b"".join(self._parts)
            self._drop_body()
            try:
                exchange.handle(exchange)
            except Refusal as refusal:
                self._site.refuse(exchange, refusal)
        elif exchange.closes and not self._unanswered:
            self.close()

    # What an exchange calls.

    def send(self, exchange: Exchange, data: bytes, last: bool) -> None:
        if exchange.ended or self._transport.is_closing():
            return
        if not exchange.started:
            exchange.started = True
            if exchange.closes or self._all.closing:
                exchange.closes, data = True, data.replace(b"\r\n", b"\r\nConnection: close\r\n", 1)
        if last:
            exchange.ended, exchange.follower = True, None
        if self._unanswered[0] is not exchange:
            exchange.unsent += data
            return self._transport.abort() if len(exchange.unsent) > BEHIND_BYTES and not last else None
        self._transport.write(data)
        if last:
            self._go_on()
        elif self._behind_since is not None and self._transport.get_write_buffer_size() > LOST_BYTES:
            self._transport.abort()

    def cut(self, exchange: Exchange) -> None:
        exchange.started = exchange.closes = True
        self.send(exchange, b"", True)

    def _go_on(self) -> None:
        """The first answer is out."""
        unanswered, self._since = self._unanswered, self._all.now
        while unanswered and unanswered[0].ended:
            # Closing on a caller who is still sending would reset the connection before it has read why.
            if (exchange := unanswered.popleft()).closes:
                return None if exchange is self._arriving else self.close()
            if unanswered and (data := unanswered[0].unsent):
                unanswered[0].unsent = b""
                self._transport.write(data)
        if self._reading_paused:
            self._pace_reading()

    def _tell_pace(self) -> None:
        self._pace_reading()
        if self._unanswered and (follower := self._unanswered[0].follower):
            follower.slowed(self._behind_since is not None)

    def _pace_reading(self) -> None:
        paused = len(self._unanswered) > PIPELINED or self._behind_since is not None
        if paused != self._reading_paused and not self._transport.is_closing():
            self._reading_paused = paused
            self._transport.pause_reading() if paused else self._transport.resume_reading()

    def _note_unfinished_head(self, size: int) -> None:
        # Trailers count too. The data in which it began may have held a body, or earlier requests.
        self._head_size += size if self._head_size else 1
        if self._head_size > HEAD_BYTES:
            self._give_up(Refusal(431, f"The request's headers are larger than {HEAD_BYTES >> 10} KiB."))

    def _check_size(self, exchange: Exchange) -> None:
        try:
            if self._size > exchange.most:
                raise too_large(exchange.most)
            self._site.admission.check_room(0)
        except Refusal as refusal:
            self._turn_away(exchange, refusal)

    def _turn_away(self, exchange: Exchange, refusal: Refusal) -> None:
        """The rest of its body is skipped. Unless that is short, the caller is told not to send it."""
        headers, exchange.handle = exchange.headers, None
        is_long = b"transfer-encoding" in headers or int(headers.get(b"content-length", 0)) > SMALL_BYTES
        exchange.closes |= is_long or b"expect" in headers
        self._drop_body()
        self._site.refuse(exchange, refusal)

    def _give_up(self, refusal: Refusal) -> None:
        """Nothing more of what it sends can be understood."""
        exchange, was_ending, self._arriving, self._ending = self._arriving, self._ending, None, True
        self._drop_body()
        if was_ending or (exchange and exchange.ended):
            return self.close()
        if exchange is None:
            self._unanswered.append(exchange := Exchange(self, b"", b"", {}, True))
        exchange.closes = True
        self._site.refuse(exchange, refusal)

    def _drop_body(self) -> None:
        self._site.admission.bytes -= self._size
        self._parts, self._size = [], 0

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 with each request, and the parser then skips the body. So it is told anew."""
        if self._headers.pop(b"upgrade", None) is None:
            return self._give_up(Refusal(400, "The request is not HTTP/1.1."))
        lines = b"".join(b"%b: %b\r\n" % header for header in self._headers.items())
        head = b"%b %b HTTP/1.1\r\n%b\r\n" % (self._parser.get_method(), self._target, lines)
        self._parser = HttpRequestParser(self)  # type: ignore[arg-type, unused-ignore]
        self._target, self._headers = b"", {}
        self.data_received(head + rest)


def too_large(most: int) -> Refusal:
    return Refusal(413, f'The body is larger than {most} bytes, the endpoint\'s "max_body".')
