"""A member's part in a run: it starts from a checkpoint, takes part in the next ones, and reports how it is doing.

    starting -> running -> draining or handing in -> frozen -> running ...

Where replicas change, it stays frozen until it is told its new links.
It knows no process, signal or socket. Orders come through `events`, and reports go to its `Reporter`.
"""

import os
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from queue import SimpleQueue
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import msgspec

from broker_runtime.api.plugin import Outage, Rejected
from broker_runtime.data.codec.loads import Load
from broker_runtime.engine.member.letters import Letters
from broker_runtime.engine.member.link_output import LinkOutput
from broker_runtime.engine.member.peeking import Peeking
from broker_runtime.engine.member.role import Assignment, Declined, Outlets, Role
from broker_runtime.engine.member.tap import Tap
from broker_runtime.engine.state.errors import Unsaveable
from broker_runtime.engine.wire import control
from broker_runtime.engine.wire.control import Beat, Counts, Order, Reporter, Start, Times
from broker_runtime.engine.wire.frames import Mark
from broker_runtime.engine.wire.outbox import Outbox, Screened
from broker_runtime.errors import RunError
from broker_runtime.system.logs import fit_to_show
from broker_runtime.system.machine import peak_memory
from broker_runtime.system.process import start_over

TIMES_EVERY = 0.9  # seconds

R = TypeVar("R", bound=Role)

Phase = Literal["starting", "running", "draining", "handing in", "frozen"]


class Saved(msgspec.Struct):
    role: bytes = b""
    counts: Counts = msgspec.field(default_factory=Counts)
    mark: Mark = Mark()


class Given(NamedTuple):
    order: Order
    body: memoryview


