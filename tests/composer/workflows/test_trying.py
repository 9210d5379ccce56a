"""`run --limit` and `peek`."""

import pytest

from composer.check.planning import load
from composer.errors import InvalidSolution
from composer.workflows.trial import trial_plan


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
