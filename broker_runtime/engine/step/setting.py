"""Where a brick stands, and what it is given."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from broker_runtime.data.blueprint import Blueprint, Node
from broker_runtime.engine.step.blame import Blame
from broker_runtime.engine.step.brick_state import Tracking

if TYPE_CHECKING:
    from broker_runtime.engine.cache.results import Results


class Setting(Struct, frozen=True):
    blueprint: Blueprint
    node: Node
    options: dict[str, Any] = {}
    replica: int = 0
    tracking: Tracking | None = None  # with none, the state is neither saved nor undone
    cache: "Results | None" = None
    blame: Blame | None = None  # only where a process that dies is replaced
    now: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep

    @property
    def gets_references(self) -> bool:
        """Whether a large file's content comes unread."""
        senders = (self.blueprint.node(connection.source) for connection in self.blueprint.inputs(self.node.name))
        return bool(self.cache and self.node.borrows) and all(sender.by_reference for sender in senders)
