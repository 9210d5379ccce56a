import pytest

from broker_runtime.builtin.bricks.catalogue import READY_MADE
from composer.check.planning import plan
from composer.errors import InvalidSolution
from composer.spec.json_schema import schema_of
from tests.conftest import REPOSITORY

ROWS = {"broker": "csv", "path": "rows.csv", "event_time": "at"}
OUT = {"sink": "jsonl", "path": "out.jsonl"}
CHAIN = ["rows -> it -> out"]
BOTH = ["rows -> it.left", "rows -> it.right", "it -> out"]


def window(**options):
    return {"brick": "tumbling-window", "options": {"key": "sensor", "size": "1m", **options}}


def planned(project, it, connections, **more):
    project.write("rows.csv", "at,sensor,value\n1,007,2.5\n")
    return plan(project.solution({"rows": ROWS, "it": it, "out": OUT, **more}, connections))


@pytest.mark.parametrize(
    ("it", "connections", "message"),
    [
        (window(sise="1m"), CHAIN, 'Did you mean "size"?'),
        (window(size="soon"), CHAIN, "Expected a duration"),
        (window(size=0), CHAIN, '"size" must be a duration above zero'),
        (window(key="sensr"), CHAIN, 'no field "sensr". Did you mean "sensor"?'),
        (window(key="${KEY}"), CHAIN, "cannot hold a variable"),
        (window(aggregates={"m": "avg(value)"}), CHAIN, 'such as "mean(value)"'),
        (window(aggregates={"m": "mean(valeu)"}), CHAIN, 'Did you mean "value"?'),
        (window(aggregates={"end": "count"}), CHAIN, '"end" twice'),
        (window() | {"tick": 1}, CHAIN, 'no use for "tick"'),
        (window() | {"brick": "tumbling_window"}, CHAIN, 'Did you mean "tumbling-window"?'),
        (window(), ["rows -> out", "it -> out"], "Nothing feeds it"),
        (window(), ["rows -> it", "it.lat -> out"], 'Did you mean "late"?'),
        (window(slide="2m") | {"brick": "sliding-window"}, CHAIN, 'no longer than "size"'),
        (window() | {"replicas": 2}, [{"from": "rows", "to": "it", "grouping": "all"}, "it -> out"], "groups by its"),
        ({"brick": "join", "options": {"key": "sensor"}}, CHAIN, "Write it.left or it.right"),
        ({"brick": "splitter", "options": {"fields": {"x": ["at"]}}}, CHAIN, 'The port "x" is not connected'),
        ({"brick": "collator", "options": {"fields": {"v": "row.value"}}}, CHAIN, 'Did you mean "rows"?'),
        (window(), [{"from": "rows", "to": "it", "mapping": {"v": "valeu"}}, "it -> out"], 'Did you mean "value"?'),
    ],
)
def test_a_mistake_is_named_with_its_mend(project, it, connections, message):
    with pytest.raises(InvalidSolution) as caught:
        planned(project, it, connections)
    assert message in str(caught.value)


def test_what_would_grow_or_mix_without_end_is_refused(project):
    project.write("live.py", "def process(adapter):\n    adapter.emit_new_packet({})\n")
    live, join = {"brick": "live.py"}, {"brick": "join", "options": {"key": "sensor"}}
    with pytest.raises(InvalidSolution, match='Add "event_time": "FIELD" to live'):
        planned(project, window(), [*CHAIN, "live -> it"], live=live)
    with pytest.raises(InvalidSolution, match="would hold every packet of an endless input"):
        planned(project, join, [*BOTH, "live -> it.left"], live=live)
    with pytest.raises(InvalidSolution, match="The replicas of copy change the order"):
        planned(
            project, {"brick": "collator"}, [*CHAIN, "rows -> copy -> it"], copy={"brick": "splitter", "replicas": 2}
        )


def test_replicas_are_grouped_by_the_key_and_time_is_followed_through_a_mapping(project):
    connections = [{"from": "rows", "to": "it", "mapping": {"when": "at"}}, "it -> out"]
    blueprint = planned(project, window(size="${SIZE}") | {"replicas": 3}, connections).blueprint
    assert [(it.source, it.grouping, it.fields) for it in blueprint.inputs("it")] == [
        ("rows-to-it", "fields", ("sensor",))
    ]
    assert blueprint.node("it").settings["wiring"]["times"] == {"A": "when"}


def test_the_users_own_module_comes_first(project):
    project.write("join.py", "def process(packet):\n    return packet\n")
    assert planned(project, {"brick": "join"}, CHAIN).parts["it"].entry.module == "join"


def test_every_option_is_described_and_documented():
    page = (REPOSITORY / "docs/ready-made-bricks.md").read_text()
    for name, brick in READY_MADE.items():
        assert f"`{name}`" in page
        for option, schema in schema_of(brick.options)["properties"].items():
            assert schema["description"] and f"`{option}`" in page


def test_split_map_collate_and_join_in_one_run(project):
    project.write("rows.csv", "code,price\n" + "".join(f"{n:03},{n}\n" for n in range(200)))
    project.write("names.jsonl", '{"code": "007", "name": "seven"}\n')
    project.write(
        "tax.py",
        """
        from dataclasses import dataclass

        @dataclass
        class Item:
            id: str
            net: float
            rate: float = 0.5

        def process(item: Item):
            return {"code": item.id, "tax": item.net * item.rate}
        """,
    )
    components = {
        "rows": {"broker": "csv", "path": "rows.csv"},
        "names": {"broker": "jsonl", "path": "names.jsonl"},
        "tax": {"brick": "tax.py"},
        "collate": {"brick": "collator", "options": {"key": "code"}, "replicas": 2},
        "name": {"brick": "join", "options": {"key": "code", "how": "left"}},
        "out": OUT,
    }
    mapped = {"from": "rows", "to": "tax", "mapping": {"id": "code", "net": "price"}}
    first = {"from": "names", "to": "name.right", "first": True}
    project.solution(components, [mapped, first, "rows -> collate", "tax -> collate -> name.left", "name -> out"])
    project.compose("run", "solution.json")
    assert sorted(project.jsonl("out.jsonl"), key=lambda row: row["code"]) == [
        {"code": f"{n:03}", "price": n, "tax": n / 2, "name": "seven" if n == 7 else None} for n in range(200)
    ]
