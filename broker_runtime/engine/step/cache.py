"""What a step needs of a cache of results."""

from typing import Protocol


class Cache(Protocol):
    """A key is an input port, a zero byte and an encoded packet. Any thread may call these."""

    def get(self, keys: list[bytes]) -> list[bytes | None]: ...

    def put(self, key: bytes, results: bytes) -> None: ...
