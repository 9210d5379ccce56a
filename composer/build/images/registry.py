"""A session with a registry: the scheme, authentication and retries of the OCI distribution protocol."""

import base64
import functools
import os
import re
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

import requests

from composer.build.images.reference import DOCKER_HUB
from composer.build.images.trust import tls_options
from composer.errors import ComposerError

T = TypeVar("T")

USER, PASSWORD = "COMPOSER_REGISTRY_USER", "COMPOSER_REGISTRY_PASSWORD"
PLAIN_HTTP = "COMPOSER_INSECURE_REGISTRIES"
PAUSES = (0.25, 1.0, 3.0, 8.0)  # seconds before each retry
LONGEST_PAUSE = 60.0  # that a registry may ask for
_TIMEOUTS = (5, 300)  # to connect, and for each read
_LOOPBACK = r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?"
_BUSY = (408, 429, 500, 502, 503, 504)


class RegistryError(ComposerError):
    pass


class Unreachable(RegistryError):
    """No answer, or one that may be different in a moment."""

    wait = 0.0  # as the registry asked


class RateLimited(Unreachable):
    pass


@dataclass(frozen=True)
class Credentials:
    user: str
    password: str = field(repr=False)
    is_refresh_token: bool = False


def credentials_from_environment() -> Credentials | None:
    """These are for the registry that is pushed to, and no other sees them."""
    return Credentials(os.environ.get(USER, ""), os.environ[PASSWORD]) if os.environ.get(PASSWORD) else None


def retrying(step: Callable[[], T]) -> T:
    """Run a step that is safe to repeat from its start."""
    for pause in PAUSES:
        try:
            return step()
        except Unreachable as error:
            if error.wait > LONGEST_PAUSE:
                raise
            time.sleep(max(pause, error.wait))
    return step()


