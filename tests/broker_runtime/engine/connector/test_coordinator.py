"""The connector's state machine, driven by stand-ins for a source and a sink, with no I/O and no real clock."""

import copy
import itertools
from collections import deque
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broker_runtime.api.plugin import Outage
from broker_runtime.data.blueprint import Blueprint, Connection, Node
from broker_runtime.engine.connector.coordinator import MOST_CRASHES, Coordinator
from broker_runtime.engine.connector.pacing import LONGEST_INTERVAL, Pacing
from broker_runtime.engine.connector.records import Checkpoint, Run
from broker_runtime.engine.connector.roster import Roster, Seat
from broker_runtime.engine.connector.store import FORMAT_VERSION, Store
from broker_runtime.engine.connector.world import Launch
from broker_runtime.engine.wire import control
from broker_runtime.errors import RunError

TOTAL = 12


class Power(BaseException):
    """The connector dies in the middle of a step."""


class Simulation:
    """The source counts to TOTAL; the sink stages the numbers, and publishes up to a length."""

    def __init__(self, endless, incremental=False):
        nodes = [
            Node(container_name="source", kind="broker", uses="x", live=endless, incremental=incremental),
            Node(container_name="sink", kind="sink", uses="x"),
        ]
        self.blueprint = Blueprint(name="test", nodes=nodes, connections=[Connection(source="source", target="sink")])
        nothing = lambda *_: {}  # noqa: E731
        self.letters = SimpleNamespace(
            recover=nothing, stage=nothing, publish=nothing, to_replay=lambda _: [], count=lambda _: 0, fingerprint=""
        )
        self.disk = {Run: Run(), Checkpoint: Checkpoint()}
        self.time, self.ids, self.fuse = 0.0, 0, None
        self.staged, self.published, self.link = [], [], deque()
        self.total, self.launch = TOTAL, Launch("launch")
        self.boot()

    def now(self):
        return self.time

    monotonic = now

    def new_id(self):
        self.ids += 1
        return str(self.ids)

    def send(self, member, order, body=b""):
        self._burn()
        self.members[member].orders.append((order, body))

    def save(self, record):
        self._burn()
        self.disk[type(record)] = copy.deepcopy(record)

    def _burn(self):
        self.fuse = self.fuse and self.fuse - 1
        if self.fuse == 0:
            raise Power

    def boot(self):
        self.fuse, self.members = None, {}
        self.coordinator = Coordinator(self.blueprint, self.launch, *copy.deepcopy(list(self.disk.values())), self)

    def crash(self, member):
        self.coordinator.left(member)
        self.members.pop(member, None)

    def step(self, name):
        self.time += 0.1
        if name not in self.members:
            self.members[name] = SimpleNamespace(orders=deque(), started=False, paused=None, frames=0, n=0, gone=False)
            self.coordinator.joined(control.Hello(name, "", control.layout_of(self.blueprint)))
            self.say(name, control.Ready(str(self.total)))
        elif (member := self.members[name]).orders:
            self.obey(name, member, *member.orders.popleft())
        elif member.started and not member.gone:
            self.work(name, member)
        self.coordinator.advance()

    def say(self, name, report, body=b""):
        self.coordinator.heard(name, report, memoryview(body))

    def work(self, name, member):
        if name == "source" and member.paused is None and member.n < self.total:
            self.link.append((member.generation, member.n))
            member.n, member.frames = member.n + 1, member.frames + 1
        elif name == "sink" and self.link and self.link[0][0] <= member.generation:
            generation, number = self.link.popleft()
            if generation == member.generation:
                self.staged.append(number)
                member.n, member.frames = member.n + 1, member.frames + 1
        self.say(name, control.Beat(can_checkpoint=True, changed=True, finished=member.n == self.total))
        if member.paused:
            counts = [{"link": member.frames}, {}]
            self.say(name, control.Quiet(member.paused, *(counts if name == "source" else counts[::-1])))

    def obey(self, name, member, order, body):
        match order:
            case control.Start():
                member.started, member.generation, member.n = True, order.generation, int(body or 0)
                if name == "sink" and self.blueprint.incremental and not body:
                    member.n = len(self.published)
                if name == "sink":
                    del self.staged[member.n :]
            case control.Pause() | control.Repause():
                member.paused = order.checkpoint
            case control.TakeSnapshot():
                self.say(name, control.Snapshot(order.checkpoint, finished=member.n == self.total), b"%d" % member.n)
            case control.Commit():
                member.paused = None
            case control.Restart():
                del self.members[name]
            case control.Dismiss():
                member.gone = True
        if getattr(order, "publish", False):
            if name == "sink":
                assert self.staged[: len(self.published)] == self.published
                assert self.blueprint.endless or member.n % TOTAL == 0
                self.published = self.staged[: member.n]
            self.say(name, control.Published(order.checkpoint))

    def finish(self):
        self.fuse = None
        for _ in range(300):
            self.step("source")
            self.step("sink")
        return self.coordinator.verdict


