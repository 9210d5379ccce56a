"""The connector's part in a change of replicas, with stand-ins that answer at once, and no I/O or real clock."""

import copy
from collections import defaultdict, deque
from types import SimpleNamespace

import pytest

from broker_runtime.data.blueprint import Blueprint, Connection, Node, Scaling
from broker_runtime.engine.connector.coordinator import Coordinator
from broker_runtime.engine.connector.records import Checkpoint, Run
from broker_runtime.engine.connector.rescaling import GIVEN_UP_AFTER
from broker_runtime.engine.connector.world import Launch
from broker_runtime.engine.wire import control
from broker_runtime.engine.wire.frames import Mark


class Crew:
    """source -> work -> sink. Each member's state is its name."""

    def __init__(self, replicas=2, follow=False, **keys):
        self.disk, self.time, self.follow = {Run: Run(), Checkpoint: Checkpoint()}, 0.0, follow
        self.snapshots, self.failing = defaultdict(dict), set()
        nothing = lambda *_: {}  # noqa: E731
        self.letters = SimpleNamespace(
            recover=nothing, stage=nothing, publish=nothing, to_replay=lambda _: [], count=lambda _: 0, fingerprint=""
        )
        self.boot("launch", replicas, **keys)

    def boot(self, launch, replicas, more=(), **keys):
        nodes = [
            Node(container_name="source", kind="broker", uses="x", live=True, fixed="it is a source"),
            Node(container_name="work", kind="brick", uses="x", replicas=replicas, **keys),
            Node(container_name="sink", kind="sink", uses="x"),
        ]
        ways = [Connection(source="source", target="work"), Connection(source="work", target="sink")]
        self.blueprint = Blueprint(name="test", nodes=nodes, connections=ways)
        self.orders, self.starts, self.lives = deque(), {}, defaultdict(int)
        records = copy.deepcopy(list(self.disk.values()))
        self.coordinator = Coordinator(self.blueprint, Launch(launch, follow=self.follow), *records, self)
        self.arrive("source", *nodes[1].members, *more, "sink")
        self.wait(3)

    def now(self):
        return self.time

    monotonic = now

    def new_id(self):
        return "run"

    def save(self, record):
        self.disk[type(record)] = copy.deepcopy(record)

    def send(self, member, order, body=b""):
        self.orders.append((member, order, body))

    def arrive(self, *members):
        for member in members:
            self.lives[member] += 1
            self.coordinator.joined(control.Hello(member, member, control.layout_of(self.blueprint)))

    def say(self, member, report, body=b""):
        self.coordinator.heard(member, report, memoryview(body))

    def wait(self, seconds):
        for _ in range(int(seconds * 10)):
            self.time += 0.1
            self.coordinator.advance()
            while self.orders:
                self.obey(*self.orders.popleft())
                self.coordinator.advance()

    def obey(self, member, order, body):
        match order:
            case control.Welcome(spare=False):
                self.say(member, control.Failed("no GPU") if member in self.failing else control.Ready("same"))
            case control.Start():
                self.starts[member] = order, body
                self.say(member, control.Beat(can_checkpoint=True, changed=True))
            case control.Pause() | control.Repause():
                self.say(member, control.Quiet(order.checkpoint, {}, {}))
            case control.TakeSnapshot():
                keys = {"may_stay": True} | self.snapshots[member]
                self.say(member, control.Snapshot(order.checkpoint, **keys), member.encode())
            case control.Restart():
                self.arrive(member)
            case control.Dismiss():
                self.lives[member] = 0
                self.coordinator.left(member)
        if getattr(order, "publish", False):
            self.say(member, control.Published(order.checkpoint))

    def scale(self, **counts):
        self.coordinator.rescaling.request(counts, "request")
        self.wait(1)
        return self.coordinator.rescaling.answers.get("request")

    @property
    def workers(self):
        assert self.coordinator.phase == "running"
        return self.coordinator.roster.members_of("work")

    @property
    def generation(self):
        return self.disk[Run].generation


def test_the_run_goes_on_until_the_newcomers_are_there_and_the_others_stay_in_their_processes():
    crew = Crew(replicas=1)
    checkpoints = crew.coordinator.checkpoints
    assert crew.scale(work=3) is None
    crew.arrive("work.1")
    crew.wait(3)
    assert crew.workers == ["work"] and crew.coordinator.checkpoints > checkpoints + 2
    crew.arrive("work.2")
    crew.wait(1)
    assert (crew.workers, crew.generation) == (["work", "work.1", "work.2"], 1)
    assert {member for member, (start, _) in crew.starts.items() if start.stays} == {"source", "work", "sink"}
    assert crew.coordinator.rescaling.answers == {"request": ""}


