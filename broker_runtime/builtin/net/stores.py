"""Connects to S3 and HDFS through fsspec, and puts their errors into words."""

import base64
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

from msgspec import Meta, field

from broker_runtime.api.plugin import Context, Settings
from broker_runtime.builtin.net.retries import RetryFor, Unavailable, retrying
from broker_runtime.errors import RunError
from broker_runtime.units import Duration

LIBRARIES = {"s3": ["s3fs>=2024.2"], "webhdfs": ["fsspec>=2024.2", "requests>=2.31"]}
_CONNECTION_ERRORS = {"ConnectionError", "HTTPClientError", "ClientPayloadError", "Timeout", "TimeoutError"}
_NO_PATIENCE = Duration.default(0)  # beyond the few tries that the store's library makes

T = TypeVar("T")


class StoreSettings(Settings, kw_only=True, frozen=True):
    storage: Annotated[
        dict[str, Any], Meta(description="Options for a remote path, such as key, secret and endpoint_url.")
    ] = field(default_factory=dict)
    retry_for: RetryFor = _NO_PATIENCE


def is_remote(path: str) -> bool:
    return re.match(r"[a-z][a-z0-9]+://", path) is not None


def store_requirements(path: str, storage: dict[str, Any]) -> list[str]:
    """Where a variable hides the kind of path, having `storage` says that it is remote."""
    named = [name for scheme, names in LIBRARIES.items() if f"{scheme}://" in path for name in names]
    return named or [name for names in LIBRARIES.values() for name in names if storage]


def with_digest(data: bytes) -> dict[str, Any]:
    """The body of an upload. Without its digest, SeaweedFS takes one whose sender died first for an empty object."""
    return {"Body": data, "ContentMD5": base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()}


class RemoteStore:
    def __init__(self, url: str, settings: StoreSettings, context: Context, done: str, key: str = "path") -> None:
        """`done` is such as "read" or "written", and `key` is the one that holds the URL."""
        self._url, self._settings, self._context, self._done, self._key = url, settings, context, done, key
        self.retry_for = settings.retry_for
        self.shown = without_password(url)
        # Without credentials, AWS's library would ask the machine's metadata service for some. That takes a yes.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        os.environ.setdefault("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")  # uploads have `with_digest`
        with self.explained():
            from fsspec.core import url_to_fs

            self.files, self.path = url_to_fs(
                url, **settings.storage, skip_instance_cache=True, use_listings_cache=False
            )

    def ask(self, request: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        """Again and again, while the store is away."""

        def attempt() -> T:
            try:
                return request(*arguments, **keywords)
            except Exception as error:
                if _may_pass(error):
                    raise Unavailable(self._failure(error)) from None
                raise

        return retrying(attempt, self.retry_for, self._context)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except RunError:
            raise
        except ImportError as error:
            mend = 'Start "path" with its scheme, not a variable.'
            raise RunError(f"{self.shown} needs {error.name or 's3fs'}. {mend}") from None
        except Exception as error:
            raise RunError(f'{self._failure(error)}. Check "{self._key}" and "storage".') from None

    def _failure(self, error: Exception) -> str:
        """Each store's library has errors of its own, and some quote the request with its secrets."""
        cause = without_password(re.sub(r"\?\S+", "", str(error) or type(error).__name__))
        if datanode := _unreachable_datanode(self._url, error):
            cause = f"the namenode redirects to the datanode {datanode}, which does not answer"
        for name, value in self._settings.storage.items():
            if value and re.search("secret|token|password", name):
                cause = cause.replace(str(value), "***")
        return f"{self.shown} cannot be {self._done}: {cause.rstrip('.')}"


def _may_pass(error: Exception) -> bool:
    kinds = {kind.__name__ for kind in type(error).__mro__}
    answer = getattr(error.__cause__, "response", None)  # s3fs keeps S3's there
    status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) if isinstance(answer, dict) else 0
    return status >= 500 or (not kinds.isdisjoint(_CONNECTION_ERRORS) and "SSLError" not in kinds)


def without_password(text: str) -> str:
    return re.sub(r"(://[^/:@\s]*):\S*@", r"\1:***@", text)


def _unreachable_datanode(url: str, error: Exception) -> str:
    request = getattr(error, "request", None)
    if not url.startswith("webhdfs") or request is None or getattr(error, "response", None) is not None:
        return ""
    asked, namenode = urlsplit(request.url), urlsplit(url)
    is_namenode = asked.hostname == namenode.hostname and namenode.port in (asked.port, None)
    return "" if is_namenode else f"{asked.hostname}:{asked.port}"
