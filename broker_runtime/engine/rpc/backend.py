"""What the plain RPC needs of the component that it serves."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, runtime_checkable

from broker_runtime.api.types import Type

OnEnd = Callable[[Callable[[], None]], object]  # takes what to call once the RPC is over, however it has ended


class Backend(Protocol):
    """The server's threads call this, several at once. NotImplementedError becomes the status UNIMPLEMENTED."""

    @property
    def takes(self) -> Type: ...

    @property
    def gives(self) -> Type: ...

    def ready(self) -> bool: ...

    def call(self, packet: Any, port: str) -> list[tuple[str, Any]]:
        """Each result of a plain packet, as its port and its value. ValueError means that the packet does not fit."""

    def pull(self) -> Iterator[Any]:
        """A fresh pass over a source's records. A generator is closed when its caller goes away."""


@runtime_checkable
class Following(Protocol):
    """A backend that can give each result as it comes, and stop working for a caller who has left."""

    def follow(self, packet: Any, streams: bool, on_end: OnEnd) -> Iterator[tuple[str, Any]]: ...
