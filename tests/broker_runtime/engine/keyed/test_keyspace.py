"""Keyed state beside a plain dict, through checkpoints, crashes, undoing, expiry and changes of replicas."""

import copy
import io
import itertools
import random
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy
import pytest

from broker_runtime import KeyedState
from broker_runtime.data.codec.keys import Partitioner, place_of
from broker_runtime.data.codec.packets import encode
from broker_runtime.engine.keyed import disk, keyspace
from broker_runtime.engine.keyed.keyspace import Keyspace
from broker_runtime.engine.keyed.log import Log
from broker_runtime.engine.keyed.manifest import Keying, Share, read_blocks
from broker_runtime.engine.keyed.records import spelling
from broker_runtime.engine.keyed.store import Store
from broker_runtime.errors import RunError

SMALL = 64 << 10


class Replicas:
    """With the connector's part played in memory."""

    def __init__(self, folder, replicas=1, memory=SMALL, fields=("key",), timed=True, kind=KeyedState, **settings):
        self.folder, self.memory, self.fields, self.timed, self.settings = folder, memory, fields, timed, settings
        self.files, self.manifests, self.spaces = defaultdict(bytes), [], []
        self.kind, self.fetched, self.sent, self.clock = kind, 0, 0, 0
        self.start(replicas)

    def append(self, name, block):
        self.files[name] += block
        self.sent += len(block)

    def read(self, part, start):
        file = io.BytesIO(self.files[part.name])
        file.seek(start)
        self.fetched += part.size - start
        return read_blocks(file, part.size)

    def kill(self):
        for store in (space._store for space in self.spaces if space._store._disk):
            store._disk = store._disk.close()

    def start(self, replicas=None):
        self.kill()
        replicas = replicas or len(self.spaces)
        moved = replicas != len(self.manifests)
        self.states, self.spaces = [self.kind(**self.settings) for _ in range(replicas)], []
        for at, state in enumerate(self.states):
            share, folder = Share.of(at, replicas), self.folder / str(at)
            keying = Keying(share, self.fields, self.timed, folder, self.memory, lambda: self.clock)
            self.spaces.append(space := Keyspace({"state": state}, keying))
            space.open(self, str(at), self.manifests if moved else [self.manifests[at]], moved)

    def checkpoint(self):
        self.manifests = [space.snapshot() for space in self.spaces]
        kept = {part.name for manifest in self.manifests for part in manifest.parts}
        self.files = defaultdict(bytes, {name: self.files[name] for name in kept})
        for space in self.spaces:
            space.commit()

    def state_of(self, key):
        [replica] = Partitioner(("key",), len(self.states)).replicas_of([encode({"key": key})])
        return self.states[replica]

    def contents(self):
        items = [item for state in self.states for item in state.items()]
        assert len(items) == len(dict(items)) == sum(map(len, self.states))
        return dict(items)

    def watermark(self, time):
        return [key for space in self.spaces for _, key, _ in space.expire(time)]

    @property
    def stored(self):
        return sum(map(len, self.files.values()))


def change(state, key, action, value):
    if action < 0.5:
        state.setdefault(key, []).append(value)
    elif action < 0.7:
        state[key] = [value]
    elif action < 0.9:
        state.pop(key, None)
    return copy.copy(state.get(key))


def exercise(folder, seed):
    chance, run = random.Random(seed), Replicas(folder, 2, memory=[SMALL, 4 * SMALL, 64 * SMALL][seed % 3])
    model, saved = {}, {}
    for _ in range(60):
        event = chance.choice(["undo", "crash", "move", "iterate", *["checkpoint"] * 4])
        before = copy.deepcopy(model)
        savepoints = [space.savepoint() for space in run.spaces] if event == "undo" else []
        for _ in range(chance.choice([3, 60, 400])):
            key, *how = f"k{chance.randrange(500)}", chance.random(), chance.random()
            assert change(run.state_of(key), key, *how) == change(model, key, *how)
        for space in run.spaces:
            space.tidy()
        if event == "undo":
            model = before
            for space, savepoint in zip(run.spaces, savepoints, strict=True):
                space.undo(savepoint)
        elif event == "iterate":
            for values in itertools.chain(model.values(), *(state.values() for state in run.states)):
                values[:] = values[-1:]
        elif event == "checkpoint":
            run.checkpoint()
            saved = copy.deepcopy(model)
        else:
            run.start(chance.randint(1, 4) if event == "move" else None)
            model = copy.deepcopy(saved)
        if event in ("crash", "move", "undo"):
            assert run.contents() == model
    assert run.contents() == model


