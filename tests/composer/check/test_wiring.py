import contextlib

import msgspec
import pytest

from broker_runtime.data.blueprint import Blueprint, EventTime, OnError, Resources, dump_blueprint
from composer.errors import InvalidSolution

SAME = {"brick": "same.py"}
LIVE = {"brick": "same.py", "live": True}


def first(source, target):
    return {"from": source, "to": target, "first": True}


def test_defaults_of_the_solution_yield_to_a_components_own(bench):
    own = {"env": {"B": "own"}, "resources": {"cpus": 2}, "on_error": {"retries": 3, "backoff": "50ms"}}
    components, connections = bench.around("same.py", system_packages=[], **own)
    components["days"] = bench.DAYS | {"event_time": "date", "lateness": "1m"}
    defaults = {"env": {"A": "1", "B": "2"}, "resources": {"cpus": 1, "memory": "1Ki"}, "system_packages": ["git"]}
    plan = bench.plan(components, connections, replicas=3, base_image="host", metrics_port=9100, **defaults)
    days, brick, _ = plan.blueprint.nodes
    assert (brick.env, brick.resources, brick.on_error) == (
        {"A": "1", "B": "own"},
        Resources(2, 1024),
        OnError(3, 0.05),
    )
    assert [node.replicas for node in plan.blueprint.nodes] == [1, 3, 1]
    assert [part.system_packages for part in plan.parts.values()] == [("git",), (), ("git",)]
    assert (days.event_time, plan.blueprint.metrics_port) == (EventTime("date", 60), 9100)
    assert plan.blueprint.connections[0].grouping is None


@pytest.mark.parametrize(
    ("name", "expected"),
    [("a.b", "cannot name a component"), ("../up", "cannot name"), ("Connector", "coordinates"), ("Out", "share")],
)
def test_names(bench, name, expected):
    connections = ["days -> out", *([f"days -> {name}"] if name.isalpha() else [])]
    assert expected in bench.mistake({"days": bench.DAYS, "out": bench.OUT, name: SAME}, connections)


@pytest.mark.parametrize(
    ("connections", "expected"),
    [
        (["days -> grde -> out"], '"grde" is not a component. Did you mean "grade"?'),
        (["days -> out"], 'grade is not connected. Add "grade -> RECEIVER"'),
        (["days -> out -> grade"], "out is a sink, and sends nothing."),
        (["grade -> days -> out"], "days is a broker, and takes nothing."),
        (["days -> grade -> out", "days -> grade"], "This connection is already made on line"),
        (["days.rows -> grade -> out"], 'days never sends to a port "rows".'),
        (["days -> grade -> out.rows"], "A sink has no ports."),
        (["days -> out", "grade -> grade"], "No packet can reach grade"),
    ],
)
def test_a_wrong_connection_causes_no_other_mistake(bench, connections, expected):
    bench.write("grade.py", "def process(day): return day")
    mistakes = bench.mistakes({"days": bench.DAYS, "grade": {"brick": "grade.py"}, "out": bench.OUT}, connections)
    assert all(expected in mistake for mistake in mistakes), mistakes


def test_each_loop_has_a_back_edge(bench):
    components = {"b": SAME, "a": SAME, "days": bench.DAYS, "c": SAME}
    plan = bench.plan(components, ["b -> a", "days -> a -> b -> c -> c", "a -> c"])
    assert [(it.source, it.target) for it in plan.blueprint.connections if it.back_edge] == [("b", "a"), ("c", "c")]


@pytest.mark.parametrize(
    ("other", "connections", "expected"),
    [
        (LIVE, [first("other", "a"), "days -> a -> b"], "other is live and never ends"),
        (SAME, ["days -> other", first("other", "a"), "days -> a -> b"], "a holds days back"),
        (SAME, ["days -> a -> b", first("b", "a"), "other -> b"], "This input is in a loop"),
        (SAME, [first("days", "a"), "other -> a", first("other", "b"), "days -> b"], "back until this input has ended"),
    ],
)
def test_a_first_input_that_could_never_end(bench, other, connections, expected):
    mistakes = bench.mistakes({"days": bench.DAYS, "other": other, "a": SAME, "b": SAME}, connections)
    assert all(expected in mistake for mistake in mistakes), mistakes


def test_reference_data_is_not_split_among_replicas_unasked(bench):
    components = {"days": bench.DAYS, "table": bench.DAYS, "join": SAME | {"replicas": 2}}
    assert 'Add "grouping": "all"' in bench.mistake(components, ["days -> join", first("table", "join")])
    assert bench.plan(components, ["days -> join", first("table", "join") | {"grouping": "all"}])


def test_a_yielding_inlet_beside_a_live_source(bench):
    bench.write("table.py", "def process(): yield 1")
    components = {"feed": LIVE, "table": {"brick": "table.py"}, "join": SAME}
    assert 'Add "live": true here' in bench.mistake(components, ["feed -> join", "table -> join"])
    assert bench.plan(components, ["feed -> join", first("table", "join")]).blueprint.endless


def test_a_replicated_inlet_must_pick_its_share(bench):
    components = {"b": {"brick": "b.py", "replicas": 2}, "out": bench.OUT}
    bench.write("b.py", "def process(): yield 1")
    assert "would send the same packets" in bench.mistake(components, ["b -> out"])
    bench.write("b.py", "class Brick:\n    def process(self): yield self.context['replica']")
    assert bench.plan(components, ["b -> out"]).blueprint.node("b").replicas == 2


ODD = [None, True, 0, -1, 2**70, 1.5, "", ".", "a:b", "${X}", "${", "*", "[", "x" * 300, [], [None], {}, {"a": {}}]


def test_no_odd_value_causes_a_traceback(bench):
    common = ["replicas", "env", "on_error", "resources", "event_time"]
    keys = {
        "days": [*common, "broker", "path", "mapping", "skip_rows", "storage"],
        "b": ["brick", "options", "files", "include", "proto", "tick"],
        "out": ["sink", "path"],
    }
    cases = [(name, key, value) for name in keys for key in keys[name] for value in ODD]
    for name, key, value in cases:
        components, connections = bench.around("same.py")
        with contextlib.suppress(InvalidSolution):
            plan = bench.plan(components | {name: components[name] | {key: value}}, connections)
            assert msgspec.json.decode(dump_blueprint(plan.blueprint), type=Blueprint) == plan.blueprint