@settings(max_examples=300)
@given(
    st.booleans(),
    st.randoms(),
    st.dictionaries(st.integers(0, 90), st.sampled_from(["source", "sink", 1, 2, 3]), max_size=4),
)
def test_whoever_dies_and_whenever_each_number_is_published_once(endless, random, crashes):
    simulation = Simulation(endless)
    for step in range(100):
        try:
            if isinstance(victim := crashes.get(step), str):
                simulation.crash(victim)
            elif victim:
                simulation.fuse = victim
            simulation.step(random.choice(["source", "sink"]))
        except Power:
            simulation.boot()
    assert simulation.finish().outcome == "finished"
    assert simulation.published == list(range(TOTAL))


@settings(max_examples=200)
@given(st.randoms(), st.lists(st.integers(0, 80), min_size=2, max_size=2))
def test_incremental_runs_that_are_cut_off_anywhere_publish_each_number_once(random, cuts):
    simulation = Simulation(endless=False, incremental=True)
    for night, steps in enumerate(cuts, start=2):
        for _ in range(steps):
            simulation.step(random.choice(["source", "sink"]))
        simulation.total, simulation.launch = night * TOTAL, Launch(f"night {night}")
        simulation.link.clear()
        simulation.boot()
    assert simulation.finish().outcome == "finished"
    assert simulation.published == list(range(3 * TOTAL))


def test_deaths_without_progress_fail_the_run_by_name():
    simulation = Simulation(endless=False)
    for _ in range(MOST_CRASHES):
        while simulation.coordinator.phase != "running":
            simulation.step("source")
            simulation.step("sink")
        simulation.crash("sink")
    assert simulation.finish().message.startswith("sink died 5 times")


def test_a_member_that_stays_away_fails_the_run_by_name():
    simulation = Simulation(endless=True)
    for _ in range(6100):
        simulation.step("source")
    assert simulation.coordinator.verdict.message.startswith("sink stays away")


def test_a_stored_file_is_read_whole_or_refused_by_name(tmp_path):
    store, checkpoint = Store(tmp_path), Checkpoint("run", 7, states={"a": b"state"})
    store.save(checkpoint)
    assert store.load(Checkpoint) == checkpoint
    file = tmp_path / "checkpoint"
    data = file.read_bytes()
    flipped = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in range(len(data))]
    for damaged in [*flipped, *(data[:at] for at in range(len(data)))]:
        file.write_bytes(damaged)
        with pytest.raises(RunError, match=str(file)):
            store.load(Checkpoint)
    file.write_bytes(data[:8] + bytes([FORMAT_VERSION + 1]) + data[9:])
    with pytest.raises(RunError, match="Upgrade Composer"):
        store.load(Checkpoint)


def test_one_stalled_snapshot_does_not_put_off_the_next_checkpoint_for_long():
    simulation = Simulation(endless=True)
    simulation.now = lambda: -simulation.time  # the time of day may go anywhere
    steps = itertools.cycle(["source", "sink"])
    while simulation.coordinator.phase != "snapshotting":
        simulation.step(next(steps))
    simulation.time += 120
    while not simulation.coordinator.checkpoints:
        simulation.step(next(steps))
    stalled_until = simulation.time
    while simulation.coordinator.phase != "draining":
        simulation.time += 0.1
        for name in ("source", "sink"):
            simulation.say(name, control.Published(simulation.coordinator.ledger.checkpoint.number))
        simulation.coordinator.advance()
    assert simulation.time - stalled_until < LONGEST_INTERVAL


