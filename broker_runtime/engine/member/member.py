"""A member's life: join, set up, start, take part in checkpoints, and leave when dismissed."""

import logging
import os
import signal
import socket
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

import msgspec

from broker_runtime.engine.member.letters import Letters
from broker_runtime.engine.member.role import Assignment, Declined, Outlets, Role
from broker_runtime.engine.member.session import Session
from broker_runtime.engine.state.tracker import Unsaveable
from broker_runtime.engine.wire import control
from broker_runtime.engine.wire.control import Beat, Counts, Order, Start
from broker_runtime.engine.wire.frames import Mark
from broker_runtime.engine.wire.outbox import Outbox
from broker_runtime.errors import RunError
from broker_runtime.system.logs import fit_to_show
from broker_runtime.system.process import calm_collector, leave, start_over
from broker_runtime.system.signals import heed
from broker_runtime.system.variables import fill

BEAT_SECONDS = 0.25
INTERRUPT_AFTER = 0.5  # a dismissed member's call is interrupted, so that `teardown` can run
ABANDON_AFTER = 5.0

R = TypeVar("R", bound=Role)


class Saved(msgspec.Struct):
    role: bytes = b""
    counts: Counts = msgspec.field(default_factory=Counts)
    mark: Mark = Mark()


class Given(NamedTuple):
    order: Order
    body: memoryview


class Dismissed(BaseException):
    pass


