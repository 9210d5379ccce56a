"""What the operating commands need of the place where a solution is deployed."""

from collections.abc import Iterator, Mapping
from typing import Protocol


class Site(Protocol):
    def ask(self, *words: str) -> bytes:
        """What `connector/show.py` answers, in the running connector's place or in one like it."""

    def logs(self, follow: bool, tail: int | None) -> Iterator[tuple[str, bytes]]:
        """Each line without its end, after the name of whoever printed it."""

    def halt(self) -> bool:
        """Take everything down, keep the state, and undo what `start` has set. Returns whether anything was up."""


class Cluster(Site, Protocol):
    """It restarts what ends, so a run is first asked to stop, and then halted."""

    def start(self, environment: Mapping[str, str]) -> None:
        """Bring up what was halted, with these variables in each of Composer's own containers."""
