from __future__ import annotations

from collections.abc import Sequence
from functools import total_ordering

Rank = tuple[bool, tuple[int, ...]]


@total_ordering
class Timestamp:
    """Coordinates, ordered as words are. The top timestamp comes after all others."""

    coordinates: list[int]
    is_top: bool

    def __init__(
        self, timestamp: Timestamp | None = None, coordinates: Sequence[int] | None = None, is_top: bool = False
    ) -> None:
        if isinstance(timestamp, Timestamp):
            coordinates, is_top = timestamp.coordinates, is_top or timestamp.is_top
        elif timestamp is not None or (coordinates is None and not is_top):
            raise TypeError("Write Timestamp(coordinates=[n]), Timestamp(is_top=True), or Timestamp(other) for a copy.")
        self.coordinates = list(() if coordinates is None else coordinates)
        self.is_top = is_top

    @property
    def rank(self) -> Rank:
        """Orders any two, and stays as it is when the coordinates are changed."""
        return self.is_top, () if self.is_top else tuple(self.coordinates)

    def __repr__(self) -> str:
        return str(self.coordinates)

    def __hash__(self) -> int:
        return hash(self.rank)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Timestamp) and self.rank == other.rank

    def __lt__(self, other: Timestamp) -> bool:
        if not (self.is_top or other.is_top or len(self.coordinates) == len(other.coordinates)):
            raise ValueError(f"The timestamps {self} and {other} differ in length, and have no order.")
        return self.rank < other.rank
