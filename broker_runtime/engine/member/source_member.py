"""A member without inputs. The source keeps the main thread, and orders are followed on another."""

import threading
from typing import Any

from broker_runtime.data.codec.loads import Load
from broker_runtime.engine.member.event_time import Watermarker
from broker_runtime.engine.member.member import Given, Member
from broker_runtime.engine.member.role import Source
from broker_runtime.engine.member.tap import first_of
from broker_runtime.engine.wire import control
from broker_runtime.engine.wire.control import Beat, Counts, Order, Start, Times
from broker_runtime.engine.wire.frames import Mark
from broker_runtime.engine.wire.journal import Journal
from broker_runtime.engine.wire.outbox import Screened
from broker_runtime.system.process import start_over
from broker_runtime.system.stopwatch import Stopwatch


class SourceMember(Member[Source]):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._journal = Journal()  # stays empty unless the source outlives generations
        self._watermarker: Watermarker | None = None
        self._producing = Stopwatch(self._now)
        self._run_id = ""
        self._durable = 0  # the checkpoint that the journal follows
        self._handed_in: int | None = None  # a snapshot whose fate it has not heard
        self._is_exempt = False  # checkpoints do not cover what it has sent, so its role keeps that, and no journal

    def begin(self, start: Start, body: bytes | memoryview) -> None:
        super().begin(start, body)
        self._run_id, self._durable = start.run_id, start.checkpoint
        self._is_exempt = self.assignment.node.name in start.exempt
        if event_time := self.assignment.node.event_time:
            self._watermarker = Watermarker(event_time, self._outlets, self._mark)

    def work(self, start: Start) -> None:
        threading.Thread(target=self.guarded, args=(self._follow_orders,), name="orders", daemon=True).start()
        if not self._mark.end:
            self.produce()

    def produce(self) -> None:
        self._producing.run()
        try:
            ended = self.role.replay() if self.assignment.placement.replay else self.role.produce()
        except Exception as error:
            # What a live source has taken in is still worth a checkpoint.
            self.fail(error, intact=self.assignment.node.live)
            return
        self._producing.stop()
        if ended or self._has_sent_enough:
            self.role.finish()
            with self.outbox.turn():
                self._end()
            self.beat()

    def hear(self, order: Order, body: memoryview) -> None:
        if isinstance(order, control.Dismiss) and order.successor:
            self.role.successor = order.successor
        super().hear(order, body)

    def obey(self, order: Order) -> None:
        match order:
            case control.Pause() if self._mark.end:
                self.outbox.pause(patience=0)
            case control.Pause(stopping=stopping):
                if order.moving:
                    self.role.make_way()
                self.role.pause(stopping)
            case control.TakeSnapshot(checkpoint):
                self._handed_in = checkpoint
            case control.Commit(checkpoint):
                self._forget_sent(checkpoint)
                self.role.learn_who_keeps_state(order.stateful)
            case control.Restart():
                self._phase = "starting"
                self.outbox.pause(patience=0)
            case Start(stays=False):
                self._rejoin(order)
            case Start():
                self._is_exempt = self.assignment.node.name in order.exempt
                self.role.rejoin(order)
        super().obey(order)

    def pulse(self) -> None:
        self.outbox.collect()
        if self._is_cut_short and not self._mark.end:
            with self.outbox.at_once():
                self._end()
        if self._watermarker and not self._mark.end:
            self._watermarker.notice_idleness()

    def outlives_generations(self) -> bool:
        return self.role.outlives_generations and not self._pause.stopping

    def screen(self, port: str, load: Load) -> Screened:
        if (limit := self.assignment.node.limit) is not None:
            if self._has_sent_enough:
                return [], None
            load = first_of(load, limit - self.outbox.packets_sent)
            if self.outbox.packets_sent + load.packets == limit and self.assignment.node.kind == "broker":
                self.role.terminate()
        timely, mark = self._watermarker.screen(port, load) if self._watermarker else ([(port, load)], None)
        self._mark = mark or self._mark
        loads = self.role.departing(load, timely)
        for name, share in loads:
            super().screen(name, share)
            if self.role.outlives_generations and not self._is_exempt:
                self._journal.record(name, share)
        return loads, mark

    def holds_back(self) -> bool:
        return self._journal.full or self._is_cut_short

    @property
    def _has_sent_enough(self) -> bool:
        limit = self.assignment.node.limit
        return limit is not None and self.outbox.packets_sent >= limit

    @property
    def _is_cut_short(self) -> bool:
        """A broker ends with its chunk. Any other source may never return, so it is held, and ended from outside."""
        return self._has_sent_enough and self.assignment.node.kind != "broker"

    def _end(self) -> None:
        if not self._mark.end:
            self._letters.give_up_if_hopeless(succeeded=self.outbox.packets_sent > 0, at_end=True)
            self.outbox.collect()
            self._mark = Mark(self._mark.watermark, self._mark.kind, end=True)
            self.outbox.mark(self._mark)

    def _activity(self) -> object:
        return self.outbox.packets_sent, self._letters.count, self._mark.end, self.role.progress()

    def _describe(self, beat: Beat) -> None:
        beat.can_checkpoint = self._mark.end or self.role.can_checkpoint
        beat.urgent = self.role.urgent or self._journal.urgent
        beat.done = 1.0 if self._mark.end else self.role.done
        beat.unsaved = self._journal.packets + self.role.withheld

    def _apportion(self, times: Times, counts: Counts) -> None:
        """A live source waits for its data within its own code, so there only the processor's time tells."""
        unblocked = max(0.0, self._producing.seconds - times.blocked)
        times.busy, times.packets = min(unblocked, times.cpu) if self.assignment.node.live else unblocked, counts.sent

    def _left_out(self) -> int:
        return self.role.withheld

    def _follow_orders(self) -> None:
        while True:
            if isinstance(event := self.events.get(), Given):
                self.obey(event.order)
            self._report_quiet(self.role.messages_done())
            if self.role.urgent:
                self.beat()

    def _rejoin(self, start: Start) -> None:
        if start.run_id != self._run_id:
            start_over()
        if start.checkpoint == self._handed_in:
            self._forget_sent(start.checkpoint)  # it became durable, and its Commit was lost
            self.role.checkpointed(start.notes)
        if start.checkpoint != self._durable and not self._is_exempt:
            start_over()  # another process has stood in for this one
        self._letters.resend()
        self._relink(start)
        for port, load in self.role.unsettled() if self._is_exempt else ():
            self._journal.record(port, load)
        resent, self._durable = self._journal.entries, start.checkpoint
        self._is_exempt = self.assignment.node.name in start.exempt
        if self._is_exempt:
            self._journal.clear()
        self.role.rejoin(start)
        self._open(start, resent)
        self.beat()

    def _forget_sent(self, checkpoint: int) -> None:
        self._is_exempt &= self._handed_in != checkpoint
        self._durable, self._handed_in = checkpoint, None
        self._letters.confirm()
        self._journal.clear()
