"""The endpoint's typed gRPC service: a brick's plain RPC, with the whole flow as the brick."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.api.types import Type
from broker_runtime.engine.rpc.service import handler
from broker_runtime.engine.rpc.typed import RpcStatus
from broker_runtime.errors import RunError
from broker_runtime.serving.endpoint.access import Access
from broker_runtime.serving.endpoint.payloads import encoded
from broker_runtime.serving.endpoint.pending import PendingRequests, Refusal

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
        try:
            replies = asyncio.run_coroutine_threadsafe(self._ask(encoded(packet)), self._loop).result()
        except Refusal as refusal:
            raise RpcStatus(_CODES[refusal.status], str(refusal)) from None
        return [(DEFAULT_PORT, reply) for reply in replies]

    def pull(self) -> Iterator[Any]:
        raise NotImplementedError

    async def _ask(self, packet: bytes) -> list[Any]:
        with self._pending.admit(len(packet)):
            return await self._pending.ask(packet)


class _TokenCheck(grpc.ServerInterceptor):
    def __init__(self, access: Access) -> None:
        self._access = access

    def intercept_service(self, continuation: Callable[[Any], Any], handler_call_details: Any) -> Any:
        try:
            if handler_call_details.method != HEALTH_CHECK:
                self._access.check(dict(handler_call_details.invocation_metadata).get("authorization", ""))
        except Refusal as refusal:
            cause = str(refusal)
            # A streaming handler answers any kind of call, and reads none of it.
            return grpc.stream_stream_rpc_method_handler(
                lambda _, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, cause)
            )
        return continuation(handler_call_details)


def start_grpc(pending: PendingRequests, access: Access, descriptors: bytes, flow: Flow) -> grpc.Server:
    settings, address = pending.settings, access.address(pending.settings.grpc_port)
    threads = settings.max_pending + SPARE_THREADS
    options = [("grpc.max_receive_message_length", int(settings.max_body)), ("grpc.so_reuseport", 0)]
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
