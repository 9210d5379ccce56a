"""Staging in S3. The parts lie in the bucket too, so a sink that starts on another machine finds them."""

import io
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from typing import IO, Any, cast

from broker_runtime.api.plugin import Context
from broker_runtime.builtin.net.stores import RemoteStore, StoreSettings, with_digest
from broker_runtime.engine.staging.area import Area, Part
from broker_runtime.errors import RunError
from broker_runtime.system.streams import Wrapped

PIECE = 8 << 20  # bytes in one request; an object has at most 10,000 pieces
REQUESTS_AT_ONCE = 8


class BucketArea(Area):
    """S3 has no locks, so one path has one sink at a time: a new run takes every other for abandoned."""

    def __init__(self, url: str, settings: StoreSettings, context: Context) -> None:
        self._store = RemoteStore(url, settings, context, "written")
        self._s3, self._ask = self._store.files, self._store.ask
        self._folder, _, name = self._store.path.rstrip("/").rpartition("/")
        if not self._folder:
            raise RunError(f'{url} is only a bucket. Add a name to "path", such as {url.rstrip("/")}/result.')
        super().__init__(name, context)

    def prepare(self) -> None:
        """Without this, a missing bucket or a wrong secret would look like an empty folder until the run's end."""
        self.store(part := "probe", b"")
        self.remove([part])
        super().prepare()

    def create(self, part: Part) -> IO[bytes]:
        return cast(IO[bytes], _Upload(self._store, self._key(self.hidden_name(part))))

    def seal(self, file: Any) -> None:
        file.complete()

    def drop(self, file: Any) -> None:
        file.abort()

    def store(self, part: Part, data: bytes) -> None:
        with self.writing(part) as file:
            file.write(data)

    def place(self, moves: list[tuple[str, str]]) -> None:
        def move(pair: tuple[str, str]) -> None:
            if self.size_of(hidden := self.hidden_name(pair[0])) is not None:
                self._ask(self._s3.cp_file, self._key(hidden), self._key(pair[1]))
                self._ask(self._s3.rm_file, self._key(hidden))

        _each(move, moves)

    def delete(self, names: list[str]) -> None:
        _each(lambda name: self._ask(self._s3.rm_file, self._key(name)), names)

    def open_file(self, name: str) -> IO[bytes]:
        stream = self._ask(self._s3.open, self._key(name), "rb", block_size=PIECE)
        return io.BufferedReader(_Download(self._store, stream))

    def size_of(self, name: str) -> int | None:
        info = self._info(name)
        return int(info["size"]) if info.get("type") == "file" else None

    def is_folder(self, name: str) -> bool:
        return self._info(name).get("type") == "directory"

    def files(self, under: str = "") -> dict[str, int]:
        root = self._key(under).rstrip("/") + "/"
        found = {key.removeprefix(root): info for key, info in self._ask(self._s3.find, root, detail=True).items()}
        named = {name: info for name, info in found.items() if info["type"] == "file" and not name.endswith("/")}
        return {name: info["size"] for name, info in named.items() if "/." not in f"/{name}"}

    def hidden_names(self) -> Iterable[str]:
        keys = self._ask(self._s3.find, self._folder, prefix=f".{self.name}.")
        return [key.removeprefix(f"{self._folder}/") for key in keys]

    def shown(self, name: str) -> str:
        return f"s3://{self._key(name)}"

    def explained(self) -> AbstractContextManager[None]:
        return self._store.explained()

    def _info(self, name: str) -> dict[str, Any]:
        try:
            return dict(self._ask(self._s3.info, self._key(name)))
        except FileNotFoundError:
            return {}

    def _key(self, name: str) -> str:
        return f"{self._folder}/{name}"


class _Upload:
    """An object that appears once it is complete. Unlike with s3fs's own, a request that failed can be made again."""

    def __init__(self, store: RemoteStore, path: str) -> None:
        bucket, _, key = path.partition("/")
        self._store, self._address = store, {"Bucket": bucket, "Key": key}
        self._buffer, self._size = bytearray(), 0
        self._pieces: list[dict[str, Any]] = []

    def write(self, data: bytes) -> int:
        self._buffer += data
        self._size += len(data)
        while len(self._buffer) >= PIECE:  # some stores want pieces of one size
            self._send_piece()
        return len(data)

    def tell(self) -> int:
        return self._size

    def complete(self) -> None:
        if not self._pieces:
            self._call("put_object", **with_digest(bytes(self._buffer)))
            return
        if self._buffer:
            self._send_piece()
        self._call("complete_multipart_upload", MultipartUpload={"Parts": self._pieces})

    def abort(self) -> None:
        if self._pieces:
            with suppress(Exception):  # the store may be what failed
                self._store.files.call_s3("abort_multipart_upload", **self._address)

    def _send_piece(self) -> None:
        if not self._pieces:
            self._address["UploadId"] = self._call("create_multipart_upload")["UploadId"]
        number = len(self._pieces) + 1
        answer = self._call("upload_part", PartNumber=number, **with_digest(bytes(self._buffer[:PIECE])))
        self._pieces.append({"PartNumber": number, "ETag": answer["ETag"]})
        del self._buffer[:PIECE]

    def _call(self, method: str, **keywords: Any) -> Any:
        return self._store.ask(self._store.files.call_s3, method, **self._address, **keywords)


class _Download(Wrapped):
    def __init__(self, store: RemoteStore, stream: Any) -> None:
        self._store, self._stream = store, stream

    def readinto(self, buffer: Any) -> int:
        return int(self._store.ask(self._stream.readinto, buffer))


def _each(work: Callable[[Any], object], items: list[Any]) -> None:
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        list(pool.map(work, items))
