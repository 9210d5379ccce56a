"""Timers beside a sorted list, through checkpoints, crashes, undoing and changes of replicas."""

import random
from types import SimpleNamespace

import pytest

from broker_runtime.engine.keyed.timed import TimedState
from tests.broker_runtime.engine.keyed.test_keyspace import SMALL, Replicas

KEEPER = SimpleNamespace(note=lambda: None, resume=lambda notes: None)


@pytest.mark.parametrize("memory", [SMALL, 64 * SMALL])
def test_each_timer_comes_once_and_in_its_turn(tmp_path, memory):
    chance, run = random.Random(memory), Replicas(tmp_path, 2, memory, kind=TimedState, keeper=KEEPER)
    model, saved = {}, {}
    for now in range(40):
        event, before = chance.choice(["undo", "crash", "move", "write ahead", *["checkpoint"] * 4]), dict(model)
        savepoints = [space.savepoint() for space in run.spaces]
        for key in (chance.randrange(1000) for _ in range(chance.choice([5, 900]))):
            model[run.state_of(key).timers.add(chance.randrange(now - 3, now + 20), (key,))] = (key,)
        for timer in chance.sample(sorted(model), len(model) // 10):
            run.state_of(model[timer][0]).timers.cancel(timer, model.pop(timer))
        for state in run.states:
            state.timers.write_ahead() if event == "write ahead" else None
            due = sorted(it for it in model.items() if it[0][0] <= now and state.entries.owns(it[1]))
            assert list(state.timers.take(now)) == due
        model = {timer: key for timer, key in model.items() if timer[0] > now}
        if event == "undo":
            model = before
            for space, savepoint in zip(run.spaces, savepoints, strict=True):
                space.undo(savepoint)
        elif event == "checkpoint":
            run.checkpoint()
            saved = dict(model)
        elif event != "write ahead":
            run.start(chance.randint(1, 4) if event == "move" else None)
            model = dict(saved)
        assert sum(len(state.timers) for state in run.states) == len(model)