@pytest.mark.parametrize("seed", range(3))
def test_it_equals_a_dict_whatever_happens(tmp_path, seed):
    exercise(tmp_path, seed)


def test_without_rocksdb_the_keys_lie_in_sqlite(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "find_spec", lambda _: None)
    exercise(tmp_path, 0)
    assert list(tmp_path.glob("*/records.sqlite"))


def forget_last_block(monkeypatch):
    snapshot = Keyspace.snapshot

    def broken(self):
        with monkeypatch.context() as patch:
            patch.setattr(Log, "send", lambda _: None)
            return snapshot(self)

    monkeypatch.setattr(Keyspace, "snapshot", broken)


def compact_without_copying(monkeypatch):
    scan = Store.scan
    monkeypatch.setattr(Store, "scan", lambda self, prefix=b"": scan(self, prefix) if prefix else iter([{}]))


def move_only_the_first_replica(monkeypatch):
    inherited = keyspace.inherited
    monkeypatch.setattr(keyspace, "inherited", lambda manifests, share: inherited(manifests[:1], share))


def trust_any_working_copy(monkeypatch):
    monkeypatch.setattr(Store, "discard", lambda _: None)


@pytest.mark.parametrize(
    "breakage", [forget_last_block, compact_without_copying, move_only_the_first_replica, trust_any_working_copy]
)
def test_that_exercise_notices_a_broken_part(tmp_path, monkeypatch, breakage):
    breakage(monkeypatch)
    with pytest.raises(AssertionError):
        exercise(tmp_path, 0)


def test_a_checkpoint_costs_what_has_changed_and_the_log_is_pruned(tmp_path):
    run = Replicas(tmp_path, memory=16 * SMALL, default=int)
    [state] = run.states
    state.update(dict.fromkeys(range(5000), 0))
    run.checkpoint()
    whole, costs = run.stored, []
    for turn in range(400):
        before = run.sent
        for key in range(turn % 50 * 100, turn % 50 * 100 + 100):
            state[key] += 1
        run.checkpoint()
        costs.append(run.sent - before)
        assert run.stored < 6 * whole
    assert max(costs) < whole / 5 and sum(costs) > 8 * whole


def test_after_a_crash_only_the_end_of_the_log_is_read(tmp_path):
    run = Replicas(tmp_path, memory=16 * SMALL)
    for first in range(0, 10_000, 500):
        run.states[0].update(dict.fromkeys(range(first, first + 500), "saved"))
        run.checkpoint()
    run.states[0][7] = "lost"
    run.start()
    assert run.fetched < run.stored / 10
    assert run.contents() == dict.fromkeys(range(10_000), "saved")


def test_a_damaged_working_copy_is_made_anew(tmp_path):
    run = Replicas(tmp_path)
    run.states[0].update(dict.fromkeys(range(1000), 1))
    run.checkpoint()
    run.kill()
    for file in (tmp_path / "0").iterdir():
        file.write_text("nonsense" * 100)
    run.start()
    assert run.contents() == dict.fromkeys(range(1000), 1)


def test_what_the_brick_still_holds_is_saved_again(tmp_path):
    run = Replicas(tmp_path, default=lambda: {"seen": []})
    [state] = run.states
    whole, part = state["whole"], state["part"]["seen"]
    for key in range(2000):
        state[key]["seen"].append(key)
    run.checkpoint()
    assert set(state.entries.touched) == {"whole", "part"}
    whole["more"] = 1
    part.append(2)
    run.checkpoint()
    run.start()
    assert (run.states[0]["whole"], run.states[0]["part"]) == ({"seen": [], "more": 1}, {"seen": [2]})


def test_memory_is_bounded_with_no_checkpoint_and_within_one_call(tmp_path):
    run, shared = Replicas(tmp_path), {"a": "setting"}
    [state], [space] = run.states, run.spaces
    for key in range(5000):
        state[key] = [shared, "x" * 100]
        assert len(state.entries.touched) + len(space._store._recent) < 300
    assert all(len(state.entries._visited) < 300 for _ in state.values())


