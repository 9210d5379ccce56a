"""One HTTP request, and the way back to whoever sent it."""

from __future__ import annotations

from collections.abc import Callable
from http import HTTPStatus
from typing import Protocol

STATUS_LINES = {it.value: f"HTTP/1.1 {it.value} {it.phrase}\r\n".encode() for it in HTTPStatus}
_UNBUFFERED = b"Cache-Control: no-cache\r\nX-Accel-Buffering: no\r\n"  # nginx would otherwise collect a stream


class Line(Protocol):
    """A caller's connection, or a relay from the endpoint that has it."""

    def send(self, exchange: Exchange, data: bytes, last: bool) -> None: ...

    def cut(self, exchange: Exchange) -> None:
        """End it so that the caller sees that its answer is not whole."""


class Follower(Protocol):
    """Whoever is answering."""

    def left(self) -> None: ...

    def slowed(self, is_behind: bool) -> None: ...


class Exchange:
    __slots__ = (
        "body", "chunks", "closes", "ended", "extra", "follower", "handle", "headers", "line", "method", "most",
        "started", "streams", "target", "unsent",
    )  # fmt: skip

    def __init__(self, line: Line, method: bytes, target: bytes, headers: dict[bytes, bytes], chunks: bool) -> None:
        self.line, self.method, self.target, self.headers = line, method, target, headers
        self.chunks = chunks  # the caller speaks HTTP/1.1
        self.body = b""
        self.handle: Callable[[Exchange], None] | None = None  # once the body is whole; None if it is not wanted
        self.most = 0  # bytes of body
        self.extra = b""  # headers for any answer
        self.follower: Follower | None = None
        self.streams = self.started = self.ended = self.closes = False
        self.unsent = b""  # while an earlier answer on its connection is not out

    def respond(self, status: int, media: bytes, body: bytes, headers: bytes = b"") -> None:
        if status == 204:
            return self.line.send(self, b"%b%b%b\r\n" % (STATUS_LINES[204], headers, self.extra), True)
        parts = STATUS_LINES[status], media, len(body), headers, self.extra, b"" if self.method == b"HEAD" else body
        self.line.send(self, b"%bContent-Type: %b\r\nContent-Length: %d\r\n%b%b\r\n%b" % parts, True)

    def write(self, piece: bytes, media: bytes, last: bool = False) -> None:
        """A part of a stream."""
        if self.chunks:
            piece = (b"%x\r\n%b\r\n" % (len(piece), piece) if piece else b"") + (b"0\r\n\r\n" if last else b"")
        if not self.streams:
            self.streams, framing = True, b"Transfer-Encoding: chunked\r\n" if self.chunks else b""
            head = STATUS_LINES[200], media, framing, _UNBUFFERED, self.extra
            piece = b"%bContent-Type: %b\r\n%b%b%b\r\n" % head + piece
        self.line.send(self, piece, last)