def test_a_run_that_falls_idle_does_not_wait_out_a_stretched_interval(caplog):
    caplog.set_level("INFO")
    roster = Roster(Simulation(endless=True).blueprint)
    seat = roster.seats["sink"] = Seat("", snapshot=control.Snapshot(1, saved=["counts"]), state=bytes(8 << 20))
    pacing = Pacing(roster, 0)
    pacing.note_checkpoint(began=0, now=2, stood_still=2, least_rest=0)
    assert "sink saves all 8 MiB of counts" in caplog.text and "30 s apart" in caplog.text
    assert not pacing.is_due(5)
    for now in range(6, 12):
        seat.beat.counts.received += 1
        assert not pacing.is_due(now)
    assert pacing.is_due(12.1)


def stopping_with(unsaved):
    """An endless run whose stop has been announced, while its source holds that many packets."""
    simulation = Simulation(endless=True)
    while simulation.coordinator.phase != "running":
        simulation.step("source")
        simulation.step("sink")
    simulation.say("source", control.Beat(can_checkpoint=True, unsaved=unsaved))
    simulation.say("sink", control.Beat(can_checkpoint=True, busy_for=3))
    simulation.coordinator.stop()
    simulation.coordinator.advance()
    assert simulation.coordinator.phase == "draining"
    return simulation


@pytest.mark.parametrize(
    ("unsaved", "outcome", "message"),
    [(0, "stopped", ""), (19, "failed", "The stop gave up 19 packets (19 from source). sink is still in a call")],
)
def test_a_stop_that_times_out_fails_with_the_number_of_packets_that_it_gives_up(unsaved, outcome, message):
    simulation = stopping_with(unsaved)
    simulation.time += 101
    simulation.coordinator.advance()
    verdict = simulation.coordinator.verdict
    assert (verdict.outcome, verdict.message.partition(". The next")[0]) == (outcome, message)
    assert simulation.disk[Run].resumable


def test_a_crash_during_the_last_checkpoint_gives_up_what_live_sources_held():
    simulation = stopping_with(7)
    simulation.crash("sink")
    assert simulation.finish().message.startswith("The stop gave up 7 packets")


@pytest.mark.parametrize(("left_out", "outcome"), [(0, "stopped"), (2, "failed")])
def test_after_the_last_checkpoint_only_what_it_left_out_is_given_up(left_out, outcome):
    simulation = stopping_with(7)
    say = simulation.say

    def as_an_inlet(name, report, body=b""):
        if name == "source" and isinstance(report, control.Snapshot):
            report.left_out = left_out
        say(name, report, body)
        say("source", control.Beat(can_checkpoint=True, unsaved=7))  # it has not heard of the commit

    simulation.say = as_an_inlet
    verdict = simulation.finish()
    assert (verdict.outcome, "gave up 2 packets" in verdict.message) == (outcome, bool(left_out))


@pytest.mark.parametrize(("member", "outcome"), [("source", None), ("sink", "failed")])
def test_a_stop_does_not_wait_for_a_sink_whose_server_has_long_been_away(member, outcome):
    run = Simulation(endless=True)
    for name in ("source", "sink") * 3:
        run.step(name)
    run.say(member, control.Beat(can_checkpoint=True, outage=Outage("refused", overdue=True)))
    run.coordinator.advance()
    assert run.coordinator.verdict is None
    run.coordinator.stop()
    run.coordinator.advance()
    assert (run.coordinator.verdict and run.coordinator.verdict.outcome) == outcome


def test_an_outage_during_one_checkpoint_does_not_put_off_the_next():
    simulation = Simulation(endless=True)
    while simulation.coordinator.phase != "running":
        simulation.step("source")
        simulation.step("sink")
    pacing = Pacing(simulation.coordinator.roster, 0)
    pacing.note_checkpoint(0, 0.01, 0.01, 0)
    pacing.note_checkpoint(1, 61, 60, 0)
    assert pacing.is_due(62)
    pacing.note_checkpoint(62, 122, 60, 0)
    assert not pacing.is_due(121 + LONGEST_INTERVAL) and pacing.is_due(122 + LONGEST_INTERVAL)
