import pytest

from composer.check.planning import plan
from tests.broker_runtime.engine.recovery.local import running
from tests.support import wait_until

BRICKS = """
    import os, time

    def rows():
        yield from range(1, 6)

    def stream(adapter):
        yield 1
        while not os.path.exists("more"):
            time.sleep(0.02)
        yield from range(2, 6)
        while not adapter.terminated:
            time.sleep(0.02)

    def side(n, name, drops=0, raises=0):
        if n == raises:
            raise ValueError("not this one")
        return None if n == drops else {name: n}
"""
FORKED = ["rows -> a -> pairs -> out", "rows -> b -> pairs"]


def write(project, source="rows", a=None, b=None, connections=FORKED, **more):
    project.write("bricks.py", BRICKS)
    components = {
        "rows": {"brick": f"bricks.py:{source}", "live": source == "stream"},
        "a": {"brick": "bricks.py:side", "options": {"name": "a", **(a or {})}},
        "b": {"brick": "bricks.py:side", "options": {"name": "b", **(b or {})}},
        "pairs": {"brick": "collator"},
        "out": {"sink": "jsonl", "path": "out.jsonl"},
    }
    return project.solution(components | more, connections)


@pytest.mark.parametrize(
    ("a", "b", "said"),
    [
        ({"drops": 2}, {}, "pairs: pairs packets by order, but got 1 more from b than from a"),
        ({"raises": 2}, {"raises": 4}, "set a packet aside, after which pairs would pair the wrong ones"),
    ],
)
def test_a_finite_run_publishes_no_shifted_pair(project, a, b, said):
    assert said in project.compose("run", write(project, a=a, b=b), expect=1).stderr
    assert not (project.root / "out.jsonl").exists()


def test_an_endless_run_publishes_the_pairs_before_a_drop_and_none_after(project):
    write(project, "stream", a={"drops": 2})
    with running(project) as run:
        wait_until(lambda: (project.root / "out.jsonl").exists() and project.jsonl("out.jsonl"))
        project.write("more", "")
        assert run.wait(60) == 1
    assert project.jsonl("out.jsonl") == [{"a": 1, "b": 1}]
    assert "so its pairs may be shifted" in (project.root / "log.txt").read_text()


@pytest.mark.parametrize(
    ("connections", "more", "in_step", "guarded"),
    [
        (FORKED, {}, True, "a b"),
        (
            ["rows -> copy", "copy.x -> a -> pairs -> out", "copy.y -> b -> pairs"],
            {"copy": {"brick": "splitter"}},
            True,
            "a b",
        ),
        (
            ["rows -> a -> pairs -> out", "other -> b -> pairs"],
            {"other": {"brick": "bricks.py:rows"}},
            False,
            "a b other rows",
        ),
    ],
)
def test_only_copies_of_one_stream_must_keep_in_step(project, connections, more, in_step, guarded):
    blueprint = plan(write(project, connections=connections, **more)).blueprint
    assert blueprint.node("pairs").settings["wiring"].get("in_step", False) == in_step
    assert sorted(node.name for node in blueprint.nodes if node.paired_by) == guarded.split()
