"""Staging in S3. The parts lie in the bucket too, so a sink that starts on another machine finds them."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from typing import IO, Any, cast

from broker_runtime.api.plugin import Context
from broker_runtime.engine.staging.area import Area, Part
from broker_runtime.errors import RunError
from broker_runtime.system.stores import connect, store_explained

UPLOADED_AT_ONCE = 8 << 20  # bytes; an object has at most 10,000 such pieces
REQUESTS_AT_ONCE = 16


class BucketArea(Area):
    """S3 has no locks, so one path has one sink at a time: a new run takes every other for abandoned."""

    def __init__(self, url: str, storage: dict[str, Any], context: Context) -> None:
        self._url, self._storage = url, storage
        with self.explained():
            self._store, key = connect(url, storage)
        self._folder, _, name = key.rstrip("/").rpartition("/")
        if not self._folder:
            raise RunError(f'{url} is only a bucket. Add a name to "path", such as {url.rstrip("/")}/result.')
        super().__init__(name, context)

    def create(self, part: Part) -> IO[bytes]:
        return cast(IO[bytes], self._store.open(self._key(self.hidden_name(part)), "wb", block_size=UPLOADED_AT_ONCE))

    def seal(self, file: IO[bytes]) -> None:
        file.close()

    def drop(self, file: Any) -> None:
        with suppress(Exception):  # the store may be what failed
            file.discard()
        file.closed = True  # or collecting it would upload it

    def store(self, part: Part, data: bytes) -> None:
        self._store.pipe_file(self._key(self.hidden_name(part)), data)

    def place(self, moves: list[tuple[str, str]]) -> None:
        def move(pair: tuple[str, str]) -> None:
            if self.size_of(hidden := self.hidden_name(pair[0])) is not None:
                self._store.cp_file(self._key(hidden), self._key(pair[1]))
                self._store.rm_file(self._key(hidden))

        _each(move, moves)

    def delete(self, names: list[str]) -> None:
        _each(self._store.rm_file, [self._key(name) for name in names])

    def open_file(self, name: str) -> IO[bytes]:
        return cast(IO[bytes], self._store.open(self._key(name), "rb", block_size=UPLOADED_AT_ONCE))

    def size_of(self, name: str) -> int | None:
        try:
            info = self._store.info(self._key(name))
        except FileNotFoundError:
            return None
        return int(info["size"]) if info["type"] == "file" else None

    def is_folder(self, name: str) -> bool:
        return bool(self._store.isdir(self._key(name)))

    def files(self, under: str = "") -> dict[str, int]:
        root = self._key(under).rstrip("/") + "/"
        found = {key.removeprefix(root): info for key, info in self._store.find(root, detail=True).items()}
        named = {name: info for name, info in found.items() if info["type"] == "file" and not name.endswith("/")}
        return {name: info["size"] for name, info in named.items() if "/." not in f"/{name}"}

    def hidden_names(self) -> Iterable[str]:
        keys = self._store.find(self._folder, prefix=f".{self.name}.")
        return [key.removeprefix(f"{self._folder}/") for key in keys]

    def shown(self, name: str) -> str:
        return f"s3://{self._key(name)}"

    def explained(self) -> AbstractContextManager[None]:
        return store_explained(self._url, self._storage, "written")

    def _key(self, name: str) -> str:
        return f"{self._folder}/{name}"


def _each(work: Callable[[Any], object], items: list[Any]) -> None:
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        list(pool.map(work, items))
