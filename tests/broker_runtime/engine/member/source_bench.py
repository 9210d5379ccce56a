"""An inlet's member with no process or socket. The inlet runs on a thread, and the test plays the connector."""

import threading
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

from broker_runtime.data.blueprint import Blueprint, Connection, Node
from broker_runtime.engine.member.hosted_inlet import Inlet
from broker_runtime.engine.member.role import Assignment
from broker_runtime.engine.member.source_member import SourceMember
from broker_runtime.engine.placement import Placement
from broker_runtime.engine.wire import control
from broker_runtime.engine.wire.frames import Ack
from broker_runtime.foreign.loading import with_host
from tests.support import wait_until

_running = threading.local()


class Killed(BaseException):
    pass


def stand_still():
    """For an inlet: wait here until the test lets it go on, or ends its process."""
    process = _running.process
    process.standing.set()
    if process.verdicts.get() == "killed":
        raise Killed


class Process:
    def __init__(self, assignment, number, saved):
        self.standing, self.verdicts, self.reports, self.sent = threading.Event(), SimpleQueue(), [], []
        self.member = SourceMember(assignment, self, Inlet)
        self.member.set_up()
        self.member.begin(control.Start("run", 1, number, False, {}), saved)
        self.link = self.member.outbox.claim("run/1", "0/inlet/sink", 0)
        self.link.ack = Ack(limit=1 << 30)
        self.thread = threading.Thread(target=self.live, daemon=True)
        self.thread.start()

    def live(self):
        _running.process = self
        with suppress(Killed):
            self.member.produce()

    def report(self, report, body=()):
        self.reports.append((report, b"".join(body)))

    def catch_up(self):
        pass

    def receive(self):
        self.member.outbox.collect()
        while not self.link.lane.empty:
            _, load = self.member.outbox.next_frame("run/1", self.link)
            self.sent += load.plain() if load.packets else []

    def kill(self):
        self.verdicts.put("killed")
        self.member.outbox.shut()
        self.member.role.terminate()


class SourceBench:
    def __init__(self, brick, **keys):
        self.published, self.saved, self.number = [], b"", 0
        self.process = None
        self.start(brick, **keys)

    def start(self, brick=None, **keys):
        """Whatever runs is killed first. With a brick, the solution has been edited."""
        if self.process:
            self.process.kill()
        if brick:
            inlet = Node(container_name="inlet", kind="brick", uses="x", **{"live": True, **keys})
            nodes = [inlet, Node(container_name="sink", kind="sink", uses="x")]
            blueprint = Blueprint(name="test", nodes=nodes, connections=[Connection(source="inlet", target="sink")])
            self.assignment = Assignment(blueprint, inlet, Placement(), Path("no-such"), lambda: with_host(brick))
        self.process = Process(self.assignment, self.number, self.saved)
        return self.settle()

    def settle(self):
        def is_still():
            self.process.receive()
            return self.process.standing.wait(0.01) or not self.process.thread.is_alive()

        wait_until(is_still)
        self.process.receive()
        return self

    def go_on(self):
        self.process.standing.clear()
        self.process.verdicts.put("go on")
        return self.settle()

    def checkpoint(self, stopping=False):
        member, number = self.process.member, self.number + 1
        member.obey(control.Pause(number, stopping))
        self.process.receive()
        member.obey(control.TakeSnapshot(number))
        snapshot, body = self.process.reports[-1]
        if snapshot.declined or snapshot.unsaveable:
            member.obey(control.Abandon())
            return snapshot
        self.number, self.saved = number, body
        self.published, self.process.sent = self.published + self.process.sent, []
        member.obey(control.Commit(number, publish=False, notes=[snapshot.note] if snapshot.note else []))
        return snapshot

    def stop(self, going_on=False):
        """With `going_on`, an inlet that stands still goes on once the stop is waiting for it."""

        def let_go():
            wait_until(lambda: self.process.member.role._positions._awaited)
            self.process.verdicts.put("go on")

        if going_on:
            threading.Thread(target=let_go, daemon=True).start()
        return self.checkpoint(stopping=True)

    @property
    def failures(self):
        return [report.cause for report, _ in self.process.reports if isinstance(report, control.Failed)]