class Registry:
    def __init__(self, host: str, given: Credentials | None = None, anonymous: bool = False) -> None:
        self.host = host
        self._given, self._anonymous = given, anonymous
        self._unreadable = ""  # why Docker's credentials are not used
        self._session = requests.Session()
        self._authorizations: dict[tuple[str, ...], str] = {}
        self._tls = tls_options(host)
        self._root = self._find_root()

    def request(
        self, method: str, path: str, scopes: tuple[str, ...], allow: tuple[int, ...] = (), **options: Any
    ) -> requests.Response:
        """`path` follows /v2/, or is a Location. An error status outside `allow` raises."""
        url = urljoin(self._root, path)
        ours = _origin(url) == _origin(self._root)
        response = self._send(method, url, self._authorizations.get(scopes) if ours else None, **options)
        if response.status_code == 401 and _origin(response.url) == _origin(self._root):
            self._authorizations[scopes] = self._answer(response.headers.get("WWW-Authenticate", ""), scopes)
            if hasattr(options.get("data"), "seek"):
                options["data"].seek(0)
            response = self._send(method, url, self._authorizations[scopes], **options)
        if not response.ok and response.status_code not in allow:
            raise self._refusal(response, scopes)
        return response

    def _find_root(self) -> str:
        """As with Docker, only a registry on loopback or one that is listed may speak plain HTTP."""
        host = "registry-1.docker.io" if self.host == DOCKER_HUB else self.host
        may_be_plain = re.fullmatch(_LOOPBACK, host) or host in os.environ.get(PLAIN_HTTP, "").split(",")
        try:
            self._send("GET", root := f"https://{host}/v2/", None, timeout=_TIMEOUTS[0])
        except Unreachable:
            if not may_be_plain or self._send("GET", root := f"http://{host}/v2/", None).status_code == 400:
                raise
        return root

    def _send(self, method: str, url: str, authorization: str | None, **options: Any) -> requests.Response:
        def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
            request.headers.update({"Authorization": authorization} if authorization else {})
            return request

        # The time to connect is also all that a body may stall for.
        timeout = _TIMEOUTS[1] if hasattr(options.get("data"), "read") else _TIMEOUTS
        try:
            options = {"timeout": timeout, **self._tls, **options}
            return self._session.request(method, url, auth=authorize, **options)
        except requests.RequestException as error:
            mend = f" If its authority is your own, put that in /etc/docker/certs.d/{self.host}/ca.crt."
            mend *= "CERTIFICATE_VERIFY_FAILED" in (cause := root_cause(error))
            raise Unreachable(f"The registry {self.host} cannot be reached: {cause}.{mend}") from None

    @functools.cached_property
    def _credentials(self) -> Credentials | None:
        try:
            return None if self._anonymous else self._given or _from_docker_config(self.host)
        except ComposerError as error:  # a public image needs none
            self._unreadable = f" {error}"
            return None

    def _answer(self, challenge: str, scopes: tuple[str, ...]) -> str:
        who = self._credentials
        basic = "Basic " + base64.b64encode(f"{who.user}:{who.password}".encode()).decode() if who else ""
        if not challenge.lower().startswith("bearer"):
            return basic
        given = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm, service = given.get("realm", ""), given.get("service", "")
        if not realm.startswith(("https://", f"{urlsplit(self._root).scheme}://")):
            raise RegistryError(f"{self.host} asks for credentials over plain HTTP, at {realm}. They were not sent.")
        if who and who.is_refresh_token:
            grant = {"grant_type": "refresh_token", "refresh_token": who.password, "client_id": "composer"}
            response = self._send("POST", realm, None, data={**grant, "service": service, "scope": " ".join(scopes)})
        else:
            response = self._send("GET", realm, basic, params={"service": service, "scope": scopes})
        if not response.ok:
            raise self._refusal(response, scopes)
        try:
            return f"Bearer {response.json().get('token') or response.json()['access_token']}"
        except (ValueError, KeyError, AttributeError):
            raise RegistryError(f"The token service of {self.host} gave no token.") from None

    def _refusal(self, response: requests.Response, scopes: tuple[str, ...]) -> RegistryError:
        what = f"{self.host}/{scopes[0].split(':')[1]}"
        if response.status_code in (401, 403):
            cause = "refused the credentials" if self._credentials else "wants credentials"
            variables = f", or set {USER} and {PASSWORD}" if "push" in scopes[0] else ""
            mend = f"Run `docker login {self.host}`{variables}.{self._unreadable}"
            return RegistryError(f"The registry {cause} for {what}. {mend}")
        said = "; ".join(re.findall(r'"message":\s*"([^"]*)"', response.text[:2000])) or response.reason
        message = f"The registry answered {response.status_code} for {what}: {said.rstrip('.')}."
        if response.status_code not in _BUSY:
            return RegistryError(message)
        mend = "Try again later" + (
            "" if self._credentials else f", or run `docker login {self.host}` for a higher limit"
        )
        error = RateLimited(f"{message} {mend}.") if response.status_code == 429 else Unreachable(message)
        error.wait = float(asked) if (asked := response.headers.get("Retry-After", "")).isdigit() else 0.0
        return error


def root_cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(getattr(error, "strerror", None) or error)


def _from_docker_config(host: str) -> Credentials | None:
    """What `docker login` stored, in its file or with a credential helper."""
    from docker.auth import load_config
    from docker.credentials import StoreError
    from docker.errors import DockerException

    try:
        with warnings.catch_warnings(action="ignore"):
            entry = {key.lower(): value for key, value in (load_config().resolve_authconfig(host) or {}).items()}
    except (DockerException, StoreError) as error:
        cause = re.sub(r"^.*?StoreError\(.(.*).\)$", r"\1", str(error))
        raise ComposerError(
            f"Docker's credentials cannot be read ({cause}). Install that helper, or take it out of its config.json."
        ) from None
    if entry.get("identitytoken"):
        return Credentials("", entry["identitytoken"], is_refresh_token=True)
    return Credentials(entry["username"], entry["password"]) if entry.get("password") else None


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
