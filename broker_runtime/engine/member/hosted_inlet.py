"""A brick without inputs as a run's source."""

import logging
import time
from typing import Literal

import msgspec

from broker_runtime.engine.member.hosted_brick import HostedBrick
from broker_runtime.engine.member.positions import Positions
from broker_runtime.engine.member.role import Assignment, Declined, Outlets, Source
from broker_runtime.engine.state.errors import Unsaveable
from broker_runtime.engine.step.call import HELD_BYTES
from broker_runtime.engine.step.failure import lacks_position
from broker_runtime.engine.step.held import HeldOutput
from broker_runtime.engine.step.step import SavedBrick
from broker_runtime.engine.wire.control import Start
from broker_runtime.engine.wire.journal import FULL_BYTES
from broker_runtime.errors import RunError

POSITION_PATIENCE = 1.0
STOP_PATIENCE = 10.0  # for the position that covers what it has sent
RETURN_PATIENCE = 2.0
NEXT_PACKET_PATIENCE = 0.02
THREAD_PATIENCE = 0.25  # for a packet from a thread that has outlived `process`

# How it comes to a position:
#   never    it starts anew each time
#   says     by `poll` or `adapter.checkpoint()`, and its packets wait for that
#   hosted   between the calls that its host makes; its packets do not wait, and so may be sent again
Positioning = Literal["never", "says", "hosted"]


class SavedInlet(msgspec.Struct, omit_defaults=True):
    """It lies in one map with the fields of a `SavedBrick`."""

    document: bytes = b""  # what its host keeps for it
    says_position: bool = False