class Member(ABC, Generic[R]):
    role: R  # once it is set up

    def __init__(
        self,
        assignment: Assignment,
        reporter: Reporter,
        make_role: Callable[[Assignment, Outlets], R],
        make_output: Callable[[Assignment, Outbox, Letters, Callable[[], None], Reporter], LinkOutput] = LinkOutput,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self.assignment = assignment
        self.events: SimpleQueue[Any] = SimpleQueue()
        self.outbox = Outbox(assignment.blueprint, assignment.node, assignment.member, self)
        self._letters = Letters(assignment.node, reporter)
        self._output = make_output(assignment, self.outbox, self._letters, self.wake, reporter)
        self._reporter, self._make_role, self._now = reporter, make_role, now
        self._tap = Tap() if os.environ.get(control.SAMPLES_SWITCH) else None
        self._peeking = Peeking(now)
        self._phase: Phase = "starting"
        self._pause = control.Pause(0, stopping=False)  # the last one
        self._heard_pause = self._overflowed = 0  # checkpoints
        self._received = 0
        self._cached_before = 0  # by the processes that this one follows
        self._mark = Mark()
        self._sent_at_snapshot = 0
        self._checkpointed: object = None  # the activity at the last checkpoint
        self._last_quiet: control.Quiet | None = None
        self._last_beat: Beat | None = None
        self._beat_lock = threading.Lock()
        self._began, self._cpu_before = now(), 0.0
        self._uncounted = Counts()  # the packets of earlier processes, and of other replicas

    @abstractmethod
    def work(self, start: Start) -> None:
        """From `begin` until Dismiss, or until a source has ended."""

    @abstractmethod
    def pulse(self) -> None:
        """Runs a few times a second, on another thread."""

    @abstractmethod
    def _activity(self) -> object:
        """Differs from the last checkpoint's when there is something new to save."""

    @abstractmethod
    def _describe(self, beat: Beat) -> None:
        """Add what is particular to this kind of member."""

    @abstractmethod
    def _apportion(self, times: Times, counts: Counts) -> None:
        """Say how much of the time it was busy, and with how many packets."""

    def _left_out(self) -> int:
        return 0

    @property
    def _outlets(self) -> Outlets:
        return Outlets(self.outbox, self._letters, self._output, self._reporter, self._now)

    def outlives_generations(self) -> bool:
        return False

    def set_up(self, replicas: Mapping[str, int] | None = None) -> None:
        self.assignment = self.assignment.scaled(replicas or {})
        self.role = self._make_role(self.assignment, self._outlets)

    def begin(self, start: Start, body: bytes | memoryview) -> None:
        """Put the state back, and open the links of the first generation."""
        saved = msgspec.msgpack.decode(body, type=Saved) if body else Saved()
        if not start.checkpoint:
            saved = Saved(saved.role)  # an incremental broker's position outlasts its run; its counts do not
        saved.mark = start.mark or saved.mark
        if start.anew:
            receipt = saved.role if self.assignment.node.kind == "sink" else b""
            saved = Saved(receipt, saved.counts, Mark() if saved.mark.end else saved.mark)
        self._relink(start)
        self.role.restore(saved.role, start)
        self.role.checkpointed(start.notes)
        self._received, self._mark = saved.counts.received, saved.mark
        self._cached_before = saved.counts.cached
        self.outbox.count_from(saved.counts.sent)
        self._began, self._cpu_before, self._uncounted = self._now(), time.process_time(), saved.counts
        self._inherit(start)
        self._checkpointed = self._activity()
        self._open(start, [])
        if self._mark != Mark():
            self.outbox.mark(self._mark)

    def hear(self, order: Order, body: memoryview) -> None:
        """On the session's thread, as the member's own may be held up."""
        if isinstance(order, control.Peek):
            return self._peeking.remind(order.port)
        if isinstance(order, control.Pause | control.Repause):
            self._heard_pause = order.checkpoint
            self.outbox.loosen(order.hand_in)
        self.events.put(Given(order, body))

    def obey(self, order: Order) -> None:
        match order:
            case control.Pause():
                self._pause_for(order)
            case control.Repause(checkpoint, hand_in):
                self._pause_for(control.Pause(checkpoint, self._pause.stopping, hand_in, self._pause.moving))
            case control.TakeSnapshot(checkpoint, set_aside):
                self._phase = "frozen"
                self.role.note_set_aside(set_aside)
                self._snapshot(checkpoint)
            case control.Commit(checkpoint, publish, notes):
                self.role.checkpointed(notes)
                self._letters.confirm()
                self._checkpointed = self._activity()
                self._go_on(order.hold)
                self.role.commit(publish)
                if publish:
                    self._reporter.report(control.Published(checkpoint))
            case control.Abandon(hold):
                self._go_on(hold)
            case Start(stays=True):
                self._stay(order)

    def beat(self) -> None:
        self._letters.flush()
        with self._beat_lock:
            for peeked in self._peeking.reports():
                self._reporter.report(peeked)
            beat = Beat(self._counts(), self.outbox.backlog, watermark=self._mark.watermark, finished=self._mark.end)
            beat.changed, beat.staged_at = self._activity() != self._checkpointed, self.role.staged_at()
            beat.changed |= self.role.is_due()
            beat.ports = self._tap.views(self.outbox) if self._tap else {}
            beat.outage = self.outage()
            self._describe(beat)
            self.role.describe(beat)
            beat.idle, beat.began, last = self.outbox.is_idle, self._began, self._last_beat
            beat.times, beat.memory = (last.times, last.memory) if last else (beat.times, 0)
            if beat != last or self._now() > self._began + beat.times.total + TIMES_EVERY:
                beat.times, beat.memory = self._times(), peak_memory()
                self._last_beat = beat
                self._reporter.report(beat)

    def outage(self) -> Outage | None:
        outage = self.role.outage()
        return outage and msgspec.structs.replace(outage, cause=fit_to_show(outage.cause))

    def guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception, intact: bool = False) -> None:
        self._letters.flush()
        expected = isinstance(error, RunError | OSError)
        cause = str(error) if expected else "".join(traceback.format_exception(error))
        self._reporter.report(control.Failed(fit_to_show(cause).encode(errors="replace").decode(), intact))

    # What the outbox asks of its owner.

    def screen(self, port: str, load: Load) -> Screened:
        self._peeking.note(port, load)
        if self._tap:
            self._tap.note(port, load)
        return [(port, load)], None

    def holds_back(self) -> bool:
        return False

    def reject(self, rejected: list[Rejected]) -> None:
        self._letters.rejected(rejected)

    def wake(self) -> None:
        self.events.put(None)

    def overflowing(self) -> None:
        if self._overflowed != self._heard_pause:
            self._overflowed = self._heard_pause
            self._reporter.report(control.Overflowing(self._heard_pause))

    def _pause_for(self, pause: control.Pause) -> None:
        self._phase, self._pause = "handing in" if pause.hand_in else "draining", pause
        self.outbox.drain()
        self.outbox.loosen(pause.hand_in)

    def _unfinished(self) -> list[control.Unfinished]:
        return self.outbox.unfinished()

    def _stay(self, start: Start) -> None:
        if self.outbox.packets_sent != self._sent_at_snapshot:
            start_over()  # they lie in lanes that are about to go, and no snapshot holds them
        self._relink(start)
        self._inherit(start)
        self._open(start, [])

    def _relink(self, start: Start) -> None:
        self.assignment = self.assignment.scaled(start.replicas)
        self.role.rescale(start.replicas)
        self._output.rescale(self.assignment)
        self.outbox.relink(self.assignment.blueprint)

    def _inherit(self, start: Start) -> None:
        for saved in (msgspec.msgpack.decode(body, type=Saved) for body in start.inherited if body):
            self._received += saved.counts.received
            self._uncounted.received += saved.counts.received
            self._cached_before += saved.counts.cached
            self.outbox.count_from(self.outbox.packets_sent + saved.counts.sent)
            self.role.inherit(saved.role)

    def _open(self, start: Start, resent: list[tuple[str, Load]]) -> None:
        self._phase, self._last_beat = "running", None
        self._output.open(start)
        self.outbox.open(f"{start.run_id}/{start.generation}", resent, start.move)
        if start.publish:
            self._reporter.report(control.Published(start.checkpoint, self._counts()))

    def _report_quiet(self, done: dict[str, int]) -> None:
        pausing = self._phase in ("draining", "handing in")
        self._letters.flush()
        if pausing and (sent := self.outbox.frames_sent(self._phase == "handing in")) is not None:
            quiet = control.Quiet(self._pause.checkpoint, sent | self._output.messages_sent(), done)
            if quiet != self._last_quiet:
                self._last_quiet = quiet
                self._reporter.report(quiet)

    def _snapshot(self, checkpoint: int) -> None:
        report, body = control.Snapshot(checkpoint, self._counts(), finished=self._mark.end), b""
        try:
            report.note = self.role.note()
            body = msgspec.msgpack.encode(Saved(self.role.snapshot(self._mark.end), report.counts, self._mark))
            report.saved, report.left_out = self.role.saved_names, self._left_out()
            report.remade, report.keyed = self.role.remade, self.role.manifest
        except Declined:
            report.declined = True
        except Unsaveable as error:
            report.unsaveable = str(error)
        self._letters.flush()
        report.unfinished, report.mark, report.may_stay = self._unfinished(), self._mark, self.role.may_stay
        self._sent_at_snapshot = self.outbox.packets_sent
        self._reporter.report(report, [body])

    def _go_on(self, hold: bool) -> None:
        if not (hold or self._pause.stopping):
            self._phase = "running"
            self.outbox.resume()

    def _times(self) -> Times:
        times, counts, before = Times(self._now() - self._began), self._counts(), self._uncounted
        times.blocked, times.cpu = self.outbox.blocked_time.seconds, time.process_time() - self._cpu_before
        self._apportion(times, Counts(counts.received - before.received, counts.sent - before.sent))
        return times

    def _counts(self) -> Counts:
        return Counts(self._received, self.outbox.packets_sent)
