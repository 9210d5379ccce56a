"""A member with inputs: one loop over frames, orders and ticks."""

import math
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from queue import Empty
from typing import Any

from broker_runtime.api.plugin import Rejected
from broker_runtime.data.codec.loads import Load
from broker_runtime.data.codec.values import decode
from broker_runtime.data.graph import time_fields
from broker_runtime.data.times import time_of
from broker_runtime.engine.member.chaining import Chaining
from broker_runtime.engine.member.event_time import level, without_stragglers
from broker_runtime.engine.member.hosted_brick import Processor
from broker_runtime.engine.member.inputs import Inputs
from broker_runtime.engine.member.marks import Marks
from broker_runtime.engine.member.member import Given, Member
from broker_runtime.engine.member.role import Consumer
from broker_runtime.engine.member.stand_in import stand_in
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.tracing import Visit
from broker_runtime.engine.wire import control
from broker_runtime.engine.wire.control import Beat, Counts, Order, Start, Times
from broker_runtime.engine.wire.frames import Frame, Mark
from broker_runtime.engine.wire.near import NearLink, body_of
from broker_runtime.engine.wire.receiving import Arrival, Subscription
from broker_runtime.system.stopwatch import Stopwatch

ASK_AGAIN = 0.1  # seconds until a role that was not ready to finish is asked again
ASK_LOOP_AGAIN = 1.0  # there it takes a checkpoint


