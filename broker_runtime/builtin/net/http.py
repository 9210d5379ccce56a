"""HTTP requests with retries. Messages name only the host, as a URL's path and query may hold a secret."""

import time
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Annotated, Any, NamedTuple
from urllib.parse import parse_qsl, urljoin, urlsplit

from msgspec import Meta

from broker_runtime.api.plugin import Context, Settings
from broker_runtime.builtin.net.retries import RetryFor, Unavailable, retrying
from broker_runtime.errors import RunError
from broker_runtime.units import Duration, Period

REQUIREMENTS = ["requests>=2.31", "urllib3>=2.6"]
PASSING = {408, 425, 429, 500, 502, 503, 504}
LARGEST_BODY = 128 << 20
MOST_REDIRECTS = 10


class HttpSettings(Settings, kw_only=True, frozen=True):
    url: Annotated[str, Meta(description="An http:// or https:// address.")]
    headers: Annotated[dict[str, str], Meta(description="Sent with each request. Give a secret as a ${VARIABLE}.")] = {}
    ca_file: Annotated[str, Meta(description="The certificate of a private authority to trust.")] = ""
    timeout: Annotated[Period, Meta(description="How long to wait for an answer.")] = Period.default(30)
    retry_for: RetryFor = Duration.default(120)

    def __post_init__(self) -> None:
        if "${" not in self.url and not self.url.lower().startswith(("http://", "https://")):
            raise ValueError('"url" must begin with http:// or https://.')


class Answer(NamedTuple):
    url: str
    status: int
    reason: str
    body: bytes
    next_link: str
    location: str


def origin(url: str) -> str:
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2].lower().removesuffix({"http": ":80", "https": ":443"}.get(parts.scheme, ""))
    return f"{parts.scheme}://{host}"


class Client:
    def __init__(self, settings: HttpSettings, context: Context, before_each: Callable[[], None] | None = None) -> None:
        import requests

        self.settings = settings
        self.context = context
        self._before_each = before_each
        self.origin = origin(settings.url)
        self.session = requests.Session()
        # Reading the environment anew for each request would take longer than the request.
        found = self.session.merge_environment_settings(settings.url, {}, None, settings.ca_file or None, None)
        self.session.proxies, self.session.verify = dict(found["proxies"]), found["verify"]
        self.session.trust_env = False
        self.credentials = requests.utils.get_auth_from_url(settings.url)

    def request(
        self, method: str, url: str, body: bytes | None = None, headers: dict[str, str] | None = None
    ) -> Answer:
        """Follows redirects, but not those that would turn a POST into a GET and so drop its body."""
        for _ in range(MOST_REDIRECTS):
            attempt = partial(self._attempt, method, url, body, headers or {}, [])
            answer = retrying(attempt, self.settings.retry_for, self.context)
            follows = (301, 302, 303, 307, 308) if method == "GET" else (307, 308)
            if answer.status not in follows or not answer.location:
                return answer
            url = urljoin(url, answer.location)
            if body is not None and origin(url) != self.origin:
                raise RunError(f'{self.origin} redirects to {origin(url)}. If that is right, put it in "url".')
        raise RunError(f'{self.origin} redirects more than {MOST_REDIRECTS} times. Check "url".')

    def refusal(self, answer: Answer) -> RunError:
        mend = 'Check the credentials in "headers".' if answer.status in (401, 403) else 'Check "url".'
        return RunError(f"{origin(answer.url)} answers {answer.status} {answer.reason}. {mend}")

    def excerpt(self, answer: Answer) -> str:
        """The start of the body, in which some servers repeat the request."""
        text = answer.body[:4096].decode(errors="replace")
        parts = urlsplit(self.settings.url)
        words = [word for value in self.settings.headers.values() for word in value.split()]
        for secret in (*words, *self.credentials, parts.path, *(value for _, value in parse_qsl(parts.query))):
            text = text.replace(secret, "***") if len(secret) > 3 else text
        return " ".join(text.split())[:300]

    def close(self) -> None:
        self.session.close()

    def _attempt(
        self, method: str, url: str, body: bytes | None, headers: dict[str, str], tries: list[float]
    ) -> Answer:
        """A receiver answers 409 to a key whose first try it is still at work on, as after our own timeout."""
        tries.append(time.monotonic())
        answer = self._once(method, url, body, headers)
        is_repeat = "Idempotency-Key" in headers and len(tries) > 1
        if answer.status == 409 and is_repeat and tries[-1] < tries[0] + self.settings.retry_for / 2:
            raise Unavailable(f"{origin(url)} answers 409 {answer.reason} to a repeated request")
        return answer

    def _once(self, method: str, url: str, body: bytes | None, headers: dict[str, str]) -> Answer:
        import requests

        if self._before_each:
            self._before_each()
        host, is_trusted = origin(url), origin(url) == self.origin
        headers = ({"Content-Type": "application/json"} if body is not None else {}) | headers
        try:
            request = self.session.prepare_request(
                requests.Request(
                    method,
                    url,
                    headers | self.settings.headers if is_trusted else headers,
                    data=body,
                    auth=self.credentials if is_trusted and any(self.credentials) else None,
                )
            )
            # The adapter, unlike the session, does not read a redirect's body without limit.
            options: dict[str, Any] = {
                "verify": self.session.verify,
                "proxies": self.session.proxies,
                "timeout": self.settings.timeout,
            }
            with self.session.get_adapter(url).send(request, stream=True, **options) as response:
                content = _read(response, host)
        except requests.exceptions.SSLError as error:
            if "CERTIFICATE_VERIFY_FAILED" not in str(error):
                raise Unavailable(f"The TLS connection to {host} failed") from None
            raise RunError(
                f'The certificate of {host} is not trusted. For a private authority, set "ca_file".'
            ) from None
        except requests.Timeout:
            raise Unavailable(f"{host} did not answer in {self.settings.timeout:g} s") from None
        except ValueError:
            raise RunError(
                '"url" or "headers" holds a character that HTTP does not allow, such as a line break.'
            ) from None
        except requests.RequestException:
            raise Unavailable(f"{host} cannot be reached, or broke off its answer") from None
        except OSError:
            raise RunError(f'Cannot read "ca_file", {self.settings.ca_file}.') from None
        status, link = response.status_code, response.links.get("next", {}).get("url", "")
        if status in PASSING or _asks_to_wait(status, response.headers):
            raise Unavailable(f"{host} answers {status} {response.reason}", _wait(response.headers))
        return Answer(url, status, response.reason, content, link, response.headers.get("Location", ""))


def _read(response: Any, host: str) -> bytes:
    body = bytearray()
    for block in response.iter_content(1 << 16):
        body += block
        if len(body) > LARGEST_BODY:
            raise RunError(f"An answer from {host} is over {LARGEST_BODY >> 20} MB. Ask for smaller pages.")
    return bytes(body)


def _asks_to_wait(status: int, headers: Mapping[str, str]) -> bool:
    """GitHub's rate limits are a 403."""
    return status in (403, 409) and ("Retry-After" in headers or headers.get("X-RateLimit-Remaining") == "0")


def _wait(headers: Mapping[str, str]) -> float:
    if not (retry_after := headers.get("Retry-After")):
        reset = headers.get("X-RateLimit-Reset", "") if headers.get("X-RateLimit-Remaining") == "0" else ""
        return max(0, int(reset) - time.time()) if reset.isdecimal() else 0
    try:
        return (
            float(retry_after)
            if retry_after[0].isdigit()
            else max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
        )
    except ValueError:
        return 0
