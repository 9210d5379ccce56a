"""An endpoint's listening socket. In a local run, its replicas and its successor take the very same one.

With SO_REUSEPORT each would have a queue of its own, which is reset when it leaves; and two solutions could share a
port by mistake.
"""

import fcntl
import os
import resource
import socket
import ssl
import threading
from contextlib import suppress
from pathlib import Path

from broker_runtime.builtin.brokers.endpoint import EndpointSettings
from broker_runtime.engine.placement import Placement
from broker_runtime.errors import RunError
from broker_runtime.serving.endpoint.access import Access

BACKLOG = 4096
MOST_FILES = 1 << 20
USUAL_FILES = 1 << 14


def listen(access: Access, port: int, placement: Placement) -> socket.socket:
    _allow_many_connections()
    if not (placement.root and placement.scratch):
        return _bind(access, port)
    folder = Path(placement.scratch)
    with (folder / "ports.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        listener = next(filter(None, map(_borrow, folder.glob(f"port-{port}-*"))), None) or _bind(access, port)
        _lend(listener.dup(), folder / f"port-{port}-{os.getpid()}")
    return listener


def tls_of(settings: EndpointSettings) -> ssl.SSLContext | None:
    if not settings.cert_file:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as error:
        raise RunError(f'"cert_file" and "key_file" are no certificate and its key in plain PEM: {error}') from None
    return context


def _bind(access: Access, port: int) -> socket.socket:
    host = access.host
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=BACKLOG, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        address = access.address(port)
        raise RunError(f'Cannot listen on {address}: {error}. Free it, or change "port" or "host".') from None


def _borrow(path: Path) -> socket.socket | None:
    with socket.socket(socket.AF_UNIX) as line, suppress(OSError, IndexError):
        line.settimeout(5)
        line.connect(str(path))
        listener = socket.socket(fileno=socket.recv_fds(line, 1, 1)[1][0])
        listener.set_inheritable(False)
        return listener
    return None


def _lend(listener: socket.socket, path: Path) -> None:
    def serve() -> None:
        while True:
            with desk.accept()[0] as line, suppress(OSError):
                socket.send_fds(line, [b"."], [listener.fileno()])

    path.unlink(missing_ok=True)
    desk = socket.socket(socket.AF_UNIX)
    desk.bind(str(path))
    desk.listen()
    threading.Thread(target=serve, name="lender", daemon=True).start()


def _allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        most = MOST_FILES if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
    # Linux stalls a process with threads each time that its table of files doubles, so it grows before callers come.
    with suppress(OSError):
        os.close(fcntl.fcntl(2, fcntl.F_DUPFD, min(USUAL_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[0]) - 1))
