"""What the plain RPC needs of the component that it serves."""

from collections.abc import Iterator
from typing import Any, Protocol

from broker_runtime.api.types import Type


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
