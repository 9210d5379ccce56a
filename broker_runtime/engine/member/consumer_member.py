"""A member with inputs: one loop over frames, orders and ticks."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from queue import Empty
from typing import Any, Literal

from broker_runtime.api.plugin import Rejected
from broker_runtime.data.codec.values import decode
from broker_runtime.data.graph import time_fields
from broker_runtime.data.times import time_of
from broker_runtime.engine.member.event_time import joint_mark, level, without_stragglers
from broker_runtime.engine.member.inputs import Inputs, ended
from broker_runtime.engine.member.member import Given, Member
from broker_runtime.engine.member.role import Consumer
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.wire import control
from broker_runtime.engine.wire.control import Beat, Order, Start
from broker_runtime.engine.wire.frames import Mark
from broker_runtime.engine.wire.receiving import Arrival, Subscription

ASK_AGAIN = 0.1  # seconds until a role that was not ready to finish is asked again
ASK_LOOP_AGAIN = 1.0  # there it takes a checkpoint

# How far its inputs have come:
#   first    it takes only those that are marked "first", until they have ended
#   open     it takes all
#   looping  only back edges are open, and the connector says when the loop has run empty
#   ended    it has finished
Intake = Literal["first", "open", "looping", "ended"]


class ConsumerMember(Member[Consumer]):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.inputs = Inputs(self.assignment)
        self._intake: Intake = "first" if self.inputs.first else "open"
        self._steps = 0  # pieces of work done
        self._busy = False
        self._stuck: tuple[object, float] = None, 0.0  # its progress, and since when that has stood still
        self._tick_at = self._ask_again_at = math.inf

    def begin(self, start: Start, body: bytes | memoryview) -> None:
        super().begin(start, body)
        self._tick_at = self._now() + (self.assignment.node.tick or math.inf)
        if self._mark.end:
            self._intake = "ended"

    def work(self, start: Start) -> None:
        def broken(sender: str) -> None:
            self._reporter.report(control.Broken(sender))

        self.inputs.connect(start.addresses, self.outbox.generation, self.events.put, broken)
        if self._intake != "ended":
            self.role.start()
            self.outbox.flush()
        for port, packet in start.letters:
            self._consume(Parcel.of([packet], port))
        while self.take_events(self._idle_time()):
            self.step()

    def take_events(self, wait: float = 0.0) -> bool:
        """Take all that has come, waiting that long for the first. Returns False once dismissed."""
        while True:
            if wait:
                self._report_quiet(self.inputs.frames_done())
            try:
                event = self.events.get(wait > 0, None if wait == math.inf else wait)
            except Empty:
                return True
            wait = 0.0
            if isinstance(event, Arrival):
                self.inputs.add(event)
            elif isinstance(event, Given):
                if isinstance(event.order, control.Dismiss):
                    return False
                self.obey(event.order)

    def step(self) -> None:
        """One frame, or else what the brick's own threads have emitted; and then whatever is due."""
        if self._phase == "frozen":
            return
        if waiting := self.inputs.waiting(first_only=self._intake == "first"):
            self._take(waiting.popleft())
        elif self._phase == "running" and self._intake != "ended" and self.role.release():
            self._note_work()
        if not self._time_to(self._ask_again_at):
            self._ask_again_at = math.inf
            self._advance()
        if not self._time_to(self._tick_at):
            self._tick()

    def obey(self, order: Order) -> None:
        if isinstance(order, control.CloseLoop):
            self._finish()
        super().obey(order)
        if isinstance(order, control.Commit | control.Abandon) and self.inputs.heads_loop:
            self._pass_watermark_round_loop()

    def pulse(self) -> None:
        if self._busy:
            self.outbox.collect()  # a brick that has turned slow should not sit on its results

    def _activity(self) -> object:
        return self._steps

    def _describe(self, beat: Beat) -> None:
        progress, now = (self._steps, self.role.progress()), self._now()
        if not self._busy or self.outbox.blocked or progress != self._stuck[0]:
            self._stuck = progress, now
        beat.busy_for = int(now - self._stuck[1])
        beat.can_checkpoint = self._intake != "first"
        beat.awaits_loop = self._intake == "looping"

    def _idle_time(self) -> float:
        if self._phase != "frozen" and self.inputs.waiting(first_only=self._intake == "first"):
            return 0.0
        return self._time_to(min(self._tick_at, self._ask_again_at))

    def _time_to(self, moment: float) -> float:
        timers_run = self._phase == "running" and self._intake in ("open", "looping")
        return max(0.0, moment - self._now()) if timers_run else math.inf

    @contextmanager
    def _working(self) -> Iterator[None]:
        self._busy = True
        yield
        self._note_work()
        self._busy = False

    def _note_work(self) -> None:
        self._steps += 1
        self._output.flush()

    def _tick(self) -> None:
        self.role.tick()
        self._note_work()
        period = self.assignment.node.tick or math.inf
        self._tick_at = max(self._tick_at + period, self._now() + period / 2)

    def _take(self, arrival: Arrival) -> None:
        source, frame, body = arrival
        source.declared = frame.declared or source.declared
        if frame.count or frame.declared:
            self.role.expect(source.declared)
        if frame.count:
            started, port = time.perf_counter(), source.ends.connection.target_port
            self._admit(
                source, Parcel(body, frame.count, frame.columnar, port, decode(frame.tags) if frame.tags else ())
            )
            self.role.pace.measure(frame.count, time.perf_counter() - started)
        source.acknowledge(frame, self.role.pace)
        if frame.mark:
            self._advance()

    def _admit(self, source: Subscription, parcel: Parcel) -> None:
        connection, count = source.ends.connection, parcel.count
        if connection.back_edge and self._phase == "draining" and self.role.park(parcel):
            self._received += count
            return self._note_work()
        # A request is never late here: its caller is waiting.
        if self._is_behind(source) and self.assignment.node.kind == "brick" and not parcel.tags:
            fields = time_fields(self.assignment.blueprint, connection.source)
            parcel = without_stragglers(parcel, fields, level(self._mark) + self.role.lag, self._outlets)
            self._received += count - parcel.count
        return self._consume(parcel) if parcel.count else self._note_work()

    def _is_behind(self, source: Subscription) -> bool:
        return level(source.mark) - self.role.lag < level(self._mark) and source in self.inputs.timed

    def _consume(self, parcel: Parcel) -> None:
        with self._working():
            if self._intake == "ended":
                cause = "It came round the loop after this component had finished."
                self._letters.rejected([Rejected(packet, cause) for packet in parcel.plain()])
            else:
                self.role.consume(parcel)
            self._received += parcel.count
        self._letters.give_up_if_hopeless(succeeded=self._received > self._letters.count)

    def _advance(self) -> None:
        """Some input has a new mark."""
        inputs = self.inputs
        if self._intake == "first" and ended(inputs.first):
            self._intake = "open"
        if self._intake == "ended":
            return
        if ended(inputs.all):
            self._finish()
        elif ended(inputs.forward):
            self._intake = "looping"
            self.beat()
        elif inputs.timed and inputs.heads_loop:
            self._steps += 1  # calls for a checkpoint
        elif inputs.timed:
            self._pass_watermark()

    def _pass_watermark_round_loop(self) -> None:
        """Only a checkpoint, which drains the loop, shows that no earlier packet is still going round it."""
        if self.inputs.timed and self._intake != "ended" and not self._pause.stopping:
            self._pass_watermark()

    def _pass_watermark(self) -> None:
        joint = joint_mark(self.inputs.time_marks())
        if level(joint) - self.role.lag > level(self._mark):
            with self._working():
                self.role.watermark(time_of(level(joint), joint.kind))
                self._mark = Mark(level(joint) - self.role.lag, joint.kind, joint.idle)
        elif joint.idle != self._mark.idle:
            self._mark = Mark(self._mark.watermark, self._mark.kind, joint.idle)
        else:
            return
        self.outbox.mark(self._mark)

    def _finish(self) -> None:
        if self._intake == "ended":
            return
        if not self.role.may_finish():
            self._intake = "open"
            self._ask_again_at = self._now() + (ASK_LOOP_AGAIN if self.inputs.heads_loop else ASK_AGAIN)
            return self.beat()
        self._letters.give_up_if_hopeless(succeeded=self._received > self._letters.count, at_end=True)
        last = joint_mark(Mark(mark.watermark, mark.kind, end=True) for mark in self.inputs.time_marks())
        with self._working():
            if last.watermark is not None and not self.assignment.placement.replay:
                self.role.watermark(time_of(math.inf, last.kind))
            self.role.finish()
        self._mark = Mark(None if last.watermark is None else last.watermark - self.role.lag, last.kind, end=True)
        self._intake = "ended"
        self.outbox.mark(self._mark)
        self.beat()
