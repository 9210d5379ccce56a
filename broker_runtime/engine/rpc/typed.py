"""The methods of a component's own service."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, unquote

import grpc

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.data.codec.packets import decode, encode
from broker_runtime.engine.rpc import layout
from broker_runtime.engine.rpc.backend import Backend, Following
from broker_runtime.engine.rpc.descriptors import Descriptors
from broker_runtime.engine.rpc.messages import read_packet, write_packet

PORT_KEY = "composer-port"  # in a request's metadata the input port, and in a reply's trailers the output port
_LONGEST_DETAILS = 600  # characters; clients drop a status of more than 8 KiB, as percent-encoded


class RpcStatus(Exception):
    """Ends a call with this code. A backend may raise it too."""

    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        self.code, self.details = code, details


class TypedService:
    def __init__(self, descriptors: Descriptors, backend: Backend) -> None:
        self._backend = backend
        self._cursor: Iterator[Any] | None = None
        self._cursor_failure: Exception | None = None
        self._cursor_lock = threading.Lock()
        [service] = descriptors.files[-1].service
        self.name: str = service.name
        self.handlers = {
            f"/{service.name}/{method.name}": self._handler(method, descriptors) for method in service.method
        }

    def _handler(self, method: Any, descriptors: Descriptors) -> Any:
        request_class, reply_class = (
            descriptors.message_class(name.removeprefix(".")) for name in (method.input_type, method.output_type)
        )
        behaviour: Any = {
            layout.PROCESS: self._process,
            layout.PROCESS_ALL: self._process_all,
            layout.PULL: self._pull,
            layout.NEXT: self._next,
        }[method.name]

        def unary(request: Any, context: grpc.ServicerContext) -> Any:
            with self._answering(context):
                return behaviour(request, reply_class, context)

        def streaming(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
            with self._answering(context):
                yield from behaviour(request, reply_class, context)

        coding = request_class.FromString, reply_class.SerializeToString
        if method.server_streaming:
            return grpc.unary_stream_rpc_method_handler(streaming, *coding)
        return grpc.unary_unary_rpc_method_handler(unary, *coding)

    def _process(self, request: Any, reply_class: Any, context: grpc.ServicerContext) -> Any:
        results = list(self._call(request, context, streams=False))
        if len(results) == 1:
            [(port, packet)] = results
            context.set_trailing_metadata(((PORT_KEY, quote(port)),))
            return self._written(reply_class(), packet)
        if not results and reply_class.DESCRIPTOR.name in ("Value", "Empty"):
            return reply_class()  # these can say "nothing"
        code = grpc.StatusCode.FAILED_PRECONDITION if results else grpc.StatusCode.NOT_FOUND
        raise RpcStatus(code, f"The brick gave {len(results)} results. Call {layout.PROCESS_ALL} to get any number.")

    def _process_all(self, request: Any, reply_class: Any, context: grpc.ServicerContext) -> Iterator[Any]:
        for port, packet in self._call(request, context, streams=True):
            reply = reply_class(port=port)
            self._written(reply.packet, packet)
            yield reply

    def _pull(self, _: Any, reply_class: Any, context: grpc.ServicerContext) -> Iterator[Any]:
        records = self._backend.pull()
        try:
            for record in records:
                yield self._written(reply_class(), record)
        finally:
            if close := getattr(records, "close", None):
                close()

    def _next(self, _: Any, reply_class: Any, context: grpc.ServicerContext) -> Any:
        with self._cursor_lock:
            if self._cursor_failure:
                raise self._cursor_failure.with_traceback(None)
            if self._cursor is None:
                self._cursor = iter(self._backend.pull())
            try:
                return self._written(reply_class(), next(self._cursor))
            except StopIteration:
                raise RpcStatus(grpc.StatusCode.NOT_FOUND, "There are no more records.") from None
            except RpcStatus:
                raise
            except Exception as error:
                # A generator that has failed would go on to look like one that has ended.
                self._cursor_failure = error
                raise

    def _call(self, request: Any, context: grpc.ServicerContext, streams: bool) -> Iterable[tuple[str, Any]]:
        port = unquote(dict(context.invocation_metadata()).get(PORT_KEY, DEFAULT_PORT))
        try:
            packet = read_packet(request, self._backend.takes)
            if isinstance(self._backend, Following):
                return self._backend.follow(packet, streams, context.add_callback)
            return self._backend.call(packet, port)
        except ValueError as error:
            raise RpcStatus(grpc.StatusCode.INVALID_ARGUMENT, str(error)) from None

    def _written(self, message: Any, packet: Any) -> Any:
        try:
            # Through the codec, so that the caller gets just what a link would carry.
            return write_packet(message, self._backend.gives, decode(encode(packet)))
        except ValueError as error:
            raise RpcStatus(grpc.StatusCode.INTERNAL, f"The result is not of its declared type. {error}") from None

    @contextmanager
    def _answering(self, context: grpc.ServicerContext) -> Iterator[None]:
        if not self._backend.ready():
            context.abort(grpc.StatusCode.UNAVAILABLE, "The component is not ready yet.")
        try:
            yield
        except RpcStatus as status:
            context.abort(status.code, status.details[:_LONGEST_DETAILS])
        except NotImplementedError as error:
            context.abort(grpc.StatusCode.UNIMPLEMENTED, str(error)[:_LONGEST_DETAILS])
        except Exception as error:
            context.abort(grpc.StatusCode.UNKNOWN, f"{type(error).__name__}: {error}"[:_LONGEST_DETAILS])