KEYS = [
    [1, 1.0, True, Decimal(1), numpy.int64(1), numpy.float32(1), numpy.True_],
    [0.5, Decimal("0.50")],
    [0, -0.0],
    [-1],
    [2**70, float(2**70)],
    [float("inf"), Decimal("Infinity")],
    ["1", numpy.str_("1")],
    [b"1"],
    [None],
    [("a", 1), ("a", 1.0)],
    [("a", "b")],
    [("ab",)],
    [date(2026, 1, 1)],
    [datetime(2026, 1, 1)],
    [datetime(2026, 1, 1, tzinfo=UTC), datetime(2026, 1, 1, 1, tzinfo=timezone(timedelta(hours=1)))],
]


def test_equal_keys_are_one_key(tmp_path):
    assert len({spelling(key) for alike in KEYS for key in alike}) == len(KEYS)
    run = Replicas(tmp_path, default=int)
    for key in itertools.chain(*KEYS):
        run.states[0][key] += 1
        run.checkpoint()
    assert [run.states[0][alike[0]] for alike in KEYS] == list(map(len, KEYS))


@pytest.mark.parametrize("replicas", [2, 3, 7])
def test_a_replica_owns_the_keys_that_are_routed_to_it(replicas):
    keys = [*range(-50, 200), *map(str, range(200)), 0.5, None, b"x", date(2026, 1, 1)]
    routed = Partitioner(("key",), replicas).replicas_of([encode({"key": key}) for key in keys])
    for key, share in zip(keys, (Share.of(at, replicas) for at in routed), strict=True):
        assert share.low <= place_of(key) < share.high


def test_another_replicas_key_fails_the_run_even_if_the_brick_catches_that(tmp_path):
    run = Replicas(tmp_path, 2, default=int)
    run.state_of("a")["a", "any", 1] += 1
    with pytest.raises(RunError, match=r"total.* belongs to another replica. Packets are grouped by key"):
        [state["total"] for state in run.states]
    with pytest.raises(RunError, match="another replica"):
        run.checkpoint()


def test_what_cannot_be_kept_is_named(tmp_path):
    run = Replicas(tmp_path)
    with pytest.raises(TypeError, match="In state, NaN cannot be a key"):
        run.states[0][float("nan")] = 1
    with pytest.raises(TypeError, match="object cannot be a key"):
        run.states[0][object()] = 1
    run.states[0]["fine"] = defaultdict(lambda: 1)
    run.states[0]["rows"] = (row for row in "abc")
    with pytest.raises(RunError, match=r"state\[.rows.\] cannot be saved"):
        run.checkpoint()


@pytest.mark.parametrize("seed", range(2))
def test_each_key_expires_once_and_neither_early_nor_late(tmp_path, seed):
    chance, run = (
        random.Random(seed),
        Replicas(tmp_path, 2, [SMALL, 64 * SMALL][seed % 2], expire_after=32, on_expire=max),
    )
    used, saved, now, sizes = {}, ({}, 0), 0, []
    for _ in range(400):
        now += chance.choice([1, 1, 1, 3, 50 * (chance.random() < 0.1)])
        for space in run.spaces:
            space.note_event_time(now)
        for key in (now * 3 + chance.randrange(100) for _ in range(20)):
            run.state_of(key)[key] = used[key] = now
        for key in run.watermark(now):
            assert used.pop(key) + 32 < now
        assert all(now <= at + 32 + 2 for at in used.values())
        if (event := chance.random()) < 0.3:
            run.checkpoint()
            saved = dict(used), now
            sizes.append(run.stored)
        elif event < 0.35:
            run.start(chance.randint(1, 3))
            used, now = dict(saved[0]), saved[1]
    assert run.contents() == used
    assert max(sizes) < run.sent / 4


def test_by_the_clock_iterating_keeps_no_key_alive_and_expiry_can_be_added_later(tmp_path):
    run = Replicas(tmp_path, timed=False)
    run.states[0].update(old=[], used=[])
    run.checkpoint()
    run.settings = {"expire_after": "1m", "on_expire": max}
    run.start()
    run.clock = 50
    assert (run.states[0]["used"], len(run.contents()), run.watermark(None)) == ([], 2, [])
    run.clock = 61
    assert run.watermark(None) == ["old"]


def test_a_key_of_a_packet_without_a_time_counts_from_the_next_watermark(tmp_path):
    run = Replicas(tmp_path, expire_after=10, on_expire=max)
    run.watermark(0)
    run.spaces[0].note_event_time(None)
    run.states[0]["a"] = 1
    run.checkpoint()
    assert [run.watermark(time) for time in (1000, 1009, 1011)] == [[], [], ["a"]]
