"""Keeps the description of a recursive type finite and small."""

from dataclasses import dataclass, field
from typing import Any

MOST_FIELDS = 2000
DEEPEST = 12


@dataclass(frozen=True)
class Trail:
    """The records that lie around the one being described. One that may not be entered counts as untyped."""

    outer: tuple[Any, ...] = ()
    described: list[int] = field(default_factory=lambda: [0])  # fields so far, shared by all trails from one start
    sent: bool = False  # records are described as they are sent, and not as they are taken
    untyped: list[Any] = field(default_factory=list)  # the annotations that say more than their description does

    def enter(self, record: Any, fields: int) -> "Trail | None":
        # Records that all refer to each other have more paths among them than could ever be written down.
        if record in self.outer or len(self.outer) >= DEEPEST or self.described[0] >= MOST_FIELDS:
            return None
        self.described[0] += fields
        return Trail((*self.outer, record), self.described, self.sent, self.untyped)
