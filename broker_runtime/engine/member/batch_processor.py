"""A brick that takes many packets at once. A batch that raises is halved until the packets at fault are found."""

import logging
import os
from typing import Any

from broker_runtime.api.plugin import Rejected
from broker_runtime.data.codec.batches import batch_form, item_of
from broker_runtime.data.codec.packets import Reader
from broker_runtime.engine.member.parcel import Parcel
from broker_runtime.engine.member.processor import Processor
from broker_runtime.engine.member.role import Assignment, Outlets
from broker_runtime.engine.state.tracker import Unsaveable
from broker_runtime.engine.wire.pace import Pace
from broker_runtime.errors import RunError
from broker_runtime.system.process import start_over

GUARDED_STATE = "COMPOSER_GUARDED_STATE"


class BatchProcessor(Processor):
    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        self.form = batch_form(self.instance.shape.packet)
        size = self.node.batch_size
        most = 1 << 16 if self.form else 8192
        self.pace = Pace(least=size, most=size) if size else Pace(seconds=0.5, least=256, most=most)
        self._guarded = os.environ.get(GUARDED_STATE, "").split()

    def _reader(self) -> Reader:
        return Reader(item_of(self.instance.shape.packet), self.node.takes)

    def _consume(self, parcel: Parcel) -> None:
        size = self.node.batch_size or parcel.count
        if parcel.count > size:
            for start in range(0, parcel.count, size):
                self._consume(parcel.part(start, start + size))
            return
        before = self._guard_state()
        try:
            self._call_once(parcel)
        except RunError:
            raise
        except Exception as error:
            if parcel.count == 1:
                self._roll_back(before)
                self._mend(parcel, error)
            elif not self.emitter.discard() and self._roll_back(before):
                for half in parcel.halves():
                    self._consume(half)
            else:
                for packet in parcel.plain():
                    self.letters.raised(packet, error, None, "in a batch that was partly done")

    def _read_batch(self, parcel: Parcel) -> tuple[Any, list[Rejected]]:
        if self.form and parcel.columnar:
            return self.form.from_columns(parcel.columns()), []
        batch, rejected = parcel.read(self.reader)
        return self.form.from_rows(batch) if self.form and batch else batch, rejected

    def _call_once(self, parcel: Parcel) -> None:
        batch, rejected = self._read_batch(parcel)
        if len(rejected) < parcel.count:
            self.emitter.deliver_batch(self.instance.caller(parcel.port)(batch))
            self.emitter.release()
        self.letters.rejected(rejected, parcel.port)

    def _guard_state(self) -> bytes | None:
        try:
            return self.tracker.save(self._guarded)[1]
        except Unsaveable:
            return None

    def _roll_back(self, before: bytes | None) -> bool:
        """Undo a call that raised, or its halves would count their packets twice.

        Saving state before each call is dear, so that begins only once it proves needed, from the last checkpoint.
        """
        if before is None:
            return False
        if not set(names := self.tracker.changed()) <= set(self._guarded):
            logging.info("A batch raised in a brick that keeps state; going back to the last checkpoint to undo it.")
            start_over(**{GUARDED_STATE: " ".join({*names, *self._guarded})})
        if before:
            self.tracker.restore(before, [])
        return True
