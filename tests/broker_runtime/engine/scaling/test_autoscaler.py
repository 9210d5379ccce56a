"""The autoscaler against a model of a chain of steps, a second at a time."""

import random
from itertools import pairwise

import pytest

from broker_runtime.data.blueprint import Blueprint, Connection, Node, Scaling
from broker_runtime.engine.connector.autoscaler import Autoscaler
from broker_runtime.engine.connector.records import Load
from broker_runtime.system.machine import Room

MIB = 1 << 20
FOUR_CORES = Room(4)


def simulate(steps, seconds, offered=lambda _: 1e6, room=FOUR_CORES, fixed=(), cpu=0.01, servers=1e9):
    """`steps` are the seconds that each takes, and `cpu` their share on a processor. Returns each move, with its time.

    The first step calls something that can take `servers` calls at a time.
    """
    names = ["source", *steps]
    nodes = [Node(container_name=name, kind="brick", uses="x") for name in names]
    for node in nodes[1:]:
        node.scaling = None if node.name in fixed else Scaling(1, 32)
    ways = [Connection(source=a, target=b) for a, b in pairwise(names)]
    blueprint, autoscaler, moves = Blueprint(name="", nodes=nodes, connections=ways), Autoscaler(), [(0, {})]
    noise = random.Random(5)
    for now in range(seconds):
        counts = {name: blueprint.node(name).replicas for name in steps}
        crowd = {name: max(1, cpu * count / room.cores) for name, count in counts.items()}
        crowd[names[1]] *= max(1, counts[names[1]] / servers)
        each = {name: steps[name] * crowd[name] * noise.uniform(0.9, 1.1) for name in steps}
        rate = min(offered(now), *(counts[name] / each[name] for name in steps))
        loads = {"source": Load(blocked=1 - rate / offered(now), rate=rate)}
        for name in steps:
            busy, cores = rate * each[name] / counts[name], rate * steps[name] * cpu
            loads[name] = Load(busy=busy, seconds_each=each[name], rate=rate, cores=cores, memory=100 * MIB)
        if counts := autoscaler.decide(now, now - moves[-1][0], blueprint, loads, room):
            blueprint = blueprint.scaled(counts)
            moves.append((now, {name: blueprint.node(name).replicas for name in steps}))
    return moves[1:]


def test_all_steps_get_what_the_slowest_can_use_in_one_move_and_keep_it():
    [(at, counts)] = simulate({"a": 0.005, "b": 0.08, "c": 0.02}, 3600)
    assert at <= 3 and counts["b"] == 32 and 2 < counts["a"] <= 4 and 8 < counts["c"] <= 14


def test_nothing_grows_past_what_a_fixed_step_lets_through():
    moves = simulate({"a": 0.08, "b": 0.02}, 3600, fixed=["b"])
    assert len(moves) == 1 and 4 < moves[0][1]["a"] <= 7


def test_a_step_that_computes_gets_no_more_replicas_than_there_are_cores():
    assert [counts for _, counts in simulate({"a": 0.05}, 3600, cpu=1)] == [{"a": 4}]


def test_it_grows_only_into_free_memory():
    assert simulate({"a": 0.08}, 4, room=Room(4, 500 * MIB))[0][1] == {"a": 5}
    assert not simulate({"a": 0.08}, 60, room=Room(4, 100 * MIB))


@pytest.mark.parametrize("offered", [5, 10, 11, 12, 25, 47, 100, 300])
def test_a_steady_load_with_noise_is_met_and_then_left_alone(offered):
    moves = simulate({"a": 0.08}, 3600, offered=lambda _: offered)
    assert len(moves) <= 2 and all(at < 600 for at, _ in moves)
    assert offered * 0.08 <= (moves[-1][1]["a"] if moves else 1) <= offered * 0.08 * 2 + 1


def test_it_shrinks_a_minute_after_the_load_has_gone():
    moves = simulate({"a": 0.08}, 600, offered=lambda now: 200 if now < 100 else 2)
    assert moves[-1] == (160, {"a": 1})


def test_bursts_soon_stop_moving_it():
    moves = simulate({"a": 0.08}, 7200, offered=lambda now: 200 if now % 200 < 50 else 2)
    assert moves[-1][0] < 1000 and moves[-1][1]["a"] > 16


def test_replicas_that_only_crowd_a_server_are_taken_back():
    moves = simulate({"a": 0.08}, 7200, servers=4)
    assert moves[0][1] == {"a": 32} and moves[1][0] < 20 and 3 <= moves[1][1]["a"] <= 5
    assert len(moves) <= 10
