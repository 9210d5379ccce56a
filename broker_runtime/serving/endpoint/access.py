"""Who may call an endpoint, and where."""

import hmac
import socket
from pathlib import Path

from broker_runtime.builtin.brokers.endpoint import EndpointSettings
from broker_runtime.engine.placement import Placement
from broker_runtime.errors import RunError
from broker_runtime.serving.endpoint.paths import TOKEN_FILE
from broker_runtime.serving.endpoint.refusal import Refusal


class Access:
    def __init__(self, settings: EndpointSettings, placement: Placement) -> None:
        # A container is reached through the ports that its deployment publishes.
        self.host = settings.host if placement.root else "::" if socket.has_dualstack_ipv6() else "0.0.0.0"
        self._token = None if settings.public else _token(settings, placement).encode(errors="surrogateescape")
        self._origins = {origin.encode() for origin in settings.cors}

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"

    def check(self, authorization: bytes) -> None:
        if self._token is None:
            return
        scheme, _, given = authorization.partition(b" ")
        if not (hmac.compare_digest(given.strip(), self._token) and scheme.lower() == b"bearer"):
            raise Refusal(401, 'The token is missing or wrong. Send the header "Authorization: Bearer TOKEN".')

    def cors_headers(self, origin: bytes) -> bytes:
        """What lets a page from there read the answer; nothing for one that may not."""
        allowed = b"*" if b"*" in self._origins else origin if origin in self._origins else b""
        granted = b"Access-Control-Allow-Origin: %b\r\nAccess-Control-Expose-Headers: Retry-After\r\n" % allowed
        return (granted if allowed else b"") + (b"Vary: Origin\r\n" if self._origins else b"")


def _token(settings: EndpointSettings, placement: Placement) -> str:
    try:
        token = (Path(placement.keys, TOKEN_FILE).read_text() if settings.token is None else settings.token).strip()
    except OSError as error:
        raise RunError(f"Cannot read the token ({error}). `compose build` makes it.") from None
    if not token:
        raise RunError("The token is empty. Set its variable, or run `compose token FILE --renew` for a generated one.")
    return token