class ConsumerMember(Member[Consumer]):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.inputs = Inputs(self.assignment)
        self._marks = Marks()
        self._steps = 0  # pieces of work done
        self._busy = False
        self._waited, self._saving = Stopwatch(self._now), Stopwatch(self._now)
        self._stuck: tuple[object, float] = None, 0.0  # its progress, and since when that has stood still
        self._tick_at = self._ask_again_at = math.inf
        self._chaining: Chaining | None = None

    def begin(self, start: Start, body: bytes | memoryview) -> None:
        super().begin(start, body)
        self._marks.intake = "first" if self.inputs.first else "open"
        self._tick_at = self._now() + (self.assignment.node.tick or math.inf)
        if self._mark.end:
            self._marks.intake = "ended"
        self._take_over(start)

    def work(self, start: Start) -> None:
        self._connect(start)
        if self._marks.intake != "ended":
            self.role.start()
            self.outbox.flush()
        for port, packet in start.letters:
            self._consume(Parcel.of([packet], port))
        while self.take_events(self._idle_time()):
            self.step()

    def take_events(self, wait: float = 0.0) -> bool:
        """Take all that has come, waiting that long for the first. Returns False once dismissed."""
        if wait and self._is_quiet():
            self._report_quiet(self.inputs.frames_done())
        if wait:
            self._waited.run(1 - self.role.occupancy)
        while True:
            try:
                if self._chaining and wait == math.inf and self._may_be_chained():
                    event = self._chaining.await_event()
                else:
                    event = self.events.get(wait > 0, None if wait == math.inf else wait)
            except Empty:
                return True
            finally:
                self._waited.stop()
            wait = 0.0
            if isinstance(event, Arrival):
                self.inputs.add(event)
            elif isinstance(event, NearLink):
                for arrival in event.arrivals():
                    self.inputs.add(arrival)
            elif isinstance(event, Given):
                if isinstance(event.order, control.Dismiss):
                    return False
                self.obey(event.order)
            elif isinstance(event, Exception):
                raise event

    def step(self) -> None:
        """Take the frames that there is room for, work, and then do whatever is due."""
        if self._phase == "frozen":
            return
        if self._hands_in():
            self._halt()
            return
        if (role := self._stepped()) and self._heard_pause == self._pause.checkpoint:
            role.step.resume()  # a stand-in may have come too late
        took = self._take_frames()
        self._advance_role()
        if not took and self._phase == "running" and self._marks.intake != "ended" and self.role.release():
            self._note_work()
        if self.role.has_room:
            self.inputs.acknowledge(self.role.pace, self._counts().received, self._now())
        while self._marks.is_due(self.role.passed):
            self._marks.advance()
            self._follow_marks()
        if not self._time_to(self._ask_again_at):
            self._ask_again_at = math.inf
            self._follow_marks()
        if not self._time_to(self._tick_at):
            self._tick()

    def hear(self, order: Order, body: memoryview) -> None:
        hands_in = isinstance(order, control.Pause | control.Repause) and order.hand_in
        if role := self._stepped():
            if isinstance(order, control.HoldBack):
                role.step.scheduler.hold(order.seconds)
            elif hands_in:
                role.step.interrupt()
        super().hear(order, body)
        if hands_in and role:
            threading.Thread(target=self.guarded, args=(partial(self._stand_in, role),), daemon=True).start()

    def obey(self, order: Order) -> None:
        if isinstance(order, control.CloseLoop):
            self._finish()
        self._saving.run()
        super().obey(order)
        self._saving.stop()
        if role := self._stepped():
            role.step.interrupt() if self._phase in ("handing in", "frozen") else role.step.resume()
        if isinstance(order, control.Commit | control.Abandon) and self.inputs.heads_loop and not order.hold:
            self._pass_watermark_round_loop()

    def pulse(self) -> None:
        if self._busy:
            self.outbox.collect()  # a brick that has turned slow should not sit on its results

    def _activity(self) -> object:
        return self._steps, self.role.progress()

    def _describe(self, beat: Beat) -> None:
        progress, now = self._activity(), self._now()
        is_working = (self._busy or self.role.unfinished) and not self.outbox.blocked_time.is_running
        if not is_working or progress != self._stuck[0]:
            self._stuck = progress, now
        beat.busy_for = int(now - self._stuck[1])
        beat.can_checkpoint = self._marks.intake != "first"
        beat.awaits_loop = self._marks.intake == "looping"

    def _apportion(self, times: Times, counts: Counts) -> None:
        times.busy = max(0.0, times.total - times.blocked - self._waited.seconds)
        times.saving, times.packets = self._saving.seconds, counts.received

    def _counts(self) -> Counts:
        cached = self._cached_before + self.role.cache_hits
        return Counts(self._received - self.role.unfinished, self.outbox.packets_sent, cached)

    def _stay(self, start: Start) -> None:
        for link in self.inputs.all:
            link.close()
        super()._stay(start)
        self._take_over(start)
        self._connect(start)

    def _relink(self, start: Start) -> None:
        super()._relink(start)
        self.inputs = Inputs(self.assignment)

    def _take_over(self, start: Start) -> None:
        self.inputs.count_from(self._counts().received)
        for each in start.unfinished:
            self._take_back(each)

    def _connect(self, start: Start) -> None:
        def broken(sender: str) -> None:
            self._reporter.report(control.Broken(sender, start.move))

        if self.assignment.group and self.role.any_thread and not (self._chaining or self.inputs.timed):
            self._chaining = Chaining(self.assignment.member, self.role.pace, self.events, self._work_for_sender)
        self.inputs.connect(start.addresses, self.outbox.wiring, self.events.put, broken, self._chaining)

    # On a sender's thread.

    def _may_be_chained(self) -> bool:
        role = self.role
        is_idle = self._phase == "running" and self._marks.intake == "open" and not role.unfinished
        return is_idle and role.pace.is_quick and not role.is_careful

    def _work_for_sender(self, source: Subscription, load: Load) -> bool:
        role, started, self._busy = self.role, self._now(), True
        self._waited.stop()
        self._received += load.packets
        parcel = Parcel(body_of(load), load.packets, False, source.ends.connection.target_port, load.tags)
        role.expect(source.declared)
        role.work_at_once(parcel)
        self._note_work()
        self._busy = False
        self._letters.give_up_if_hopeless(succeeded=self._received - role.unfinished > self._letters.count)
        role.pace.measure(load.packets, self._now() - started)
        self.inputs.count_from(self._received)
        self._waited.run()
        return self._may_be_chained()

    # Handing unfinished packets in.

    def _stepped(self) -> Processor | None:
        role = getattr(self, "role", None)
        return role if isinstance(role, Processor) else None

    def _hands_in(self) -> bool:
        return self._phase == "handing in" and self._stepped() is not None

    def _halt(self) -> bool:
        role = self._stepped()
        assert role
        while waiting := self._waiting():
            self._take(waiting.popleft())
        halted = role.step.halt()
        self._output.flush()
        return halted

    def _is_quiet(self) -> bool:
        return self._halt() if self._hands_in() else not (self.role.unfinished or self._marks.are_waiting)

    def _stand_in(self, role: Processor) -> None:
        pause = self._heard_pause
        stand_in(
            role.step,
            is_needed=lambda: self._heard_pause == pause != self._pause.checkpoint,
            is_lent=lambda: bool(self._chaining and self._chaining.is_lent),
            take_part=self._see_checkpoint_through,
        )

    def _see_checkpoint_through(self) -> None:
        alive = self.take_events()
        while alive and (self._phase == "frozen" or (self._hands_in() and self._halt())):
            alive = self.take_events(math.inf)
        if not alive:
            threading.Event().wait()  # the call is interrupted, and must not go on

    def _unfinished(self) -> list[control.Unfinished]:
        role = self._stepped()
        return [*(role.hand_in() if role else ()), *super()._unfinished()]

    def _take_back(self, each: control.Unfinished) -> None:
        role = self._stepped()
        assert role
        if each.is_outcome:
            self._received += each.count
            return role.step.scheduler.intake.accept_outcome(each.body, each.count)
        parcel = Parcel(each.body, each.count, each.columnar, each.port)
        timed = any(one.ends.connection.source == each.sender for one in self.inputs.timed)
        self._consume(self._timely(parcel, each.sender) if timed else parcel)

    # Frames, marks and ticks.

    def _waiting(self) -> deque[Arrival] | None:
        return self.inputs.waiting(first_only=self._marks.intake == "first")

    def _closing(self) -> bool:
        return self._phase == "draining" or self._marks.are_closing

    def _idle_time(self) -> float:
        if self._phase == "frozen" or self._hands_in():
            return math.inf
        if (self._waiting() and self.role.has_room) or self._marks.is_due(self.role.passed):
            return 0.0
        return min(self.role.wait_time(self._closing()), self._time_to(min(self._tick_at, self._ask_again_at)))

    def _time_to(self, moment: float) -> float:
        timers_run = self._phase == "running" and self._marks.intake in ("open", "looping")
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

    def _take_frames(self) -> bool:
        """One; or as many as have come, while a batch fills or calls can begin."""
        took = False
        while (waiting := self._waiting()) and self.role.has_room and (self.role.unfinished or not took):
            self._take(waiting.popleft())
            took = True
        return took

    def _take(self, arrival: Arrival) -> None:
        source, frame, body = arrival
        source.declared = frame.declared or source.declared
        if frame.count or frame.declared:
            self.role.expect(source.declared)
        started, port = self._now(), source.ends.connection.target_port
        visit, first = self._begin_visit(frame) if frame.traces else None, self.role.accepted
        if frame.count:
            self._admit(
                source, Parcel(body, frame.count, frame.columnar, port, decode(frame.tags) if frame.tags else ())
            )
        if visit:
            visit.places = range(first, self.role.accepted)
            self._end_visits()
        self.inputs.take(source, frame, started)
        if frame.mark:
            self._marks.note(self.role.accepted, self.inputs.progress())

    def _advance_role(self) -> None:
        if self.role.unfinished:
            self.outbox.flush()  # it may have been left fuller than usual by a checkpoint
            with self._working():
                self.role.advance(self._closing())
            self._end_visits()
        self._letters.give_up_if_hopeless(succeeded=self._counts().received > self._letters.count)

    def _begin_visit(self, frame: Frame) -> Visit | None:
        role, tracer = self._stepped(), self.outbox.tracer
        alone = not role or not (role.unfinished or role.step.scheduler.batcher or self.assignment.node.in_flight > 1)
        return tracer.arrive(frame.traces, frame.count, self._letters.count, alone) if tracer else None

    def _end_visits(self) -> None:
        if (tracer := self.outbox.tracer) and tracer.visits:
            tracer.note_passed(self.role.passed, self._letters.count)

    def _admit(self, source: Subscription, parcel: Parcel) -> None:
        connection = source.ends.connection
        if connection.back_edge and self._phase == "draining" and self.role.park(parcel):
            self._received += parcel.count
            return self._note_work()
        is_behind = source in self.inputs.timed and level(source.mark) < self._announced_time()
        # A request is never late here: its caller is waiting.
        screened = is_behind and self.assignment.node.kind == "brick" and not parcel.tags
        return self._consume(self._timely(parcel, connection.source) if screened else parcel)

    def _announced_time(self) -> float:
        """The watermark that the role will have been given when it comes to the next packet."""
        given = level(self._mark) + self.role.lag
        return given if self.inputs.heads_loop else self._marks.latest_time(given)

    def _timely(self, parcel: Parcel, sender: str) -> Parcel:
        fields = time_fields(self.assignment.blueprint, sender)
        timely = without_stragglers(parcel, fields, self._announced_time(), self._outlets)
        self._received += parcel.count - timely.count
        return timely

    def _consume(self, parcel: Parcel) -> None:
        with self._working():
            if self._marks.intake == "ended":
                cause = "It came round the loop after this component had finished."
                self._letters.rejected([Rejected(packet, cause) for packet in parcel.plain()])
            elif parcel.count:
                self.role.consume(parcel)
            self._received += parcel.count

    def _follow_marks(self) -> None:
        progress, inputs = self._marks.progress, self.inputs
        if self._marks.intake == "ended":
            return
        if progress.all_ended:
            self._finish()
        elif progress.forward_ended:
            self._marks.intake = "looping"
            self.beat()
        elif inputs.timed and inputs.heads_loop:
            self._steps += 1  # calls for a checkpoint
        elif inputs.timed:
            self._pass_watermark()

    def _pass_watermark_round_loop(self) -> None:
        """Only a checkpoint, which drains the loop, shows that no earlier packet is still going round it."""
        if self.inputs.timed and self._marks.intake != "ended" and not self._pause.stopping:
            self._pass_watermark()

    def _pass_watermark(self) -> None:
        joint = self._marks.progress.time
        if level(joint) - self.role.lag > level(self._mark):
            with self._working():
                self.role.watermark(time_of(level(joint), joint.kind))
                self.role.expire(level(joint))
                self._mark = Mark(level(joint) - self.role.lag, joint.kind, joint.idle)
        elif joint.idle != self._mark.idle:
            self._mark = Mark(self._mark.watermark, self._mark.kind, joint.idle)
        else:
            return
        self.outbox.mark(self._mark)

    def _finish(self) -> None:
        if self._marks.intake == "ended":
            return
        if not self.role.may_finish():
            self._marks.intake = "open"
            self._ask_again_at = self._now() + (ASK_LOOP_AGAIN if self.inputs.heads_loop else ASK_AGAIN)
            return self.beat()
        self._letters.give_up_if_hopeless(succeeded=self._received > self._letters.count, at_end=True)
        last = self._marks.progress.last_time
        with self._working():
            if last.watermark is not None and not self.assignment.placement.replay:
                self.role.watermark(time_of(math.inf, last.kind))
            self.role.finish()
        self._mark = Mark(None if last.watermark is None else last.watermark - self.role.lag, last.kind, end=True)
        self._marks.intake = "ended"
        self.outbox.mark(self._mark)
        self.beat()
