"""The objects under one prefix, with patience for a store that is away."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from broker_runtime.api.plugin import Context
from broker_runtime.builtin.net.retries import ENDLESS_PATIENCE
from broker_runtime.builtin.net.stores import RemoteStore, StoreSettings, with_digest
from broker_runtime.errors import RunError
from broker_runtime.units import Duration

FINITE_PATIENCE = 600.0
REQUESTS_AT_ONCE = 8
# A request to a store that has gone silent must fail soon, so that the wait for it shows in the status.
_CLIENT = {"connect_timeout": 5, "read_timeout": 30, "retries": {"max_attempts": 1}}

T = TypeVar("T")


class Unmet(RunError):
    """The condition of a write."""


@dataclass(frozen=True)
class Head:
    etag: str
    modified: float
    age: float  # seconds, by the store's own clock
    metadata: dict[str, str]


class Objects:
    def __init__(self, url: str, storage: dict[str, Any], context: Context, first_patience: float) -> None:
        """An address that has never answered may be wrong, so it gets only `first_patience`."""
        self.url = url.rstrip("/")
        storage = storage | {"config_kwargs": _CLIENT | storage.get("config_kwargs", {})}
        self._store = RemoteStore(self.url, StoreSettings(storage=storage), context, "used", key="state")
        self._store.retry_for = Duration(first_patience)
        self._patience = ENDLESS_PATIENCE if context.endless else FINITE_PATIENCE
        self._s3, self._root = self._store.files, self._store.path.rstrip("/")
        self.pool = ThreadPoolExecutor(REQUESTS_AT_ONCE)

    def shown(self, name: str) -> str:
        return f"{self.url}/{name}"

    def get(self, name: str) -> bytes | None:
        def request() -> bytes | None:
            with suppress(FileNotFoundError):
                return bytes(self._s3.cat_file(f"{self._root}/{name}"))
            return None

        return self._ask(request)

    def head(self, name: str) -> Head | None:
        def request() -> Any:
            with suppress(FileNotFoundError):
                return self._call("head_object", name)

        if (answer := self._ask(request)) is None:
            return None
        now = parsedate_to_datetime(answer["ResponseMetadata"]["HTTPHeaders"]["date"]).timestamp()
        modified, metadata = answer["LastModified"].timestamp(), answer["Metadata"].items()
        return Head(answer["ETag"], modified, now - modified, {key.lower(): value for key, value in metadata})

    def put(self, name: str, data: bytes, **options: Any) -> str:
        """Returns its ETag. Raises Unmet, which may also mean that a try whose answer was lost has succeeded."""

        def request() -> str:
            try:
                return str(self._call("put_object", name, **with_digest(data), **options)["ETag"])
            except OSError as error:
                status = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {}).get("HTTPStatusCode")
                if status == 409 and options:  # another write of it is under way
                    raise TimeoutError(str(error)) from None
                if options and (status in (412, 501) or (status == 404 and "IfMatch" in options)):
                    return ""
                raise

        if not (etag := self._ask(request)):
            raise Unmet(f"{self.shown(name)} has changed.")
        return etag

    def sizes(self, folder: str) -> dict[str, int]:
        """By whole name, at any depth."""
        found = self._ask(lambda: self._s3.find(f"{self._root}/{folder}/", detail=True))
        files = {key: info["size"] for key, info in found.items() if info["type"] == "file" and key[-1] != "/"}
        return {key.removeprefix(f"{self._root}/"): size for key, size in sorted(files.items())}

    def delete(self, names: Iterable[str]) -> None:
        list(self.pool.map(lambda name: self._ask(lambda: self._call("delete_object", name)), names))

    def _call(self, method: str, name: str, **options: Any) -> Any:
        bucket, _, key = f"{self._root}/{name}".partition("/")
        return self._s3.call_s3(method, Bucket=bucket, Key=key, **options)

    def _ask(self, request: Callable[[], T]) -> T:
        try:
            with self._store.explained():
                answer = self._store.ask(request)
        except RunError as error:
            self._store.retry_for = Duration(0)  # the run fails, and must not wait as long again to store that
            raise RunError(str(error).replace(', or raise "retry_for"', "")) from None
        self._store.retry_for = Duration(self._patience)
        return answer
