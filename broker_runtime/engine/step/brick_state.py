"""A brick's state as its step needs it: saved for a checkpoint, put back, and undone after a failed call."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from broker_runtime.engine.state.tracker import StateTracker, Unsaveable
from broker_runtime.engine.step.instance import Instance
from broker_runtime.errors import RunError


class CannotUndo(Exception):
    """A failed call has changed state that was not saved before it. Go back to a checkpoint, and guard `names`."""

    def __init__(self, names: Collection[str]) -> None:
        self.names = names


@dataclass(frozen=True)
class Tracking:
    folder: Path  # of the user's code
    guarded: Collection[str] | None = ()  # what is saved before each call that may have to be undone; None is all
    shared_blindly_by: int = 1  # replicas that get their packets with no grouping, and so must keep no state


@dataclass(frozen=True)
class Savepoint:
    names: Collection[str]
    data: bytes


class BrickState:
    def __init__(self, instance: Instance, tracking: Tracking) -> None:
        """Call this right after `setup`."""
        self._tracking = tracking
        self._tracker = StateTracker(instance.object, instance.fixtures, tracking.folder, instance.transient)
        self._next_check = 0.0

    def save(self, finished: bool) -> tuple[list[str], bytes, list[str]]:
        """The names of the state, the state, and the modules that it lies in. A finished brick needs none."""
        if not finished:
            self.refuse_if_split()
        try:
            return *self._tracker.save(), self._tracker.modules()
        except Unsaveable:
            if not finished:
                raise
            return self._tracker.changed(), b"", []

    def names(self) -> list[str]:
        return self._tracker.changed()

    def restore(self, data: bytes, modules: list[str]) -> None:
        self._tracker.restore(data, modules)

    def savepoint(self) -> Savepoint | None:
        """None where the state cannot be saved. Saving before each call is dear, so it is done once proved needed."""
        names = self._tracker.names() if self._tracking.guarded is None else list(self._tracking.guarded)
        try:
            return Savepoint(names, self._tracker.save(names)[1])
        except Unsaveable:
            return None

    def undo(self, savepoint: Savepoint) -> None:
        unsaved = set(self._tracker.changed()) - set(savepoint.names)
        if unsaved and self._tracking.guarded is not None:
            raise CannotUndo({*unsaved, *savepoint.names})
        self._tracker.delete(unsaved)
        if savepoint.data:
            self._tracker.restore(savepoint.data, [])

    def check_now_and_then(self) -> None:
        if self._tracking.shared_blindly_by > 1 and (started := time.monotonic()) > self._next_check:
            self.refuse_if_split()
            self._next_check = time.monotonic() + max(1.0, 100 * (time.monotonic() - started))

    def refuse_if_split(self) -> None:
        replicas = self._tracking.shared_blindly_by
        if replicas > 1 and (names := self._tracker.changed()):
            raise RunError(
                f"keeps state ({', '.join(names)}), and each of its {replicas} replicas would see only some "
                'of a key\'s packets. Give its connection "grouping": {"fields": ["KEY"]}; or list a mere cache in '
                'TRANSIENT; or state "grouping": "shuffle" if each replica is meant to keep its own.'
            )
