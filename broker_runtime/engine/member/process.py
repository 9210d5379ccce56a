"""The process around a member: its line to the connector, its signals, and how it ends.

    joining, perhaps long as a spare -> set up -> started -> closing

A dismissal may come in any phase, and interrupts users' code that does not return. The members of a group each go
through this on a thread of their own, and leave as one.
"""

import logging
import os
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, Literal, NoReturn

from broker_runtime.engine.member.member import Given, Member
from broker_runtime.engine.member.role import Assignment
from broker_runtime.engine.member.session import Session
from broker_runtime.engine.wire import control
from broker_runtime.engine.wire.control import Order, Reporter, Start
from broker_runtime.system.logs import hide, secret_masks
from broker_runtime.system.owners import end_lines, work_for
from broker_runtime.system.process import calm_collector, leave, start_over, wind_down
from broker_runtime.system.signals import heed, raise_in
from broker_runtime.system.variables import fill

BEAT_SECONDS = 0.25
INTERRUPT_AFTER = 0.5  # a dismissed member's call is interrupted, so that `teardown` can run
ABANDON_AFTER = 5.0

Phase = Literal["joining", "set up", "started", "closing"]


class Dismissed(BaseException):
    pass


class MemberProcess:
    def __init__(self, assignment: Assignment, make_member: Callable[[Assignment, Reporter], Member[Any]]) -> None:
        placement, layout = assignment.placement, control.layout_of(assignment.blueprint)
        hello = control.Hello(
            assignment.member, placement.address, layout, socket.gethostname(), cohort=placement.cohort
        )
        self._assignment, self._hello = assignment, hello
        self._session = Session(placement, hello, self._hear)
        self.member = make_member(assignment, self._session)
        self._phase: Phase = "joining"
        self._dismissed, self._begun = threading.Event(), threading.Event()
        self._called = threading.Event()  # it is no spare any more
        self._replicas: dict[str, int] = {}  # as they were then
        self._is_spare = self._is_leaving = self._is_replaced = False
        self._group, self._thread, self._leaving = assignment.group, threading.main_thread(), threading.Lock()
        if self._group:
            self._group.outboxes[assignment.member] = self.member.outbox

    def ready(self) -> bool:
        return hasattr(self.member, "role")

    def healthy(self) -> bool:
        return self.ready() or (self._session.joined and not self._called.is_set())

    def takes_part(self) -> bool:
        """It has begun its work, or is a spare of which none is asked."""
        return self._begun.is_set() or (self._session.joined and not self._called.is_set())

    def live(self, *companions: "MemberProcess") -> NoReturn:
        """This member keeps the main thread."""

        def stop(*_: object) -> None:
            for each in (self, *companions):
                each._ask_to_stop()

        signal.signal(signal.SIGUSR1, self._interrupt)
        heed(stop, signal.SIGTERM, signal.SIGINT)
        for each in companions:
            each._thread = threading.Thread(target=each._live_beside, name=each._assignment.member, daemon=True)
            each._thread.start()
        self._live()

    def _live_beside(self) -> None:
        try:
            self._live()
        except Dismissed:  # it came just as the member began to close
            self._leave()
        except BaseException:
            traceback.print_exc()
            leave(1)

    def _live(self) -> NoReturn:
        if self._group:
            work_for(self._assignment.member)
        self._session.start()
        try:
            self.member.guarded(self._take_part)
            self._dismissed.wait()
            self._phase = "closing"
        except Dismissed:
            pass
        self._close()

    def _take_part(self) -> None:
        self._set_up()
        self.member.work(self._begin())

    def _set_up(self) -> None:
        # Joining first lets the connector name a member whose very import kills it.
        self._session.welcomed.wait()
        self._called.wait()
        if self._dismissed.is_set():
            raise Dismissed
        node = self._assignment.node
        own = [fill(node.settings, os.environ), env := fill(node.env, os.environ)]
        secrets = secret_masks([node.settings, node.env])
        os.environ.update(env)
        with self._group.setting_up if self._group else nullcontext():
            self.member.set_up(self._replicas)
            if self._group:  # later it would hide the files that the others have opened meanwhile
                calm_collector()
        self._phase = "set up"
        fingerprint = control.digest([*own, self.member.role.fingerprint()])
        nodes = self._assignment.blueprint.nodes if self._assignment.placement.cohort else []
        self._session.report(control.Ready(fingerprint, secrets, self.member.role.origin(), nodes))

    def _begin(self) -> Start:
        while not (isinstance(given := self.member.events.get(), Given) and isinstance(given.order, Start)):
            if self._dismissed.is_set():
                raise Dismissed
        hide(given.order.secrets)
        beating = partial(self._keep_beating, self._begun)
        threading.Thread(target=self.member.guarded, args=(beating,), name="beat", daemon=True).start()
        self.member.begin(given.order, given.body)
        if not self._group:
            calm_collector()
        self._begun.set()
        return given.order

    def _hear(self, order: Order, body: memoryview) -> None:
        if self._dismissed.is_set():
            return
        if isinstance(order, control.Welcome):
            return None if order.spare or self._called.is_set() else self._answer_call(order.replicas)
        if isinstance(order, control.Restart):
            self._restart(order.anew)
        if isinstance(order, Start):
            self._phase = "started"
        if isinstance(order, control.Dismiss):
            self._is_spare, self._is_replaced = order.spare, bool(order.successor)
            if order.cause:
                logging.error("%s", order.cause)
            self._dismissed.set()
            self.member.hear(order, body)
            self._called.set()
            threading.Thread(target=self._hurry, daemon=True).start()
        else:
            self.member.hear(order, body)

    def _answer_call(self, replicas: dict[str, int]) -> None:
        self._replicas, self._hello.replicas = replicas, replicas.get(self._assignment.node.name, 0)
        self._called.set()

    def _restart(self, anew: bool) -> None:
        if self._is_leaving:
            leave(128 + signal.SIGTERM)
        if anew or (self._phase == "started" and (self._group or not self.member.outlives_generations())):
            start_over()

    def _keep_beating(self, begun: threading.Event) -> None:
        while not begun.wait(BEAT_SECONDS):
            if outage := self.member.outage():  # a sink opens its destination as it begins
                self._session.report(control.Beat(outage=outage))
        while True:
            self.member.beat()
            if self._dismissed.wait(BEAT_SECONDS):
                return
            self.member.pulse()

    def _ask_to_stop(self) -> None:
        placement = self._assignment.placement
        if self._is_replaced:
            return  # it is on its way out, and may still be passing requests on
        if placement.follow and self._phase == "started" and self._session.joined and not self._assignment.node.fixed:
            self._is_leaving = True
            threading.Thread(target=self._session.report, args=(control.Leaving(),), daemon=True).start()
        elif placement.evictable:
            leave(128 + signal.SIGTERM)
        else:
            threading.Thread(target=self._pass_on_stop, daemon=True).start()

    def _pass_on_stop(self) -> None:
        away = 0
        while away < ABANDON_AFTER:
            away = 0 if self._session.joined else away + 1
            self._session.report(control.StopAsked())
            if self._dismissed.wait(1):
                return
        self._hear(control.Dismiss(), memoryview(b""))

    def _hurry(self) -> None:
        if self.ready():
            # `stop_processing` may join a thread that waits in the paused outbox, which only closing releases.
            telling = threading.Thread(target=self.member.guarded, args=(self.member.role.terminate,), daemon=True)
            telling.start()
            telling.join(ABANDON_AFTER)
        time.sleep(0 if self.member.outbox.blocked else INTERRUPT_AFTER)
        if self._thread is threading.main_thread():
            signal.pthread_kill(self._thread.ident or 0, signal.SIGUSR1)
        elif self._phase != "closing":
            raise_in(self._thread, Dismissed)
            self.member.outbox.shut()  # it raises only once it is back in Python
        time.sleep(ABANDON_AFTER)
        if self._phase != "closing":
            logging.warning("The brick does not return, so `teardown` is not called.")
            self._leave()

    def _interrupt(self, *_: object) -> None:
        if self._dismissed.is_set() and self._phase != "closing":
            raise Dismissed

    def _close(self) -> NoReturn:
        self._phase = "closing"
        self.member.outbox.shut()
        if self.ready():
            self.member.guarded(self.member.role.close)
        self._leave()

    def _leave(self) -> NoReturn:
        self._leaving.acquire()  # a member that was given up may come here after all
        if self._group:
            if self._group.leaving.wait() == 0:
                self.member.guarded(wind_down)
                end_lines()
            self._group.leaving.wait()
        if self._session.joined:
            self._session.report(control.Farewell())
            self._session.hang_up()
        if self._group:
            self._group.leaving.wait()
        if self._is_spare and not (self._is_leaving or self._assignment.placement.root):
            start_over()  # nobody would start its container again, should it be needed
        leave(0)
