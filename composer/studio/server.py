"""Serves the page and its calls on loopback, to whoever has the token."""

import inspect
import json
import secrets
import threading
import traceback
from contextlib import ExitStack, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

import msgspec

from broker_runtime.errors import RunError
from composer.errors import ComposerError, UsageError
from composer.spec.document import SUFFIXES
from composer.studio.calls import PageCalls
from composer.studio.project import Project
from composer.studio.storage import ChangedOnDisk

STATIC = Path(__file__).with_name("static")
LARGEST_REQUEST = 96 << 20  # holds a file of 64 MiB in Base64
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Studio(ThreadingTCPServer):
    """The token leads every path. A cookie would also go to every other server on this host."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, file: Path, port: int) -> None:
        self._jobs = ExitStack()
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise UsageError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from None
        self.file, self.project = file, Project(file.parent)
        self.token = secrets.token_urlsafe(24)
        # A browser's command line is public, so it is given a ticket that works once, and not the token.
        self.ticket = secrets.token_urlsafe(24)
        self.origin = f"http://127.0.0.1:{self.server_address[1]}"
        self.static = {path.name: path for path in STATIC.iterdir()} | {"": STATIC / "index.html"}
        self._calls: dict[Path, PageCalls] = {}
        self._lock = threading.Lock()

    def calls_on(self, name: str) -> PageCalls:
        """A book's page leads on to its solutions."""
        file = self.project.file(name) if name else self.file
        if name and not (file.suffix.lower() in SUFFIXES and file.is_file()):
            raise UsageError(f"{name} is not a solution file of this project.")
        with self._lock:
            if file not in self._calls:
                self._calls[file] = self._jobs.enter_context(PageCalls(self.project, file))
            return self._calls[file]

    def server_close(self) -> None:
        super().server_close()
        self._jobs.close()


class _Handler(BaseHTTPRequestHandler):
    server: Studio
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        if (name := self._admitted()) is None:
            return
        if file := self.server.static.get(name):
            self._send(HTTPStatus.OK, _TYPES[file.suffix], file.read_bytes())
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such page.")

    def do_POST(self) -> None:
        if (name := self._admitted()) is None:
            return
        length = self.headers.get("Content-Length", "")
        if not (length.isdecimal() and len(length) < 12 and int(length) <= LARGEST_REQUEST):
            return self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "This is too large. Copy it into the project.")
        if name.startswith("_") or name not in vars(PageCalls):
            return self._refuse(HTTPStatus.NOT_FOUND, "There is no such call.")
        try:
            answer = self._call(name, self.rfile.read(int(length)))
        except ChangedOnDisk as error:
            self._refuse(HTTPStatus.CONFLICT, str(error))
        except (ComposerError, RunError, OSError, ValueError, msgspec.MsgspecError) as error:
            self._refuse(HTTPStatus.BAD_REQUEST, str(error))
        except Exception as error:
            traceback.print_exc()
            self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, f"The studio failed ({error!r}). Your draft is unchanged.")
        else:
            self._send(HTTPStatus.OK, "application/json", json.dumps(msgspec.to_builtins(answer)).encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Every path holds the token."""

    def _call(self, name: str, body: bytes) -> Any:
        file = parse_qs(urlsplit(self.path).query).get("file", [""])[0]
        method = getattr(self.server.calls_on(file), name)
        declared = [(key, it.annotation) for key, it in inspect.signature(method).parameters.items()]
        return method(*msgspec.structs.astuple(msgspec.json.decode(body, type=msgspec.defstruct(name, declared))))

    def _admitted(self) -> str | None:
        """The path after the token. A request that may not come in is answered here."""
        key, slash, name = self.path.partition("?")[0].removeprefix("/").partition("/")
        host = self.headers.get("Host", "")
        # Any port will do, for a tunnel. Another name is a page that has pointed its own domain at loopback.
        is_local = host.partition(":")[0] in ("127.0.0.1", "localhost")
        has_ticket = bool(self.server.ticket) and secrets.compare_digest(key.encode(), self.server.ticket.encode())
        if not is_local or self.headers.get("Origin", f"http://{host}") != f"http://{host}":
            self._refuse(HTTPStatus.FORBIDDEN, "The studio answers only its own page.")
        elif not (has_ticket or secrets.compare_digest(key.encode(), self.server.token.encode())):
            self._refuse(HTTPStatus.FORBIDDEN, "Open the whole address that `compose studio` printed.")
        elif has_ticket or not slash:
            self.server.ticket, self.close_connection = "", True
            self._send(HTTPStatus.SEE_OTHER, "text/plain", b"", Location=f"/{self.server.token}/")
        else:
            return name
        return None

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        # The request's body may be unread, so the connection cannot be used again.
        self._send(status, "text/plain", message.encode(errors="replace"), Connection="close")

    def _send(self, status: HTTPStatus, kind: str, body: bytes, **headers: str) -> None:
        self.send_response(status)
        described = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (_HEADERS | described | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
