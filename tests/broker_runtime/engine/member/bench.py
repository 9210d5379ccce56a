"""A member with no process, socket or real clock: a list in, a list out, and markers for what happens between."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from broker_runtime.data.blueprint import Blueprint, Connection, EventTime, Node
from broker_runtime.data.codec.packets import encode, join
from broker_runtime.engine.member.consumer_member import ConsumerMember
from broker_runtime.engine.member.hosted_brick import Processor
from broker_runtime.engine.member.role import Assignment
from broker_runtime.engine.placement import Placement
from broker_runtime.engine.wire import control
from broker_runtime.engine.wire.frames import Ack, Frame, Mark
from broker_runtime.engine.wire.receiving import Arrival

CHECKPOINT, HAND_IN, CRASH, END = object(), object(), object(), Mark(end=True)


@dataclass
class Seconds:
    count: float


class Bench:
    """A list among the events is one frame of packets. After a crash, all since the last checkpoint comes again."""

    def __init__(self, brick, timed=False, **keys):
        nodes = [
            Node(container_name="source", kind="broker", uses="x", event_time=EventTime("at") if timed else None),
            Node(container_name="brick", kind="brick", uses="x", **keys),
            Node(container_name="sink", kind="sink", uses="x"),
        ]
        connections = [Connection(source="source", target="brick"), Connection(source="brick", target="sink")]
        blueprint = Blueprint(name="test", nodes=nodes, connections=connections)
        self.assignment = Assignment(blueprint, nodes[1], Placement(), Path("no-such-folder"), lambda: brick)
        self.time, self.number, self.saved, self.unfinished = 0.0, 0, b"", []
        self.keyed = []
        self.published, self.published_letters, self.since_checkpoint = [], [], []
        self.start()

    def start(self):
        self.reports, self.sent, self.letters, self.marks = [], [], [], []
        self.member = ConsumerMember(self.assignment, self, Processor, now=lambda: self.time)
        self.member.set_up()
        start = control.Start("run", 1, self.number, False, {}, unfinished=self.unfinished, keyed=self.keyed)
        self.member.begin(start, self.saved)
        self.link = self.member.outbox.claim("run/1", "1/brick/sink", 0)
        self.link.ack = Ack(limit=1 << 20)

    def report(self, report, body=()):
        self.reports.append(report)
        if isinstance(report, control.Snapshot):
            self.handed_in = b"".join(body), report.unfinished
            self.keyed = [report.keyed] if report.keyed else []
        if isinstance(report, control.SetAside):
            self.letters += msgspec.json.decode(b"".join(body))

    def catch_up(self):
        pass

    def run(self, *events):
        for event in events:
            if event is CHECKPOINT or event is HAND_IN:
                self.checkpoint(hand_in=event is HAND_IN)
            elif event is CRASH:
                again, self.since_checkpoint = self.since_checkpoint, []
                self.start()
                self.run(*again)
            else:
                self.since_checkpoint.append(event)
                self.give(event)
        return self.published + self.sent

    def give(self, event):
        [source] = self.member.inputs.all
        if isinstance(event, Seconds):
            self.time += event.count
        elif isinstance(event, Mark):
            self.member.events.put(Arrival(source, Frame(mark=event), memoryview(b"")))
        else:
            packets = list(map(encode, event if isinstance(event, list) else [event]))
            self.member.events.put(Arrival(source, Frame(len(packets)), memoryview(b"".join(join(packets)))))
        self.work()

    def order(self, order):
        self.member.hear(order, memoryview(b""))
        self.work()

    def work(self):
        self.member.take_events()
        self.member.step()
        while self.member.inputs.waiting(False) and self.member.role.has_room and self.member._phase != "frozen":
            self.member.step()
        while not self.link.lane.empty:
            frame, load = self.member.outbox.next_frame("run/1", self.link)
            self.sent += load.plain() if load.packets else []
            self.marks += [frame.mark] if frame.mark else []

    def checkpoint(self, hand_in=False):
        self.number += 1
        self.order(control.Pause(self.number, stopping=False, hand_in=hand_in))
        self.order(control.TakeSnapshot(self.number))
        (self.saved, self.unfinished), self.since_checkpoint = self.handed_in, []
        self.published, self.sent = self.published + self.sent, []
        self.published_letters, self.letters = self.published_letters + self.letters, []
        self.order(control.Commit(self.number, publish=False))

    @property
    def set_aside(self):
        return [letter["payload"] for letter in self.published_letters + self.letters]
