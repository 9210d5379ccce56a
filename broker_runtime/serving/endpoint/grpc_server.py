"""The endpoint's typed gRPC service: a brick's plain RPC, with the whole flow as the brick."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import grpc

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.api.types import Type
from broker_runtime.data.codec.packets import decode
from broker_runtime.engine.rpc.backend import OnEnd
from broker_runtime.engine.rpc.service import handler
from broker_runtime.engine.rpc.typed import RpcStatus
from broker_runtime.errors import RunError
from broker_runtime.serving.endpoint.access import Access
from broker_runtime.serving.endpoint.connection import BEHIND_BYTES, LOST_BYTES
from broker_runtime.serving.endpoint.payloads import encoded
from broker_runtime.serving.endpoint.pending import PendingRequests
from broker_runtime.serving.endpoint.refusal import Refusal

HEALTH_CHECK = "/grpc.health.v1.Health/Check"
SPARE_THREADS = 16  # which refuse, while all the others wait for answers
_CODES = {
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    422: grpc.StatusCode.INVALID_ARGUMENT,
    500: grpc.StatusCode.UNKNOWN,
    503: grpc.StatusCode.UNAVAILABLE,
    504: grpc.StatusCode.DEADLINE_EXCEEDED,
}


class Flow:
    """The Backend of the service. Each caller has a thread, which waits on the endpoint's loop."""

    def __init__(self, pending: PendingRequests, loop: asyncio.AbstractEventLoop, takes: Type, gives: Type) -> None:
        self.takes, self.gives = takes, gives
        self._pending, self._loop = pending, loop

    def ready(self) -> bool:
        return not self._pending.closed

    def call(self, packet: Any, port: str) -> list[tuple[str, Any]]:
        return list(self.follow(packet, False, lambda _: None))

    def follow(self, packet: Any, streams: bool, on_end: OnEnd) -> Iterator[tuple[str, Any]]:
        try:
            caller = _Caller(self._pending, self._loop, encoded(packet), streams)
            on_end(caller.leave)
            for reply in caller.replies():
                yield DEFAULT_PORT, decode(reply)
        except Refusal as refusal:
            self._loop.call_soon_threadsafe(self._pending.note_refusal, refusal)
            raise RpcStatus(_CODES[refusal.status], str(refusal)) from None

    def pull(self) -> Iterator[Any]:
        raise NotImplementedError


class _Caller:
    def __init__(self, pending: PendingRequests, loop: asyncio.AbstractEventLoop, packet: bytes, streams: bool) -> None:
        self._pending, self._on_loop = pending, loop.call_soon_threadsafe
        self._told: SimpleQueue[bytes | Refusal | None] = SimpleQueue()
        self._number = self._put = self._read = 0  # the last two count bytes, each on one thread
        self._is_behind = False
        self._on_loop(self._submit, packet, streams)

    def replies(self) -> Iterator[bytes]:
        for told in iter(self._told.get, None):
            if isinstance(told, Refusal):
                raise told
            self._read += len(told)
            if self._is_behind and self._told.empty():
                self._on_loop(self._pace, False)
            yield told

    def leave(self) -> None:
        self._told.put(Refusal(504, "The call was cancelled."))
        self._on_loop(lambda: self._pending.leave(self._number))

    def pass_on(self, reply: bytes) -> None:
        if self._put - self._read > LOST_BYTES:
            raise Refusal(500, "The caller reads its stream too slowly.")
        if self._put - self._read > BEHIND_BYTES and not self._is_behind:
            self._pace(True)
        self._put += len(reply)
        self._told.put(reply)

    def answer(self, replies: list[bytes]) -> None:
        for told in (*replies, None):
            self._told.put(told)

    def refuse(self, refusal: Refusal) -> None:
        self._told.put(refusal)

    def _submit(self, packet: bytes, streams: bool) -> None:
        try:
            self._number = self._pending.submit(packet, self, streams)
        except Refusal as refusal:
            self.refuse(refusal)

    def _pace(self, is_behind: bool) -> None:
        self._is_behind = is_behind
        self._pending.slow_down(self._number, is_behind)


class _TokenCheck(grpc.ServerInterceptor):
    def __init__(self, access: Access) -> None:
        self._access = access

    def intercept_service(self, continuation: Callable[[Any], Any], handler_call_details: Any) -> Any:
        try:
            if handler_call_details.method != HEALTH_CHECK:
                self._access.check(dict(handler_call_details.invocation_metadata).get("authorization", "").encode())
        except Refusal as refusal:
            cause = str(refusal)
            # A streaming handler answers any kind of call, and reads none of it.
            return grpc.stream_stream_rpc_method_handler(
                lambda _, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, cause)
            )
        return continuation(handler_call_details)


def start_grpc(pending: PendingRequests, access: Access, descriptors: bytes, flow: Flow, shared: bool) -> grpc.Server:
    settings, address = pending.settings, access.address(pending.settings.grpc_port)
    threads = settings.max_pending + SPARE_THREADS
    options = [("grpc.max_receive_message_length", int(settings.max_body)), ("grpc.so_reuseport", int(shared))]
    server = grpc.server(
        ThreadPoolExecutor(threads), [handler(descriptors, flow)], [_TokenCheck(access)], options, threads
    )
    try:
        if settings.cert_file:
            pair = Path(settings.key_file).read_bytes(), Path(settings.cert_file).read_bytes()
            server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
        else:
            server.add_insecure_port(address)
    except RuntimeError:
        raise RunError(f'Cannot listen on {address}. Free it, or change "grpc_port" or "host".') from None
    server.start()
    return server
