"""OpenAI's formats for chat completions and embeddings, so that a brick deals only in text and vectors."""

import base64
import os
import struct
import time
from typing import Any

from broker_runtime.api.types import Type
from broker_runtime.data.arrays import values_of
from broker_runtime.encoding.json_text import encode
from broker_runtime.serving.endpoint.framing import EVENTS, JSON, Framing, Response, as_json
from broker_runtime.serving.endpoint.refusal import Refusal

# A caller who sends one of these would take a reply that ignores it for one that obeys it.
_BINDING = ("dimensions", "logprobs", "response_format", "stop", "tools")


class OpenAI(Framing):
    """Made for one request, which it may first rewrite in the one form that a brick has to know."""

    def __init__(self, request: dict[str, Any] | None = None) -> None:
        self._model = (request or {}).get("model", "")

    def error(self, refusal: Refusal) -> bytes:
        kind = "invalid_request_error" if refusal.status < 500 else "server_error"
        return encode({"error": {"message": str(refusal), "type": kind, "param": refusal.field or None, "code": None}})


class Embeddings(OpenAI):
    """The one reply has a vector for each text of `input`."""

    def __init__(self, request: dict[str, Any]) -> None:
        super().__init__(request)
        if isinstance(request.get("input"), str):
            request["input"] = [request["input"]]
        self._packs = request.get("encoding_format") == "base64"

    def one(self, reply: Any) -> Response:
        try:
            vectors = [_floats(vector) for vector in (values_of(reply) if hasattr(reply, "dtype") else reply)]
        except (TypeError, ValueError):
            raise Refusal(500, "The reply must be a list of vectors, one for each text.") from None
        data = [
            {"object": "embedding", "index": index, "embedding": _packed(vector) if self._packs else vector}
            for index, vector in enumerate(vectors)
        ]
        return 200, JSON, as_json({"object": "list", "model": self._model, "data": data})


class Chat(OpenAI):
    """Each reply is a piece of text, or a record with `content`, `finish_reason` or both."""

    media = EVENTS

    def __init__(self, request: dict[str, Any]) -> None:
        super().__init__(request)
        if request.get("n", 1) != 1:
            raise Refusal(422, 'The field "n" must be 1.', "n")
        if "max_completion_tokens" in request:
            request.setdefault("max_tokens", request["max_completion_tokens"])
        for message in request["messages"] if isinstance(request.get("messages"), list) else ():
            _join_text_parts(message)
        self.streams = request.get("stream") is True
        self._head = {"id": f"chatcmpl-{os.urandom(12).hex()}", "created": int(time.time()), "model": self._model}
        self._opening, self._finish_reason = {"role": "assistant"}, "stop"

    def whole(self, replies: list[Any]) -> Response:
        message = {"role": "assistant", "content": "".join(map(self._text, replies))}
        return 200, JSON, self._written("chat.completion", message=message, finish_reason=self._finish_reason)

    def piece(self, reply: Any) -> bytes:
        return self._chunk({"content": text}, None) if (text := self._text(reply)) else b""

    def end(self) -> bytes:
        return self._chunk({}, self._finish_reason) + b"data: [DONE]\n\n"

    def break_off(self, refusal: Refusal) -> bytes:
        return b"data: %b\n\n" % self.error(refusal)

    def _text(self, reply: Any) -> str:
        if isinstance(reply, dict) and reply.keys() & {"content", "finish_reason"}:
            self._finish_reason = reply.get("finish_reason") or self._finish_reason
            reply = reply.get("content") or ""
        if not isinstance(reply, str):
            raise Refusal(500, 'Each reply must be text, or a record with "content" or "finish_reason".')
        return reply

    def _chunk(self, delta: dict[str, str], reason: str | None) -> bytes:
        delta, self._opening = self._opening | delta, {}
        return b"data: %b\n\n" % self._written("chat.completion.chunk", delta=delta, finish_reason=reason)

    def _written(self, kind: str, **choice: Any) -> bytes:
        return as_json({**self._head, "object": kind, "choices": [{"index": 0, **choice}]})


def framing_for(name: str, request: Any, taken: Type) -> Framing:
    if not isinstance(request, dict):
        raise Refusal(422, "The request must be an object.")
    for key in [key for key, value in request.items() if value is None]:
        del request[key]
    ignored = set(_BINDING) - {field.name for field in taken.fields} if taken.kind == "record" else ()
    for key in sorted(filter(request.get, ignored)):
        raise Refusal(422, f'This model does not take "{key}".', key)
    return Chat(request) if name == "openai-chat" else Embeddings(request)


def _join_text_parts(message: Any) -> None:
    parts = message.get("content") if isinstance(message, dict) else None
    if isinstance(parts, list) and all(isinstance(it, dict) and isinstance(it.get("text"), str) for it in parts):
        message["content"] = "".join(part["text"] for part in parts)


def _floats(vector: Any) -> list[float]:
    if isinstance(vector, str | bytes | dict):
        raise TypeError
    return list(map(float, values_of(vector) if hasattr(vector, "dtype") else vector))


def _packed(vector: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
