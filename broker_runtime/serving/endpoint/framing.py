"""How a request's replies are written: whole, or each as it comes."""

from functools import lru_cache
from typing import Any

from broker_runtime.builtin.brokers.endpoint import MEDIA_TYPE
from broker_runtime.encoding.json_text import encode
from broker_runtime.serving.endpoint.refusal import Refusal

JSON = b"application/json"
EVENTS, LINES = b"text/event-stream", (b"application/x-ndjson", b"application/jsonl")

Response = tuple[int, bytes, bytes]  # the status, the type of the body, and the body
NOTHING: Response = 204, b"", b""


class Framing:
    """One reply as JSON."""

    streams = False
    media = JSON  # of a stream

    def whole(self, replies: list[Any]) -> Response:
        if len(replies) > 1:
            raise Refusal(500, f"The request gave {len(replies)} replies. Call /all to get any number.")
        return self.one(replies[0]) if replies else NOTHING

    def one(self, reply: Any) -> Response:
        return 200, JSON, as_json(reply)

    def piece(self, reply: Any) -> bytes:
        raise NotImplementedError

    def end(self) -> bytes:
        return b""

    def error(self, refusal: Refusal) -> bytes:
        return encode({"error": str(refusal), **({"field": refusal.field} if refusal.field else {})})

    def break_off(self, refusal: Refusal) -> bytes:
        """The last words of a stream that has failed."""
        return b""


class Array(Framing):
    def whole(self, replies: list[Any]) -> Response:
        return 200, JSON, as_json(replies)


class Acknowledgement(Framing):
    def whole(self, replies: list[Any]) -> Response:
        return 202, JSON, b""


class Events(Framing):
    streams, media = True, EVENTS

    def piece(self, reply: Any) -> bytes:
        return b"data: %b\n\n" % as_json(reply)

    def break_off(self, refusal: Refusal) -> bytes:
        return b"event: error\ndata: %b\n\n" % self.error(refusal)


class Lines(Framing):
    streams = True

    def __init__(self, media: bytes) -> None:
        self.media = media

    def piece(self, reply: Any) -> bytes:
        return as_json(reply) + b"\n"

    def break_off(self, refusal: Refusal) -> bytes:
        return self.error(refusal) + b"\n"


class Content(Framing):
    """Replies that are bytes or text, or records with such a `content` and perhaps their own `content_type`."""

    def __init__(self, media: str, streams: bool) -> None:
        self.media, self.streams = media.encode(), streams

    def one(self, reply: Any) -> Response:
        media = reply.get("content_type") if isinstance(reply, dict) else None
        if media and not (isinstance(media, str) and MEDIA_TYPE.fullmatch(media)):
            raise Refusal(500, 'The reply\'s "content_type" is no media type, such as "image/png".')
        return 200, media.encode() if media else self.media, self.piece(reply)

    def piece(self, reply: Any) -> bytes:
        content = reply.get("content") if isinstance(reply, dict) else reply
        if not isinstance(content, bytes | bytearray | memoryview | str):
            raise Refusal(500, 'The endpoint has a "content_type", but the reply is no bytes and has no "content".')
        return content.encode() if isinstance(content, str) else bytes(content)


@lru_cache(maxsize=64)
def asked_for(accept: bytes) -> Framing | None:
    """The stream that an Accept header names first."""
    for media in (part.partition(b";")[0].strip().lower() for part in accept.split(b",")):
        if media in (JSON, EVENTS, *LINES):
            return None if media == JSON else Events() if media == EVENTS else Lines(media)
    return None


def as_json(value: Any) -> bytes:
    try:
        return encode(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise Refusal(500, f"The reply cannot be written as JSON: {error}.") from None
