"""A brick's state as its step needs it: saved for a checkpoint, put back, and undone after a failed call."""

import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field

from broker_runtime.engine.keyed.manifest import Keying
from broker_runtime.engine.state.errors import Unsaveable
from broker_runtime.engine.state.files import open_files
from broker_runtime.engine.state.tracker import StateTracker, Subject, Undoing, cannot_be_saved
from broker_runtime.engine.step.instance import Instance
from broker_runtime.errors import RunError

if TYPE_CHECKING:
    from broker_runtime.engine.keyed.keyspace import Keyspace
    from broker_runtime.engine.keyed.stored import Journal

WORK_PATIENCE = 600.0  # seconds for which a checkpoint waits for the brick's own threads
GUARD_SHARE = 0.02  # of the time may go to savepoints before any has proved needed
GUARD_CREDIT = 2.0  # seconds whose share may be spent at once


class CannotUndo(Exception):
    """A failed call has changed state that was not saved before it. Go back to a checkpoint, and guard `names`."""

    def __init__(self, names: Collection[str]) -> None:
        self.names = names


class Tracking(Struct):
    folder: Path  # of the user's code
    guarded: Collection[str] | None = ()  # what is saved before each call that may have to be undone; None is all
    shared_blindly_by: int = 1  # replicas that get their packets with no grouping, and so must keep no state
    is_inlet: bool = False  # its threads are where its packets come from, so nothing waits for them
    remakes_unknown: bool = False  # an object that cannot be saved is made anew, where it is not known to hold data
    options: Mapping[str, Any] = {}
    secrets: Collection[tuple[str, str]] = ()  # by variable
    launch: str = ""  # differs with each start of an endless run
    keying: Keying = field(default_factory=Keying)


class Savepoint(Struct, frozen=True):
    undoing: Undoing | None = None
    trouble: str = ""  # what could not be saved
    journals: "list[Journal] | None" = None  # of the keyed state


class BrickState:
    def __init__(self, instance: Instance, tracking: Tracking) -> None:
        """Call this right after `setup`."""
        self._instance, self._tracking = instance, tracking
        if instance.started_loop:
            instance.started_loop.leave_tasks_running()
        subject = Subject(
            folder=tracking.folder,
            module=instance.brick.__module__,
            object=instance.object,
            function=instance.process if _is_plain_function(instance) else None,
            fixtures=instance.fixtures,
            transient=instance.transient,
            options=tracking.options,
            secrets=tracking.secrets,
            launch=tracking.launch,
            remakes_unknown=tracking.remakes_unknown,
        )
        self._tracker = StateTracker(subject)
        self.keyed = _keyspace(self._tracker.keyed(), tracking)
        self._files = open_files()
        self._next_check = self._next_guard = 0.0

    def names(self) -> list[str]:
        """Of the state that depends on the packets, which random generators and caches do not."""
        return self._tracker.names() + self._keyed_names

    @property
    def _keyed_names(self) -> list[str]:
        return self.keyed.names if self.keyed else []

    @property
    def remade(self) -> str:
        """Names what the last `save` has left out, as it is not known to hold data."""
        return cannot_be_saved(self._tracker.unknown)

    def save(self, finished: bool) -> tuple[list[str], bytes, list[str]]:
        """The names of the state, and the state. A finished brick needs none. Raises Unsaveable."""
        try:
            self._files.flush(at_leisure=self._tracking.is_inlet)
            names, data = self._tracker.save()
        except Unsaveable:
            if not finished:
                self.refuse_if_split()
                raise
            return self.names(), b"", []
        names = names + self._keyed_names
        if not finished:
            self._refuse_split(names)
        return names, data, []

    def await_work(self, tasks_too: bool = True) -> None:
        """Until the brick's own threads, pools and tasks have done what it has given them. Raises Unsaveable."""
        if self._tracking.is_inlet:
            return
        threads, loop = self._tracker.threads, self._instance.started_loop
        busy = "a task" if loop and tasks_too and not loop.await_tasks(threads.is_one_job, WORK_PATIENCE) else ""
        if busy := busy or threads.await_work(WORK_PATIENCE):
            raise Unsaveable(f"{busy} is still at work after {WORK_PATIENCE:.0f} s, and its work cannot be saved")

    def restore(self, data: bytes, modules: list[str]) -> None:
        self._tracker.restore(data, modules)

    def guards(self, expects_failure: bool) -> bool:
        """Whether to save the state before a call: where that has proved needed, or takes little of the time."""
        is_needed = self._tracking.guarded is None or bool(self._tracking.guarded)
        return is_needed or (expects_failure and time.monotonic() >= self._next_guard)

    def savepoint(self) -> Savepoint:
        started = time.monotonic()
        try:
            self.await_work()
            undoing = self._tracker.savepoint(self._tracking.guarded)
            return Savepoint(undoing, journals=self.keyed.savepoint() if self.keyed else None)
        except Unsaveable as error:
            return Savepoint(trouble=str(error))
        finally:
            paid_until = max(self._next_guard, started - GUARD_CREDIT)
            self._next_guard = paid_until + (time.monotonic() - started) / GUARD_SHARE

    def undo(self, savepoint: Savepoint | None) -> None:
        """For a call that has failed, and whose packets come again. Raises CannotUndo, or RunError."""
        savepoint = savepoint or Savepoint()
        try:
            if savepoint.trouble:
                raise Unsaveable(savepoint.trouble)
            self.await_work()
            self._tracker.check_saveable()
        except Unsaveable as error:
            raise RunError(
                f"A call failed and is to be made again, but what it has changed cannot be undone: {error}. "
                "List it in TRANSIENT if it holds no data, or catch the exception in the brick."
            ) from None
        if unguarded := self._tracker.undo(savepoint.undoing) if savepoint.undoing else self.names():
            raise CannotUndo({*unguarded, *(self._tracking.guarded or ())})
        if self.keyed and savepoint.journals:
            self.keyed.undo(savepoint.journals)

    def check_now_and_then(self) -> None:
        if self.keyed:
            self.keyed.tidy()
        if self._tracking.shared_blindly_by > 1 and (started := time.monotonic()) > self._next_check:
            self.refuse_if_split()
            self._next_check = time.monotonic() + max(1.0, 100 * (time.monotonic() - started))

    def refuse_if_split(self) -> None:
        if self._tracking.shared_blindly_by > 1:
            self._refuse_split(self.names())

    def _refuse_split(self, names: list[str]) -> None:
        replicas = self._tracking.shared_blindly_by
        if replicas > 1 and names:
            raise RunError(
                f"keeps state ({', '.join(names)}), and each of its {replicas} replicas would see only some "
                'of a key\'s packets. Give its connection "grouping": {"fields": ["KEY"]}; or list a mere cache in '
                'TRANSIENT; or state "grouping": "shuffle" if each replica is meant to keep its own.'
            )


def _keyspace(states: dict[str, Any], tracking: Tracking) -> "Keyspace | None":
    if not states:
        return None
    if tracking.is_inlet:
        raise RunError(f"An inlet cannot keep a KeyedState ({', '.join(states)}). Keep it in a brick after this one.")
    from broker_runtime.engine.keyed.keyspace import Keyspace

    return Keyspace(states, tracking.keying)


def _is_plain_function(instance: Instance) -> bool:
    """One that was defined within a test closes over what the test keeps."""
    return instance.object is None and "<locals>" not in getattr(instance.brick, "__qualname__", "")
