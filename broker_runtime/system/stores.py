"""Connects to S3 and HDFS through fsspec, and puts their errors into words."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from broker_runtime.errors import RunError

LIBRARIES = {"s3": ["s3fs>=2024.2"], "webhdfs": ["fsspec>=2024.2", "requests>=2.31"]}


def is_remote(path: str) -> bool:
    return re.match(r"[a-z][a-z0-9]+://", path) is not None


def store_requirements(path: str, storage: dict[str, Any]) -> list[str]:
    """Where a variable hides the kind of path, having `storage` says that it is remote."""
    named = [name for scheme, names in LIBRARIES.items() if f"{scheme}://" in path for name in names]
    return named or [name for names in LIBRARIES.values() for name in names if storage]


def connect(url: str, storage: dict[str, Any]) -> tuple[Any, str]:
    """The store, and the path within it."""
    # Without credentials, AWS's library would ask the machine's metadata service for some. That takes a yes.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    from fsspec.core import url_to_fs

    store, path = url_to_fs(url, **storage, skip_instance_cache=True, use_listings_cache=False)
    return store, path


@contextmanager
def store_explained(url: str, storage: dict[str, Any], done: str) -> Iterator[None]:
    """Each store's library has errors of its own, and some quote the request with its secrets."""
    shown = without_password(url)
    try:
        yield
    except RunError:
        raise
    except ImportError as error:
        raise RunError(f'{shown} needs {error.name or "s3fs"}. Start "path" with its scheme, not a variable.') from None
    except Exception as error:
        if datanode := _unreachable_datanode(url, error):
            raise RunError(
                f"{shown} cannot be {done}: the namenode redirects to the datanode {datanode}, which does not answer. "
                "Make that name and port reachable from here, or read through an HttpFS gateway."
            ) from None
        cause = without_password(re.sub(r"\?\S+", "", str(error) or type(error).__name__))
        for name, value in storage.items():
            if value and re.search("secret|token|password", name):
                cause = cause.replace(str(value), "***")
        raise RunError(f'{shown} cannot be {done}: {cause.rstrip(".")}. Check "path" and "storage".') from None


def without_password(text: str) -> str:
    return re.sub(r"(://[^/:@\s]*):\S*@", r"\1:***@", text)


def _unreachable_datanode(url: str, error: Exception) -> str:
    request = getattr(error, "request", None)
    if not url.startswith("webhdfs") or request is None or getattr(error, "response", None) is not None:
        return ""
    asked, namenode = urlsplit(request.url), urlsplit(url)
    is_namenode = asked.hostname == namenode.hostname and namenode.port in (asked.port, None)
    return "" if is_namenode else f"{asked.hostname}:{asked.port}"
