import pytest

from broker_runtime.api.types import ANY

TYPED = """
from dataclasses import dataclass
@dataclass
class Day:
    date: str
    temp_max: float
@dataclass
class Place:
    city: str
    date: str
@dataclass
class Whole:
    temp_max: int
def day(packet: Day) -> Day | tuple[Day, str] | None: return packet
def place(packet: Place) -> Place: return packet
def whole(packet: Whole) -> None: pass
def bare(packet: list[float]) -> list[float]: return packet
class Summing:
    def process(self, packet: Day) -> Day: return packet
    def finish(self): return {"total": 1}
"""


@pytest.fixture
def typed(bench):
    bench.write("t.py", TYPED)
    return lambda *names, **days: {"days": bench.DAYS | days} | {name: {"brick": f"t.py:{name}"} for name in names}


def names(type_):
    return [field.name for field in type_.fields]


def test_a_broker_gives_what_its_receivers_take(bench, typed):
    connections = ["days -> day", "days -> place"]
    assert names(bench.plan(typed("day", "place"), connections).blueprint.node("days").gives) == [
        "date",
        "temp_max",
        "city",
    ]
    blueprint = bench.plan(typed("day") | {"out": bench.OUT}, ["days -> day", "days -> out"]).blueprint
    assert names(blueprint.node("days").gives) == ["date", "temp_max", "*"]
    assert blueprint.node("out").takes == ANY


def test_a_sink_takes_the_one_type_that_it_is_sent(bench, typed):
    def taken(*senders):
        plan = bench.plan(typed(*senders) | {"out": bench.OUT}, [f"days -> {name} -> out" for name in senders])
        return plan.blueprint.node("out").takes

    assert taken("day").name == "Day"
    assert taken("day", "place") == taken("Summing") == ANY


def test_a_list_is_a_batch_only_for_process_batch(bench, typed):
    components = typed("bare") | {"same": {"brick": "same.py"}}
    node = bench.plan(components, ["days -> same -> bare"]).blueprint.node("bare")
    assert node.takes.kind == node.gives.kind == "list"


def test_receivers_that_disagree(bench, typed):
    mistake = bench.mistake(typed("day", "whole"), ["days -> day", "days -> whole"])
    assert "days -> whole: whole takes temp_max as int, but it is read as float for another receiver." in mistake


def test_types_that_do_not_fit(bench, typed):
    assert "day -> place: Place.city (str) is needed" in bench.mistake(typed("day", "place"), ["days -> day -> place"])


def test_a_mapped_column_that_is_not_there(bench, typed):
    mistake = bench.mistake(typed("day", mapping={"temp_max": "tempmx"}), ["days -> day"])
    assert mistake.startswith('solution.json:8: components.days.mapping: "tempmx" in "mapping" is not a column')


def test_grouping_and_time_fields_must_be_sent(bench, typed):
    by_city = {"to": "out", "grouping": {"fields": ["cty"]}}
    mistake = bench.mistake(typed("place") | {"out": bench.OUT}, ["days -> place", {"from": "place"} | by_city])
    assert mistake.endswith('What place sends has no field "cty". Did you mean "city"?')
    mistakes = bench.mistakes(typed(event_time="dat") | {"out": bench.OUT}, [{"from": "days"} | by_city])
    assert [mistake.rpartition(" ")[2] for mistake in mistakes] == ['"date"?', '"city"?']


def test_types_from_a_proto_file(bench):
    bench.write("m.proto", 'syntax = "proto3"; message In { string city = 4; } message Out { int32 n = 1; }')
    node = bench.plan(*bench.around("same.py", proto="m.proto", takes="In", gives="Out")).blueprint.node("b")
    assert (node.takes.fields[0].tag, node.gives.name) == (4, "Out")
    mistake = bench.mistake(*bench.around("same.py", proto="m.proto", takes="Inn"))
    assert mistake.endswith('components.b.takes: There is no message "Inn". Did you mean "In"?')
