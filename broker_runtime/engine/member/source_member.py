"""A member without inputs. The source keeps the main thread, and orders are followed on another."""

import threading

from broker_runtime.engine.member.event_time import Clock
from broker_runtime.engine.member.member import Given, Member
from broker_runtime.engine.member.role import Source
from broker_runtime.engine.wire import control
from broker_runtime.engine.wire.control import Beat, Order, Start
from broker_runtime.engine.wire.frames import Mark
from broker_runtime.engine.wire.journal import Journal
from broker_runtime.engine.wire.lane import Load
from broker_runtime.system.process import start_over


class SourceMember(Member[Source]):
    _clock: Clock | None = None
    _last_snapshot = -1
    _journal_follows = 0  # the checkpoint

    def work(self) -> None:
        if self.role.outlives_generations:
            self.outbox.journal, self.letters.unconfirmed = Journal(), []
        self.letters.succeeded = lambda: self.outbox.packets_sent > 0
        self._journal_follows = self.begin().checkpoint
        if self.assignment.node.event_time:
            self._clock = Clock(self.assignment.node.event_time, self.outlets, self.mark)
            self.outbox.screen = self._screen
        threading.Thread(target=self.guarded, args=(self._follow_orders,), name="orders", daemon=True).start()
        if not self.mark.end:
            self._produce()

    def activity(self) -> object:
        return self.outbox.packets_sent, self.letters.count, self.mark.end, self.role.progress()

    def describe(self, beat: Beat) -> None:
        beat.can_checkpoint = self.mark.end or self.role.can_checkpoint
        beat.urgent = self.role.urgent or bool(self.outbox.journal and self.outbox.journal.urgent)

    def pulse(self) -> None:
        self.outbox.collect()
        if self._clock and not self.mark.end:
            self._clock.notice_idleness()

    def outlives_generations(self) -> bool:
        return self.role.outlives_generations and not self.stopping

    def obey(self, order: Order) -> None:
        match order:
            case control.Pause(stopping=stopping):
                self.role.pause(stopping)
            case control.TakeSnapshot(checkpoint):
                self._last_snapshot = checkpoint
            case control.Commit(checkpoint):
                self._forget_sent(checkpoint)
            case control.Restart():
                self.draining = None
                self.outbox.pause(patience=0)
            case Start():
                self._rejoin(order)
        super().obey(order)

    def _produce(self) -> None:
        try:
            ended = self.assignment.placement.replay or self.role.produce()
        except Exception as error:
            # What a live source has taken in is still worth a checkpoint.
            self.fail(error, intact=self.assignment.node.live)
            return
        if ended:
            self.role.finish()
            with self.outbox.turn():
                self.letters.give_up_if_hopeless(at_end=True)
                self.mark = Mark(self.mark.watermark, self.mark.kind, end=True)
                self.outbox.mark(self.mark)
            self.beat()

    def _screen(self, port: str, load: Load) -> tuple[list[tuple[str, Load]], Mark | None]:
        assert self._clock
        shares, mark = self._clock.screen(port, load)
        self.mark = mark or self.mark
        return shares, mark

    def _follow_orders(self) -> None:
        while True:
            if isinstance(event := self.events.get(), Given):
                self.obey(event.order)
            self.report_quiet({})
            if self.role.urgent:
                self.beat()

    def _rejoin(self, start: Start) -> None:
        assert self.start
        if start.run_id != self.start.run_id:
            start_over()
        if start.checkpoint == self._last_snapshot and self.frozen:
            self._forget_sent(start.checkpoint)  # it became durable, and its Commit was lost
            self.role.checkpointed(start.notes)
        if start.checkpoint != self._journal_follows:
            start_over()  # another process has stood in for this one
        self.letters.resend()
        self.open(start)
        self.beat()

    def _forget_sent(self, checkpoint: int) -> None:
        self._journal_follows = checkpoint
        self.letters.confirm()
        if self.outbox.journal:
            self.outbox.journal.clear()