class Member(ABC, Generic[R]):
    role: R

    def __init__(self, assignment: Assignment, make_role: Callable[[Assignment, Outlets], R]) -> None:
        self.assignment = assignment
        placement, blueprint, node = assignment.placement, assignment.blueprint, assignment.node
        hello = control.Hello(assignment.member, placement.address, control.layout_of(blueprint), socket.gethostname())
        self.session = Session(placement, hello, self._hear)
        self.letters = Letters(node, self.session)
        self.outbox = Outbox(blueprint, node.name, assignment.member, self.letters.rejected)
        self.events: SimpleQueue[Any] = SimpleQueue()
        self.outlets = Outlets(self.outbox, self.letters, lambda: self.events.put(None))
        self.start: Start | None = None
        self.ready = False
        self.received = 0
        self.mark = Mark()
        self.draining: int | None = None  # the checkpoint for which the member is paused
        self.frozen = False  # between its snapshot and the commit
        self.stopping = False
        self.checkpointed: object = None
        self._make_role = make_role
        self._last_quiet: control.Quiet | None = None
        self._last_beat: Beat | None = None
        self._beat_lock = threading.Lock()
        self._started = self._closing = False
        self._dismissed = threading.Event()
        self._ports: Callable[[], dict[str, control.PortView]] = dict
        if os.environ.get(control.SAMPLES_SWITCH):
            from broker_runtime.engine.member.tap import Tap

            self._ports = Tap(self.outbox).views

    def live(self) -> NoReturn:
        signal.signal(signal.SIGUSR1, self._interrupt)
        heed(self._ask_to_stop, signal.SIGTERM, signal.SIGINT)
        self.session.start()
        try:
            try:
                self._prepare()
                self.work()
            except Exception as error:
                self.fail(error)
            self._dismissed.wait()
            self._closing = True
        except Dismissed:
            pass
        self._close()

    @abstractmethod
    def work(self) -> None:
        """From Start until Dismiss."""

    @abstractmethod
    def activity(self) -> object:
        """Differs from the last checkpoint's when there is something new to save."""

    @abstractmethod
    def describe(self, beat: Beat) -> None:
        """Add what is particular to this kind of member."""

    def pulse(self) -> None:
        """Runs a few times a second, on another thread."""

    def outlives_generations(self) -> bool:
        return False

    def begin(self) -> Start:
        """Wait for the first Start, and put the state back."""
        while not (isinstance(given := self.events.get(), Given) and isinstance(given.order, Start | control.Dismiss)):
            pass
        if not isinstance(given.order, Start):
            raise Dismissed
        saved = msgspec.msgpack.decode(given.body, type=Saved) if given.body else Saved()
        self.role.restore(saved.role, given.order)
        self.role.checkpointed(given.order.notes)
        self.received, self.outbox.packets_sent, self.mark = saved.counts.received, saved.counts.sent, saved.mark
        self.checkpointed = self.activity()
        calm_collector()
        self.open(given.order)
        if self.mark != Mark():
            self.outbox.mark(self.mark)
        threading.Thread(target=self.guarded, args=(self._keep_beating,), name="beat", daemon=True).start()
        return given.order

    def open(self, start: Start) -> None:
        self.start, self.draining, self.frozen, self._last_beat = start, None, False, None
        self.outbox.open(f"{start.run_id}/{start.generation}")
        if start.publish:
            self.session.report(control.Published(start.checkpoint))

    def obey(self, order: Order) -> None:
        match order:
            case control.Pause(checkpoint, stopping):
                self.stopping = stopping
                self.draining, self.outbox.on_empty = checkpoint, self.outlets.wake
            case control.TakeSnapshot(checkpoint):
                self.frozen = True
                self._snapshot(checkpoint)
            case control.Commit(checkpoint, publish, notes):
                self.role.checkpointed(notes)
                self.checkpointed = self.activity()
                self._go_on()
                self.role.commit(publish)
                if publish:
                    self.session.report(control.Published(checkpoint))
            case control.Abandon():
                self._go_on()

    def report_quiet(self, done: dict[str, int]) -> None:
        if self.draining is not None and not self.frozen and (sent := self.outbox.frames_sent()) is not None:
            quiet = control.Quiet(self.draining, sent, done)
            if quiet != self._last_quiet:
                self._last_quiet = quiet
                self.session.report(quiet)

    def beat(self) -> None:
        with self._beat_lock:
            beat = Beat(self._counts(), self.outbox.backlog, watermark=self.mark.watermark, finished=self.mark.end)
            beat.changed, beat.staged_at = self.activity() != self.checkpointed, self.role.staged_at()
            beat.ports = self._ports()
            self.describe(beat)
            if beat != self._last_beat:
                self._last_beat = beat
                self.session.report(beat)

    def guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception, intact: bool = False) -> None:
        expected = isinstance(error, RunError | OSError)
        cause = str(error) if expected else "".join(traceback.format_exception(error))
        self.session.report(control.Failed(fit_to_show(cause).encode(errors="replace").decode(), intact))

    def _prepare(self) -> None:
        # Joining first lets the connector name a member whose very import kills it.
        self.session.welcomed.wait()
        if self._dismissed.is_set():
            raise Dismissed
        node = self.assignment.node
        own = [fill(node.settings, os.environ), env := fill(node.env, os.environ)]
        os.environ.update(env)
        self.role = self._make_role(self.assignment, self.outlets)
        self.ready = True
        self.session.report(control.Ready(control.digest([*own, self.role.fingerprint()])))

    def _hear(self, order: Order, body: memoryview) -> None:
        if self._dismissed.is_set():
            return
        if isinstance(order, control.Restart) and self._started and not self.outlives_generations():
            start_over()
        self._started |= isinstance(order, Start)
        self.events.put(Given(order, body))
        if isinstance(order, control.Dismiss):
            self._dismissed.set()
            threading.Thread(target=self._hurry, daemon=True).start()

    def _snapshot(self, checkpoint: int) -> None:
        report, body = control.Snapshot(checkpoint, self._counts(), finished=self.mark.end), b""
        try:
            report.note = self.role.note()
            body = msgspec.msgpack.encode(Saved(self.role.snapshot(self.mark.end), report.counts, self.mark))
            report.saved = self.role.saved_names
        except Declined:
            report.declined = True
        except Unsaveable as error:
            report.unsaveable = str(error)
        self.session.report(report, [body])

    def _go_on(self) -> None:
        if not self.stopping:
            self.draining, self.frozen, self.outbox.on_empty = None, False, None
            self.outbox.resume()

    def _counts(self) -> Counts:
        return Counts(self.received, self.outbox.packets_sent)

    def _keep_beating(self) -> None:
        while True:
            self.beat()
            if self._dismissed.wait(BEAT_SECONDS):
                return
            self.pulse()

    def _ask_to_stop(self, *_: object) -> None:
        if self.assignment.placement.evictable:
            leave(128 + signal.SIGTERM)
        threading.Thread(target=self._pass_on_stop, daemon=True).start()

    def _pass_on_stop(self) -> None:
        away = 0
        while away < ABANDON_AFTER:
            away = 0 if self.session.joined else away + 1
            self.session.report(control.StopAsked())
            if self._dismissed.wait(1):
                return
        self._hear(control.Dismiss(), memoryview(b""))

    def _hurry(self) -> None:
        if self.ready:
            self.guarded(self.role.terminate)
        time.sleep(0 if self.outbox.blocked else INTERRUPT_AFTER)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
        time.sleep(ABANDON_AFTER)
        if not self._closing:
            logging.warning("The brick does not return, so `teardown` is not called.")
            self._leave()

    def _interrupt(self, *_: object) -> None:
        if self._dismissed.is_set() and not self._closing:
            raise Dismissed

    def _close(self) -> NoReturn:
        self._closing = True
        self.outbox.shut()
        try:
            if self.ready:
                self.role.close()
        except Exception as error:
            self.fail(error)
        self._leave()

    def _leave(self) -> NoReturn:
        if self.session.joined:
            self.session.report(control.Farewell())
            self.session.hang_up()
        leave(0)