def test_what_the_leavers_had_goes_to_those_that_stay():
    crew = Crew(replicas=3)
    for replica, watermark in enumerate((9, 5, 7)):
        unfinished = [control.Unfinished("work", replica, "A", b"%d" % replica, 1)]
        crew.snapshots[f"work.{replica}"] = {"unfinished": unfinished, "mark": Mark(watermark)}
    crew.snapshots["work.1"]["may_stay"] = False
    assert crew.scale(work=2) == ""
    (first, _), (second, state) = crew.starts["work.0"], crew.starts["work.1"]
    assert (first.stays, first.inherited, second.stays, state) == (True, [b"work.2"], False, b"work.1")
    assert sorted(each.body for each in first.unfinished + second.unfinished) == [b"1", b"2"]
    assert (second.mark, crew.lives["work.1"], crew.lives["work.2"]) == (Mark(5), 2, 0)


@pytest.mark.parametrize(
    ("counts", "refusal"),
    [
        ({"wrok": 2}, 'The run has no component "wrok". Did you mean "work"?'),
        ({"work": 0}, "work can have from 1 to 1000 replicas."),
        ({"work": 1, "source": 2}, "The replicas of source cannot change while it runs: it is a source."),
    ],
)
def test_a_request_is_refused_whole(counts, refusal):
    crew = Crew()
    assert (crew.scale(**counts), crew.workers) == (refusal, ["work.0", "work.1"])


def test_plain_state_that_shows_only_at_the_move_is_refused_and_nobody_goes_back():
    crew = Crew()
    crew.snapshots["work.1"] = {"saved": ["self.total"]}
    crew.coordinator.rescaling.request({"work": 3}, "request")
    crew.arrive("work.2")
    crew.wait(1)
    assert crew.coordinator.rescaling.answers["request"].startswith("work keeps plain state (self.total)")
    assert (len(crew.workers), crew.generation, crew.lives["work.2"]) == (2, 1, 0)


def test_a_newcomer_that_fails_or_dies_or_stays_away_does_not_harm_the_run():
    crew = Crew()
    crew.failing.add("work.2")
    crew.arrive("work.2")
    assert crew.scale(work=3) == "work.2 could not be set up: no GPU"
    crew.coordinator.rescaling.request({"work": 3}, "request")
    for _ in range(3):
        crew.arrive("work.2")
        crew.coordinator.left("work.2")
    crew.orders.clear()
    assert crew.coordinator.rescaling.answers["request"].startswith("work.2 died 3 times")
    crew.scale(work=3)
    crew.wait(121)
    assert crew.coordinator.rescaling.answers["request"].startswith("work.2 does not come")
    assert (len(crew.workers), crew.generation) == (2, 1)


def test_a_count_outlasts_a_connector_and_not_a_launch_unless_it_follows_the_load():
    crew = Crew(replicas=1)
    crew.arrive("work.1")
    crew.scale(work=2)
    crew.wait(2)
    crew.boot("launch", 1, more=["work.1"])
    assert crew.workers == ["work", "work.1"]
    crew.boot("edited", 2)
    assert [crew.starts[member][1] for member in crew.workers] == [b"work", b"work.1"]
    crew.boot("next", 1, scaling=Scaling(1, 4), more=["work.1", "work.2"])
    assert (crew.workers, crew.starts["work.0"][0].inherited) == (["work.0"], [b"work.1"])
    crew.coordinator.rescaling.propose({"work": 3})
    crew.wait(2)
    crew.boot("again", 1, scaling=Scaling(1, 4), more=["work.1", "work.2"])
    assert len(crew.workers) == 3


def test_on_a_cluster_it_follows_members_that_arrive_and_leave():
    crew = Crew(follow=True)
    crew.arrive("work.3", "work.2", "work.5")
    crew.wait(3)
    assert (len(crew.workers), crew.generation) == (4, 1)
    for member in ("work.2", "work.3"):
        crew.say(member, control.Leaving())
    crew.wait(3)
    assert (len(crew.workers), crew.generation, crew.lives["work.3"]) == (2, 1, 0)

    crew.say("work.0", control.Leaving())  # an eviction
    crew.wait(3)
    assert crew.coordinator.roster.absent == ["work.0"]
    crew.arrive("work.0")
    crew.wait(3)
    assert (len(crew.workers), crew.generation) == (2, 2)

    crew.coordinator.left("work.1")  # its node is lost
    crew.wait(GIVEN_UP_AFTER + 3)
    assert (crew.workers, crew.starts["work.0"][0].inherited) == (["work.0"], [b"work.1"])
