"""gRPC servers and channels: Unix sockets in a private folder, or TCP with mutual TLS."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import grpc

from broker_runtime.engine.placement import Placement
from broker_runtime.errors import RunError
from broker_runtime.system.process import RUNNERS_POOL

CERTIFIED_NAME = "member.composer"
LINK = "/composer.Link/Pull"
JOIN = "/composer.Connector/Join"
FETCH = "/composer.Connector/Fetch"

Stream = Callable[[Iterator[bytes], grpc.ServicerContext], Iterator[bytes]]

_OPTIONS: list[tuple[str, Any]] = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.so_reuseport", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.use_local_subchannel_pool", 1),
]
# Only a network can go silent; a local peer that dies closes its socket.
_KEEPALIVE: list[tuple[str, Any]] = [
    ("grpc.min_reconnect_backoff_ms", 5_000),  # how long an attempt to connect may take
    ("grpc.keepalive_time_ms", 5_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.max_ping_strikes", 0),
]


def start_server(placement: Placement, handlers: list[grpc.GenericRpcHandler], threads: int) -> grpc.Server:
    local = placement.listen.startswith("unix:")
    pool = ThreadPoolExecutor(threads, RUNNERS_POOL)
    server = grpc.server(pool, handlers, options=_OPTIONS if local else _OPTIONS + _KEEPALIVE)
    try:
        if local:
            server.add_insecure_port(placement.listen)
        else:
            authority, key, certificate = _keys(placement)
            credentials = grpc.ssl_server_credentials([(key, certificate)], authority, require_client_auth=True)
            server.add_secure_port(placement.listen, credentials)
    except RuntimeError:
        raise RunError(f"Cannot listen on {placement.listen}. Is it in use?") from None
    server.start()
    return server


def open_channel(placement: Placement, address: str) -> grpc.Channel:
    if address.startswith("unix:"):
        return grpc.insecure_channel(address, _OPTIONS)
    options = [*_OPTIONS, *_KEEPALIVE, ("grpc.ssl_target_name_override", CERTIFIED_NAME)]
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(*_keys(placement)), options)


def converse(channel: grpc.Channel, path: str, requests: SimpleQueue[bytes | None]) -> Iterator[bytes]:
    """The answers on a two-way stream, whose requests end with None."""
    call: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(path)
    return call(iter(requests.get, None))


def stream_handler(path: str, stream: Stream) -> grpc.GenericRpcHandler:
    _, service, method = path.split("/")
    return grpc.method_handlers_generic_handler(service, {method: grpc.stream_stream_rpc_method_handler(stream)})


def _keys(placement: Placement) -> tuple[bytes, bytes, bytes]:
    if not placement.keys:
        raise RunError("TCP needs mutual TLS. Mount the solution's keys, and name that folder in COMPOSER_KEYS.")
    try:
        authority, key, certificate = (Path(placement.keys, name) for name in ("ca.pem", "key.pem", "cert.pem"))
        return authority.read_bytes(), key.read_bytes(), certificate.read_bytes()
    except OSError as error:
        raise RunError(f"Cannot read the keys ({error}). `compose build` makes them.") from None
