"""`run --limit` and `peek`."""

import json
import subprocess

import pytest

from broker_runtime.data.codec.loads import load_of
from broker_runtime.engine.member.peeking import LASTS, MOST, Peeking
from composer.check.planning import load
from composer.errors import InvalidSolution, UsageError
from composer.workflows.peek import peek
from composer.workflows.sites import Where
from composer.workflows.trial import trial_plan
from tests.support import wait_until

POLLED = """
    cursor = 0

    def process():
        global cursor
        for _ in range(7):
            cursor += 1
            yield {"n": cursor, "key": "${KEY}"}
"""
COUNTING = """
    seen = 0

    def process(row):
        global seen
        seen += 1
        return {**row, "seen": seen}
"""


def files_of(project):
    files = (file for file in project.root.rglob("*") if file.is_file() and "solution.json.trial" not in file.parts)
    return {file: file.read_bytes() for file in files}


def test_a_trial_ends_and_leaves_the_real_run_as_it_was_and_a_peek_shows_that_run(project):
    project.write("polled.py", POLLED)
    project.write("counting.py", COUNTING)
    components = {
        "polled": {"brick": "polled.py", "poll": "0.05s"},
        "counting": {"brick": "counting.py"},
        "out": {"sink": "jsonl", "path": "out.jsonl"},
    }
    project.solution(components, ["polled -> counting -> out"])
    with project.start("run", "solution.json", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        try:
            wait_until(lambda: (project.root / "out.jsonl").exists() and (project.root / "out.jsonl").read_text())
            peeked = project.compose("peek", "solution.json", "counting", "--count", "3").stdout.splitlines()
        finally:
            run.terminate()
    numbers = [json.loads(line)["seen"] for line in peeked]
    assert len(numbers) == 3 and numbers == sorted(set(numbers))
    assert not list(project.root.rglob("peek-*"))
    assert "is not running" in project.compose("peek", "solution.json", "counting", expect=1).stderr
    before = files_of(project)

    said = project.compose("run", "solution.json", "--limit", "100").stderr

    tried = project.jsonl(".composer/solution.json.trial/out/out.jsonl")
    assert [(row["n"], row["seen"]) for row in tried] == [(n, n) for n in range(1, 101)]
    assert "out wrote .composer/solution.json.trial/out/out.jsonl" in said
    assert files_of(project) == before


def test_each_kind_of_source_gives_its_first_packets(project):
    project.write("rows.csv", "n\n" + "".join(f"{n}\n" for n in range(50_000)))
    project.write(
        "sources.py",
        """
        import itertools, time

        def fast():
            yield from ({"n": n} for n in itertools.count())

        def stuck(adapter):
            for n in range(40):
                adapter.emit_new_packet({"n": n})
            time.sleep(1000)

        def short():
            yield {"n": 0}
        """,
    )
    sources = {name: {"brick": f"sources.py:{name}", "live": True} for name in ("fast", "stuck", "short")}
    sources["rows"] = {"broker": "csv", "path": "rows.csv"}
    sinks = {f"{name}-out": {"sink": "sql", "url": f"sqlite:///{name}.db", "table": "t"} for name in sources}
    project.solution(sources | sinks, [f"{name} -> {name}-out" for name in sources])

    said = project.compose("run", "solution.json", "--limit", "40").stderr

    for name in sources:
        expected = [{"n": n} for n in range(1 if name == "short" else 40)]
        assert project.jsonl(f".composer/solution.json.trial/out/{name}-out.jsonl") == expected
    assert not list(project.root.glob("*.db")) and "go nowhere" not in said


def test_a_trial_shares_nothing_with_servers(project):
    project.write("b.py", "def process(row, folder): return row")
    components = {
        "kafka": {"broker": "kafka", "servers": "127.0.0.1:1", "topic": "t", "group": "real"},
        "mqtt": {"broker": "mqtt", "url": "mqtt://127.0.0.1:1", "topic": "$share/real/a/#", "client_id": "real"},
        "b": {"brick": "b.py", "outputs": {"folder": "real"}},
        "hook": {"sink": "webhook", "url": "http://127.0.0.1:1/real"},
        "lake": {
            "sink": "csv",
            "path": "s3://real/days.tsv.gz",
            "storage": {"endpoint_url": "http://127.0.0.1:1/real"},
        },
    }
    file = project.solution(components, ["kafka -> b -> hook", "mqtt -> b -> lake"], state="s3://real/state")

    blueprint = trial_plan(load(file), 5).blueprint

    assert "real" not in repr(blueprint).replace(str(project.root), "")
    assert blueprint.node("lake").settings["path"].endswith("/out/lake.tsv.gz")
    with pytest.raises(InvalidSolution, match="Run it without --limit"):
        trial_plan(load(project.solution({"in": {"broker": "endpoint"}, "out": {"sink": "reply"}}, ["in -> out"])), 5)


def test_a_peek_samples_a_fast_stream_and_ends_by_itself():
    clock = [0.0]
    peeking = Peeking(lambda: clock[0])
    peeking.note("A", load_of([0]))
    peeking.remind("A")
    for port, packets in (("A", [b"abc"]), ("B", [2]), ("A", {"n": list(range(100))}), ("A", [3])):
        peeking.note(port, load_of(packets))
    [report] = peeking.reports()

    assert report.packets[:2] == ['"3 bytes"', '{"n": 0}']
    assert (len(report.packets), report.passed_over) == (MOST, 102 - MOST)
    clock[0] = LASTS
    peeking.note("A", load_of([4]))
    assert not list(peeking.reports())


@pytest.mark.parametrize(
    ("sender", "said"), [("bb", 'Did you mean "b"'), ("b", "b.cold, b.hot"), ("out", "Peek at one of its senders")]
)
def test_a_peek_at_nothing(project, sender, said):
    file = project.solution({"b": {"brick": "b.py"}, "out": {"sink": "stdout"}}, ["b.hot -> out", "b.cold -> out"])

    with pytest.raises(UsageError, match=said):
        next(peek(file, sender, Where()))
