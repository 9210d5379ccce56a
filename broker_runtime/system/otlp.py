"""Sends spans to an OpenTelemetry receiver, by its standard variables.

The few messages are packed here, as OpenTelemetry's own library would bind every brick to its version of protobuf.
"""

import logging
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

from msgspec import Struct, field

from broker_runtime.errors import RunError

SERVER, PRODUCER, CONSUMER = 2, 4, 5  # kinds of span
MOST_QUEUED = 2048
SEND_EVERY = 0.5
_EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"

Attributes = Mapping[str, str | int]


class Span(Struct, eq=False):
    trace: bytes
    id: bytes
    parent: bytes
    name: str
    kind: int
    attributes: dict[str, str | int]
    start: int = field(default_factory=time.time_ns)
    end: int = 0
    error: str = ""

    @property
    def context(self) -> bytes:
        return self.trace + self.id


def setting(variables: Mapping[str, str], name: str) -> str:
    return variables.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or variables.get(f"OTEL_EXPORTER_OTLP_{name}", "")


class Exporter:
    """A receiver that is slow or away loses spans, and never holds a packet up."""

    def __init__(self, variables: Mapping[str, str], resource: Attributes) -> None:
        named = {"service.name": name} if (name := variables.get("OTEL_SERVICE_NAME")) else {}
        self._resource = _attributes(1, {**resource, **_pairs(variables.get("OTEL_RESOURCE_ATTRIBUTES", "")), **named})
        self._send = _sender(variables)
        self._queue: deque[Span] = deque(maxlen=MOST_QUEUED)
        self._sending = threading.Lock()
        self._has_complained = False
        threading.Thread(target=self._keep_sending, name="spans", daemon=True).start()

    def add(self, span: Span) -> None:
        span.end = time.time_ns()
        self._queue.append(span)

    def flush(self, patience: float) -> None:
        (last := threading.Thread(target=self._send_all, daemon=True)).start()
        last.join(patience)

    def _keep_sending(self) -> None:
        while True:
            time.sleep(SEND_EVERY)
            self._send_all()

    def _send_all(self) -> None:
        with self._sending:
            if not (spans := b"".join(_field(2, _span(self._queue.popleft())) for _ in range(len(self._queue)))):
                return
            try:
                self._send(_field(1, _field(1, self._resource) + _field(2, _field(1, _field(1, b"composer")) + spans)))
                self._has_complained = False
            except Exception as error:  # of HTTP or of gRPC
                if not self._has_complained:
                    cause = error.details() if hasattr(error, "details") else error
                    logging.warning("Spans are dropped, as the OTLP receiver does not take them: %s", cause)
                self._has_complained = True


def _sender(variables: Mapping[str, str]) -> Callable[[bytes], object]:
    endpoint, protocol = setting(variables, "ENDPOINT"), setting(variables, "PROTOCOL") or "http/protobuf"
    headers, authority = _pairs(setting(variables, "HEADERS")), setting(variables, "CERTIFICATE")
    timeout = int(given) / 1000 if (given := setting(variables, "TIMEOUT")).isdigit() else 10
    if protocol == "grpc":
        import grpc

        address = urlsplit(endpoint).netloc if "://" in endpoint else endpoint
        if endpoint.startswith("http://") or setting(variables, "INSECURE").lower() == "true":
            channel = grpc.insecure_channel(address)
        else:
            trusted = Path(authority).read_bytes() if authority else None
            channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(trusted))
        metadata = tuple((name.lower(), value) for name, value in headers.items())
        export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_EXPORT)
        return lambda body: export(body, timeout, metadata)
    if protocol != "http/protobuf" or not endpoint.startswith(("http://", "https://")):
        raise RunError(
            "OTEL_EXPORTER_OTLP_ENDPOINT must start with http:// or https://, "
            "and OTEL_EXPORTER_OTLP_PROTOCOL be http/protobuf or grpc."
        )
    import ssl
    from urllib.request import Request, urlopen

    url = variables.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or f"{endpoint.rstrip('/')}/v1/traces"
    tls = ssl.create_default_context(cafile=authority or None) if url.startswith("https") else None
    headers |= {"Content-Type": "application/x-protobuf"}
    return lambda body: urlopen(Request(url, body, headers), timeout=timeout, context=tls).close()


def _pairs(text: str) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in text.split(","))
    return {name.strip(): unquote(value.strip()) for name, equals, value in pairs if equals}


def _span(span: Span) -> bytes:
    named = _field(1, span.trace) + _field(2, span.id) + _field(4, span.parent) + _field(5, span.name.encode())
    times = struct.pack("<BQBQ", 7 << 3 | 1, span.start, 8 << 3 | 1, span.end)
    status = _field(15, _field(2, span.error.encode()) + _field(3, 2)) if span.error else b""
    return named + _field(6, span.kind) + times + _attributes(9, span.attributes) + status


def _attributes(number: int, attributes: Attributes) -> bytes:
    def value(it: str | int) -> bytes:
        return _field(3, it) if isinstance(it, int) else _field(1, it.encode(errors="replace"))

    return b"".join(_field(number, _field(1, key.encode()) + _field(2, value(it))) for key, it in attributes.items())


def _field(number: int, value: bytes | int) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
