"""A member with inputs: one loop over frames, orders and ticks."""

import math
import time
from collections import deque
from queue import Empty

from broker_runtime.api.plugin import Rejected
from broker_runtime.data.graph import carries_time, time_fields
from broker_runtime.data.times import time_of
from broker_runtime.engine.member.event_time import joint_mark, level, without_stragglers
from broker_runtime.engine.member.member import Given, Member
from broker_runtime.engine.member.parcel import Parcel
from broker_runtime.engine.member.role import Consumer
from broker_runtime.engine.wire import control
from broker_runtime.engine.wire.control import Beat, Start
from broker_runtime.engine.wire.frames import Mark, links_of
from broker_runtime.engine.wire.receiving import Arrival, Subscription

ASK_AGAIN = 0.1  # seconds until a role that was not ready to finish is asked again
ASK_LOOP_AGAIN = 1.0  # there it takes a checkpoint


class ConsumerMember(Member[Consumer]):
    _inputs: list[Subscription] = []
    _steps = 0
    _busy = False
    _awaits_first = _awaits_loop = False
    _ask_again_at = math.inf

    def work(self) -> None:
        self._urgent: deque[Arrival] = deque()  # back edges and `first` inputs
        self._ordinary: deque[Arrival] = deque()
        self._stuck: tuple[object, float] = (None, 0.0)
        self._next_tick = time.monotonic() + (self.assignment.node.tick or math.inf)
        self.letters.succeeded = lambda: self.received > self.letters.count
        self._subscribe()
        start = self.begin()
        self._start_inputs(start)
        if not self.mark.end:
            self.role.start()
            self.outbox.flush()
        for port, packet in start.letters:
            self._consume(Parcel.of([packet], port))
        while self._follow_orders():
            if not self.frozen:
                self._step()

    def activity(self) -> object:
        return self._steps

    def describe(self, beat: Beat) -> None:
        progress, now = (self._steps, self.role.progress()), time.monotonic()
        if not self._busy or self.outbox.blocked or progress != self._stuck[0]:
            self._stuck = progress, now
        beat.busy_for = int(now - self._stuck[1])
        beat.can_checkpoint = not self._awaits_first
        beat.awaits_loop = self._awaits_loop and not self.mark.end

    def pulse(self) -> None:
        if self._busy:
            self.outbox.collect()  # a brick that has turned slow should not sit on its results

    def _subscribe(self) -> None:
        blueprint, member = self.assignment.blueprint, self.assignment.member
        ends = [link for link in links_of(blueprint, self.assignment.node.name) if link.receiver == member]
        self._inputs = [Subscription(link) for link in ends]
        self._forward = [source for source in self._inputs if not source.ends.connection.back_edge]
        self._timed = [source for source in self._forward if carries_time(blueprint, source.ends.connection.source)]
        self._heads_loop = len(self._forward) < len(self._inputs)
        self._awaits_first = any(link.connection.first for link in ends)

    def _start_inputs(self, start: Start) -> None:
        def broken(sender: str) -> None:
            self.session.report(control.Broken(sender))

        for source in self._inputs:
            address = start.addresses[source.ends.sender]
            source.start(self.assignment.placement, address, self.outbox.generation, self.events.put, broken)

    def _follow_orders(self) -> bool:
        """Take all that has come, waiting if there is nothing to do. Returns False once dismissed."""
        wait = 0.0 if self._queue() and not self.frozen else self._time_to(min(self._next_tick, self._ask_again_at))
        while True:
            if wait:
                self.report_quiet({source.ends.name: source.done for source in self._inputs})
            try:
                event = self.events.get(wait > 0, None if wait == math.inf else wait)
            except Empty:
                return True
            wait = 0.0
            if isinstance(event, Arrival):
                connection = event.source.ends.connection
                (self._urgent if connection.first or connection.back_edge else self._ordinary).append(event)
            elif isinstance(event, Given):
                if isinstance(event.order, control.Dismiss):
                    return False
                if isinstance(event.order, control.CloseLoop):
                    self._finish()
                self.obey(event.order)
                if self._heads_loop and isinstance(event.order, control.Commit | control.Abandon):
                    self._pass_watermark_round_loop()

    def _queue(self) -> deque[Arrival] | None:
        return self._urgent or (None if self._awaits_first else self._ordinary)

    def _time_to(self, moment: float) -> float:
        idle = self.draining is not None or self.mark.end or self._awaits_first
        return math.inf if idle else max(0.0, moment - time.monotonic())

    def _step(self) -> None:
        if queue := self._queue():
            self._take(queue.popleft())
        elif self.draining is None and not self.mark.end and self.role.release():
            self._worked()
        if not self._time_to(self._ask_again_at):
            self._ask_again_at = math.inf
            self._advance()
        if not self._time_to(self._next_tick):
            self.role.tick()
            self._worked()
            period = self.assignment.node.tick or math.inf
            self._next_tick = max(self._next_tick + period, time.monotonic() + period / 2)

    def _take(self, arrival: Arrival) -> None:
        source, frame, body = arrival
        if frame.count:
            started = time.perf_counter()
            parcel = Parcel(body, frame.count, frame.columnar, source.ends.connection.target_port, frame.tags)
            self._admit(source, parcel)
            self.role.pace.measure(frame.count, time.perf_counter() - started)
        if frame.mark:
            source.mark = frame.mark
            self._advance()
        source.acknowledge(self.role.pace)

    def _admit(self, source: Subscription, parcel: Parcel) -> None:
        connection, count = source.ends.connection, parcel.count
        if connection.back_edge and self.draining is not None and self.role.park(parcel):
            self.received += count
            return self._worked()
        behind = level(source.mark) - self.role.lag < level(self.mark)
        # A request is never late here: its caller is waiting.
        if behind and source in self._timed and self.assignment.node.kind == "brick" and not parcel.tags:
            fields = time_fields(self.assignment.blueprint, connection.source)
            parcel = without_stragglers(parcel, fields, level(self.mark) + self.role.lag, self.outlets)
            self.received += count - parcel.count
        return self._consume(parcel) if parcel.count else self._worked()

    def _consume(self, parcel: Parcel) -> None:
        self._busy = True
        if self.mark.end:
            cause = "It came round the loop after this component had finished."
            self.letters.rejected([Rejected(packet, cause) for packet in parcel.plain()])
        else:
            self.role.consume(parcel)
        self.received += parcel.count
        self._worked()
        if self.letters.count:
            self.letters.give_up_if_hopeless()

    def _worked(self) -> None:
        self._steps += 1
        self.outbox.flush()
        self._busy = False

    def _advance(self) -> None:
        if self.mark.end:
            self._awaits_first = False
            return
        if self._awaits_first:
            self._awaits_first = any(source.ends.connection.first and not source.mark.end for source in self._inputs)
        if all(source.mark.end for source in self._inputs):
            self._finish()
        elif all(source.mark.end for source in self._forward):
            self._awaits_loop = True
            self.beat()
        elif self._timed and self._heads_loop:
            self._steps += 1  # calls for a checkpoint
        elif self._timed:
            self._pass_watermark()

    def _pass_watermark_round_loop(self) -> None:
        """Only a checkpoint, which drains the loop, shows that no earlier packet is still going round it."""
        if self._timed and not (self.mark.end or self.stopping):
            self._pass_watermark()

    def _pass_watermark(self) -> None:
        joint = joint_mark(source.mark for source in self._timed)
        if level(joint) - self.role.lag > level(self.mark):
            self._busy = True
            self.role.watermark(time_of(level(joint), joint.kind))
            self.mark = Mark(level(joint) - self.role.lag, joint.kind, joint.idle)
            self._worked()
        elif joint.idle != self.mark.idle:
            self.mark = Mark(self.mark.watermark, self.mark.kind, joint.idle)
        else:
            return
        self.outbox.mark(self.mark)

    def _finish(self) -> None:
        if self.mark.end:
            return
        if not self.role.may_finish():
            self._awaits_loop = False
            self._ask_again_at = time.monotonic() + (ASK_LOOP_AGAIN if self._heads_loop else ASK_AGAIN)
            return self.beat()
        self._busy = True
        self.letters.give_up_if_hopeless(at_end=True)
        last = joint_mark(Mark(source.mark.watermark, source.mark.kind, end=True) for source in self._timed)
        if last.watermark is not None and not self.assignment.placement.replay:
            self.role.watermark(time_of(math.inf, last.kind))
        self.role.finish()
        self._worked()
        self.mark = Mark(None if last.watermark is None else last.watermark - self.role.lag, last.kind, end=True)
        self.outbox.mark(self.mark)
        self.beat()
