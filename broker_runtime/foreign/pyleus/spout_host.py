"""Polls a spout, and tells it the fate of its tuples once a checkpoint has settled that."""

import time
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from broker_runtime.engine.step.host import Surroundings
from broker_runtime.foreign.pyleus.host import SPOUT_WAIT, ComponentHost
from broker_runtime.foreign.pyleus.tuples import TASK_BITS, Note

F = TypeVar("F")
_DEFAULTS: list[Any] = []


def by_default(method: F) -> F:
    """Marks `ack` and `fail` as doing nothing. A spout that keeps both needs no tracing."""
    _DEFAULTS.append(method)
    return method


@dataclass
class Ledger:
    """It is an attribute of the spout, and so is saved together with the spout's own account of its tuples."""

    next_root: int
    pending: dict[int, Any] = field(default_factory=dict)  # the spout's own id, by root
    failed: set[int] = field(default_factory=set)
    covered: int = 0  # the last snapshot came after every root below this


class SpoutHost(ComponentHost):
    CHECKPOINTS_BETWEEN_CALLS = True

    def __init__(self, brick: Any, around: Surroundings) -> None:
        super().__init__(brick, around)
        self._adapter = around.adapter
        self._traces = brick.ack not in _DEFAULTS or brick.fail not in _DEFAULTS
        self._durable: tuple[int, set[int]] = 0, set()  # a bound on roots, and those that bolts still hold
        self._emitted = False
        self._settled = 0
        if self._traces:
            self.object._pending_tuples = Ledger(around.context["taskid"] << TASK_BITS)

    def process(self, packet: Any, port: str) -> None:
        adapter, next_tuple, wait = self._adapter, self.object.next_tuple, self.conf[SPOUT_WAIT] / 1000
        settled, checkpoint = None, adapter.on_checkpoint
        while not adapter.terminated:
            if self._durable is not settled:
                self._settle(*(settled := self._durable))
            checkpoint()
            self._emitted = False
            next_tuple()
            if not self._emitted:
                time.sleep(wait)
        checkpoint()

    def emit(self, values: Any, stream: str | None, tup_id: Any, direct_task: int | None) -> tuple[int, ...]:
        self._emitted = True
        if tup_id is None or not self._traces:
            return self.send(values, stream, None, direct_task)
        ledger = self.object._pending_tuples
        tasks = self.send(values, stream, (ledger.next_root,), direct_task)
        # Only now, as a checkpoint may have held the tuple back.
        ledger.pending[ledger.next_root] = tup_id
        ledger.next_root += 1
        return tasks

    def progress(self) -> object:
        """Checkpoints must go on while a tuple waits for one."""
        waiting = self._traces and self.object._pending_tuples.pending
        return self._settled, time.monotonic() if waiting else 0

    def note(self) -> bytes:
        if not self._traces:
            return b""
        ledger = self.object._pending_tuples
        ledger.covered = ledger.next_root
        # A spout that is stuck in a call hands in an older state, which has not heard of these.
        return msgspec.msgpack.encode(Note(list(ledger.failed), [])) if ledger.failed else b""

    def checkpointed(self, notes: list[bytes]) -> None:
        if self._traces:
            ledger = self.object._pending_tuples
            read = [msgspec.msgpack.decode(note, type=Note) for note in notes]
            task = ledger.next_root >> TASK_BITS
            ledger.failed.update(root for note in read for root in note.failed if root >> TASK_BITS == task)
            self._durable = ledger.covered, {root for note in read for root in note.held}

    def _settle(self, bound: int, held: set[int]) -> None:
        if not self._traces:
            return
        ledger = self.object._pending_tuples
        for root in [root for root in ledger.pending if root < bound]:
            if root in ledger.failed:
                self.object.fail(ledger.pending[root])
            elif root in held:
                continue
            else:
                self.object.ack(ledger.pending[root])
            del ledger.pending[root]
            self._settled += 1
        ledger.failed -= {root for root in ledger.failed.copy() if root < bound and root not in ledger.pending}