class Inlet(HostedBrick, Source):
    GUARDS_ALL = True

    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        self._held = HeldOutput(outlets.output, self._limit_held)
        super().__init__(assignment, outlets, self._held)
        self.outlives_generations = self.node.live
        hosted = bool(self.host and self.host.CHECKPOINTS_BETWEEN_CALLS)
        self._positioning: Positioning = "hosted" if hosted else "never"
        self._positions = Positions(self.step, self._held, outlets, saves_each=self.node.live and not hosted)
        self._ended = self._stopping = self._warned = False
        self._saved_late: int | None = None  # packets from after the pause that a stop's snapshot holds
        if self.node.poll is not None or self.node.checkpoints:
            self._hold_for_positions()

    @property
    def can_checkpoint(self) -> bool:
        if self._ended or self.node.live:
            return not self._ended
        # With no position, a finite run has published nothing, and can start over.
        return self._positioning != "never" and (self._positions.come_often or not self._positions.overrun)

    @property
    def withheld(self) -> int:
        return self._held.packets if self.node.live else 0

    def produce(self) -> bool:
        self._check_keeps_nothing()  # a stored state may show it already
        at_position = self._positions.reach if self._positioning == "hosted" else self._reach_position
        try:
            self.step.producer.produce(at_position)
        finally:
            self._positions.note_return()
        self._ended = not self.step.instance.adapter.terminated
        return self._ended

    def finish(self) -> None:
        super().finish()
        with self.outbox.at_once():
            self._held.release()

    def progress(self) -> object:
        return self._positions.changes, self.host and self.host.progress()

    def pause(self, stopping: bool) -> None:
        if stopping and self.node.live:
            self._bring_to_rest()
            return self.outbox.pause(self._last_packet_patience())
        self.outbox.pause(patience=0)
        if self._positions.overrun:
            self.outbox.resume()
            self._positions.await_next(POSITION_PATIENCE)
            self.outbox.pause(patience=0)

    def restore(self, saved: bytes, start: Start) -> None:
        if not saved:
            return
        brick, own = msgspec.msgpack.decode(saved, type=SavedBrick), msgspec.msgpack.decode(saved, type=SavedInlet)
        self.step.restore(brick)
        self._positions.start_from(brick)
        if own.document and self.host:
            self.host.restore_document(own.document)
        if own.says_position:
            self._hold_for_positions()

    def snapshot(self, finished: bool) -> bytes:
        if finished:
            return super().snapshot(finished)
        if self._ended or (not self.node.live and (self._positioning == "never" or self._positions.overrun)):
            raise Declined
        if not self._stopping:
            self._check_keeps_nothing()
        position = self._positions.last
        if position.unsaveable:
            raise Unsaveable(position.unsaveable)
        self.saved_names = position.names
        return msgspec.msgpack.encode(msgspec.structs.asdict(position.saved) | self._own_part())

    def checkpointed(self, notes: list[bytes]) -> None:
        super().checkpointed(notes)
        self._positions.save_the_next()

    def terminate(self) -> None:
        self.step.terminate()
        self.step.producer.wake()

    def close(self) -> None:
        super().close()
        if self._saved_late is None or self.host:
            return
        if (lost := self.outbox.stranded - self._saved_late) > 0:
            raise RunError(
                f"The stop gave up {lost} packets, which it sent after the last checkpoint. "
                "Have it take nothing in once adapter.terminated is true, or give it a position with "
                '"poll" or adapter.checkpoint().'
            )

    def _last_packet_patience(self) -> float:
        """With no position, a packet is safe only if the inlet is held at it before the last snapshot."""
        if self._positioning != "never" or self.host:
            return NEXT_PACKET_PATIENCE
        return THREAD_PATIENCE if self._positions.returned else RETURN_PATIENCE

    def _own_part(self) -> dict[str, object]:
        if self._positioning != "never":
            return {"says_position": self._positioning == "says"}
        late = self.outbox.buffered() if self._stopping else []  # came after the pause, and leaves at the next start
        self._saved_late = len(late) if self._stopping else None
        return {"document": self.host.document() if self.host else b"", "unsent": self.step.unsent() + late}

    def _hold_for_positions(self) -> None:
        if self._positioning == "never":
            self._positioning = "says"
            self._held.hold()

    def _reach_position(self) -> None:
        if self._positioning == "never":  # its code did not show that it would
            with self.outbox.at_once():
                self.outbox.collect()
                self._hold_for_positions()
                self._positions.reach_first()
        self._positions.reach()

    def _limit_held(self, size: int) -> None:
        if not self.node.live and size > HELD_BYTES:
            with self.outbox.at_once():
                self._held.release()
            self.outbox.flush()
        elif size > FULL_BYTES:
            raise RunError(
                f"sends more than {FULL_BYTES >> 20} MiB in one poll, or between two calls of adapter.checkpoint(). "
                "Call adapter.checkpoint() more often."
            )

    def _bring_to_rest(self) -> None:
        self._check_keeps_nothing()  # for the last time, as being stopped may set a flag
        self._stopping = True
        self._positions.prepare_stop()
        if self._positioning != "never":
            return self._await_last_position()
        self.step.terminate()
        if not self.step.shape.yields:
            self._positions.await_next(RETURN_PATIENCE)

    def _await_last_position(self) -> None:
        """`stop_processing` comes after the last checkpoint, so that a flag which it sets is not saved."""
        positions, deadline = self._positions, time.monotonic() + STOP_PATIENCE
        # One that is told of the stop in the middle of a page may return without the rest.
        if positions.behind and positions.await_next(STOP_PATIENCE):
            return
        self.step.instance.adapter.terminated = True
        self.step.producer.wake()
        positions.await_next(RETURN_PATIENCE)
        if positions.behind:
            positions.await_next(max(0.0, deadline - time.monotonic()))
        if positions.overrun:
            logging.warning("Its call does not return, so the next start may repeat what that call has sent.")

    def _check_keeps_nothing(self) -> None:
        if self._positioning != "never" or not self.node.live or self._warned or self._ended:
            return
        names = self.step.producer.state_names()
        if names and not self.host:
            raise RunError(lacks_position(names))
        if self.host and (names := [name for name in names if name != self.host.DOCUMENT]):
            self._warned = True
            logging.warning(
                "As in the system that it was written for, this source starts anew after a stop or a crash of its own. "
                "To go on from %s, call adapter.checkpoint() wherever that covers exactly what it has sent.",
                ", ".join(names),
            )
