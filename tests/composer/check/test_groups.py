"""What `validate` makes of `together`."""

from types import SimpleNamespace

import pytest

from broker_runtime.engine.connector.records import Load
from broker_runtime.engine.wire.control import Beat, Times
from composer.build.codegen.stage import stage
from composer.build.images.recipe import recipes
from composer.deploy.description.solution import describe_solution
from composer.workflows.suggesting import group_notes

CHAIN = ["days -> a -> b -> out"]


def components(bench, a=None, b=None):
    bricks = {"a": {"brick": "same.py", **(a or {})}, "b": {"brick": "same.py", **(b or {})}}
    return {"days": bench.DAYS, **bricks, "out": bench.OUT}


def test_a_group_is_one_image_and_one_service_for_each_replica(bench):
    a = {"env": {"TOKEN": "${TOKEN}"}, "system_packages": ["git"], "resources": {"cpus": 1}}
    b = {"system_packages": ["jq"], "resources": {"cpus": 0.5}}
    group = {"components": ["days", "a", "b", "out"], "replicas": 2}
    plan = bench.plan(components(bench, a, b), CHAIN, together=[group])
    found = recipes(plan, stage(plan, bench.root / "build"), bench.root / "build", {})
    assert (list(found), found["a"].part.system_packages) == (["a", "connector"], ("git", "jq"))
    connector, first, second = describe_solution(plan, {name: name for name in found}).services
    assert [(it.member, it.image, it.resources.cpus) for it in (first, second)] == [
        ("a.0", "a", 1.5),
        ("a.1", "a", 1.5),
    ]
    assert ("TOKEN" in second.variables, "TOKEN" in connector.variables) == (True, False)
    assert [{getattr(it, "setting", "") for it in service.volumes} - {""} for service in (first, second)] == [
        {"days/path", "out/path"},
        set(),
    ]


def test_the_mapper_of_a_connection_joins_its_group(bench):
    connections = ["days -> a", {"from": "a", "to": "b", "mapping": {"town": "city"}}, "b -> out"]
    plan = bench.plan(components(bench), connections, together=[["a", "b"]])
    assert plan.blueprint.housemates("b") == ["a", "b", "a-to-b"]


@pytest.mark.parametrize(
    ("a", "b", "together", "said"),
    [
        ({}, {}, [["a", "outs"]], 'together[0]: "outs" is not a component. Did you mean "out"?'),
        ({}, {}, [["a", "b"], ["b", "out"]], "together[1]: b is named twice."),
        ({}, {}, ["a", "b"], "Expected a list"),
        ({"base_image": "one"}, {"base_image": "other"}, None, 'one "base_image", but a has "one", b has "other".'),
        ({"env": {"MODE": "1"}}, {"env": {"MODE": "2"}}, None, "one environment, but a and b differ in MODE."),
        ({}, {"env": {"TZ": "UTC"}}, None, "b and a differ in TZ."),
        ({"brick": "seeds.py"}, {"brick": "seeds.py"}, None, "a seeds a random generator that b would draw from too."),
        ({"replicas": {"max": 3}}, {}, None, 'cannot follow the load: it runs "together" with others.'),
    ],
)
def test_what_cannot_be_joined_is_named(bench, a, b, together, said):
    bench.write("seeds.py", "import random\nrandom.seed(1)\ndef process(packet): return packet")
    assert said in bench.mistakes(components(bench, a, b), CHAIN, together=together or [["a", "b"]])[0]


def test_a_source_that_cannot_read_again_stays_apart(bench):
    bench.write("live.py", "def process(adapter): adapter.emit({})")
    flow = {"live": {"brick": "live.py", "live": True}, "out": bench.OUT}
    said = bench.mistake(flow, ["live -> out"], together=[["live", "out"]])
    assert "live cannot read its packets again, so another component's crash would lose some." in said


def test_conflicting_requirements_are_named(bench):
    flow = components(bench, {"requirements": ["six==1.16.0"]}, {"requirements": ["six==1.15.0"]})
    said = bench.mistake(flow, CHAIN, together=[["a", "b"]])
    assert "The requirements of a, b conflict. Make them agree, or split the group." in said
    assert "six==1.15.0" in said


@pytest.mark.parametrize(("slowest", "suggested"), [(1e-6, '"together": [["a", "b"]]'), (1e-3, None)])
def test_the_summary_suggests_a_group_where_links_take_the_time(bench, slowest, suggested):
    bench.write("keeps.py", "KEPT = []\ndef process(packet):\n    KEPT[:] = [packet]\n    return packet")
    flow = components(bench, b={"brick": "keeps.py"}) | {"c": {"brick": "same.py"}}
    loads = {name: Load(seconds_each=slowest if name == "a" else 5e-7) for name in flow}
    member = SimpleNamespace(beat=Beat(times=Times(total=10)))
    status = SimpleNamespace(members={"a": member}, loads=loads, bottleneck="a")
    notes = group_notes(bench.plan(flow, ["days -> a -> b -> c -> out"]), status)
    assert [suggested in note for note in notes] == [True] * bool(suggested)


@pytest.mark.parametrize(
    ("model", "link", "group", "replies"),
    [
        ({}, {}, ["api", "model", "out"], 3),
        ({"replicas": 2}, {}, ["api", "model", "out"], 1),
        ({}, {"grouping": "all"}, ["api", "model", "out"], 1),
        ({"replicas": 3}, {}, ["api", "out"], 1),
        ({}, {}, ["api", "model"], 1),
    ],
)
def test_a_reply_runs_in_each_process_only_where_a_stream_then_keeps_its_order(bench, model, link, group, replies):
    api = {"broker": "endpoint", "port": 8080, "replicas": 3}
    served = {"api": api, "model": {"brick": "same.py", **model}, "out": {"sink": "reply"}}
    connections = ["api -> model", {"from": "model", "to": "out", **link}]
    plan = bench.plan(served, connections, together=[{"components": group, "replicas": 3}])
    assert plan.blueprint.node("out").replicas == replies
