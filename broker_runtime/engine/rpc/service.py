"""The handler that serves a component's typed service, health and reflection."""

import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import grpc

from broker_runtime.engine.rpc.backend import Backend

_HEALTH = "/grpc.health.v1.Health/"
_REFLECTION = [f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo" for version in ("v1", "v1alpha")]
# HealthCheckResponse messages, written out so that a health probe does not load protobuf.
_SERVING, _NOT_SERVING, _SERVICE_UNKNOWN = b"\x08\x01", b"\x08\x02", b"\x08\x03"
_WATCH_INTERVAL = 0.1  # seconds


def handler(descriptors: bytes, backend: Backend) -> grpc.GenericRpcHandler:
    """Add this after the server's other handlers: the first call that reaches it, bar health, loads protobuf."""
    return _Handler(descriptors, backend)


class _Loaded(NamedTuple):
    service: str
    handlers: dict[str, Any]
    health_request: Any


class _Handler(grpc.GenericRpcHandler):
    def __init__(self, descriptors: bytes, backend: Backend) -> None:
        self._descriptors = descriptors
        self._backend = backend
        self._loaded: _Loaded | None = None
        self._loading = threading.Lock()
        self._health: dict[str, Any] = {
            f"{_HEALTH}Check": grpc.unary_unary_rpc_method_handler(self._check),
            f"{_HEALTH}Watch": grpc.unary_stream_rpc_method_handler(self._watch),
        }

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        method = handler_call_details.method
        return self._health.get(method) or self._load().handlers.get(method)

    def _load(self) -> _Loaded:
        with self._loading:
            if self._loaded is None:
                from broker_runtime.engine.rpc.descriptors import Descriptors
                from broker_runtime.engine.rpc.reflection import reflection_handler
                from broker_runtime.engine.rpc.typed import TypedService

                descriptors = Descriptors(self._descriptors)
                typed = TypedService(descriptors, self._backend)
                handlers = typed.handlers | dict.fromkeys(_REFLECTION, reflection_handler(descriptors))
                self._loaded = _Loaded(
                    typed.name, handlers, descriptors.message_class("grpc.health.v1.HealthCheckRequest")
                )
            return self._loaded

    def _status(self, request: bytes) -> bytes:
        if request and self._load().health_request.FromString(request).service not in ("", self._load().service):
            return _SERVICE_UNKNOWN
        return _SERVING if self._backend.ready() else _NOT_SERVING

    def _check(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        status = self._status(request)
        if status == _SERVICE_UNKNOWN:
            context.abort(grpc.StatusCode.NOT_FOUND, f"The service here is {self._load().service}.")
        return status

    def _watch(self, request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        ended = threading.Event()
        context.add_callback(ended.set)
        told = None
        while context.is_active():
            if (status := self._status(request)) != told:
                yield (told := status)
            ended.wait(_WATCH_INTERVAL)
