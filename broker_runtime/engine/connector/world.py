"""All that the coordinator does to the world outside, so that tests can stand in for it."""

from typing import Any, Protocol

from msgspec import Struct

from broker_runtime.data.dead_letters import DeadLetter
from broker_runtime.engine.connector.records import Checkpoint, Run
from broker_runtime.engine.keyed.manifest import Manifest
from broker_runtime.engine.wire.control import Order


class Launch(Struct, frozen=True):
    id: str = ""
    replay: bool = False
    patience: float = 120.0
    forget: tuple[str, ...] = ()  # components
    follow: bool = False


class LetterBox(Protocol):
    """The dead letters, which are staged and published like any sink's output."""

    def recover(self, run_id: str, receipts: dict[str, Any], published: bool) -> None: ...

    def write(self, component: str, letters: memoryview) -> None: ...

    def stage(self) -> dict[str, Any]: ...

    def publish(self, receipts: dict[str, Any]) -> None: ...

    def count(self, component: str) -> int: ...

    def read(self, component: str) -> list[DeadLetter]: ...

    def to_replay(self, component: str) -> list[tuple[str, bytes]]: ...

    @property
    def fingerprint(self) -> str: ...


class World(Protocol):
    @property
    def letters(self) -> LetterBox: ...

    def now(self) -> float:
        """The time of day, for what is stored or shown."""

    def monotonic(self) -> float:
        """For intervals and deadlines."""

    def new_id(self) -> str: ...

    def send(self, member: str, order: Order, body: bytes = b"") -> None: ...

    def rename(self, name: str, member: str) -> None:
        """A successor has taken a member's seat. The one who had it is heard no more."""

    def save(self, record: Run | Checkpoint) -> None: ...

    def check_parts(self, member: str, manifest: Manifest) -> None:
        """Raises RunError where one is missing."""
