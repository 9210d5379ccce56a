import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.api.types import ANY, Type
from broker_runtime.errors import RunError
from broker_runtime.mapping import REST, Mapper, as_rows, match, source_table, table_of_records, table_rows
from composer.spec.proto_files import message_type
from tests.broker_runtime.mapping.declaring import list_of, of, record
from tests.conftest import INPUTS

DAY = record(date="str", high="float")
STOP = record("Stop", id="int", place=record("Place", lat="float", lon="float"))


def mapped(target, mapping=None, **columns):
    chunk = Mapper(target, mapping or {}).columns({name: [value] for name, value in columns.items()})
    assert not chunk.rejected
    return as_rows(chunk.packets)[0]


def problems(columns, target, mapping=None):
    return match(source_table(columns, "days.csv"), target, mapping or {}).problems


def test_names_match_despite_case_spaces_and_underscores():
    assert mapped(record(temp_max="float"), **{" Temp Max": "1.5", "other": "x"}) == {"temp_max": 1.5}


def test_an_exact_name_beats_a_loose_one():
    assert mapped(record(id="int"), ID="1", id="2") == {"id": 2}


@pytest.mark.parametrize("mapping", [{"place.lat": "a"}, {"2.1": "A"}, {"Place.LAT": 2}, {"2.1": "2"}])
def test_a_mapping_goes_by_name_position_or_tag(mapping):
    assert mapped(STOP, mapping, id="1", a="2", place_lon="3") == {"id": 1, "place": {"lat": 2.0, "lon": 3.0}}


@pytest.mark.parametrize(
    "columns",
    [
        {"lat": "2", "lon": "3"},
        {"place.lat": "2", "place.lon": "3"},
        {"place": '{"lat": 2, "lon": 3}'},
        {"Place": {"LAT": 2, "lon": 3, "height": 0}},
    ],
)
def test_nested_fields_are_found_by_name(columns):
    assert mapped(STOP, id="1", **columns) == {"id": 1, "place": {"lat": 2.0, "lon": 3.0}}


def test_a_nested_record_that_may_be_none_is_so_where_all_its_cells_are_empty():
    target = record(place=Type("record", nullable=True, fields=STOP.fields[1].type.fields))
    chunk = Mapper(target, {}).columns({"lat": ["", "1", "1"], "lon": ["", "", "2"]})
    assert chunk.packets == {"place": [None, {"lat": 1.0, "lon": 2.0}]}
    assert [each.where for each in chunk.rejected] == ["column lon"]


def test_a_mapping_reaches_into_nested_values():
    mapping = {"place.lat": "geo.coordinates.2", "id": "meta.id"}
    packet = mapped(STOP, mapping, geo={"coordinates": [0, 2]}, meta={"id": 1}, place={"lon": 3})
    assert packet == {"id": 1, "place": {"lat": 2.0, "lon": 3.0}}


def test_a_repeated_message_gets_one_element_from_each_row():
    target = record(rows=list_of(record("Row", x="int", tags=list_of("str"))))
    assert [(row.tag, row.name) for row in table_rows(target)] == [("1.1", "rows.x"), ("1.2", "rows.tags")]
    assert mapped(target, x="1", tags="[a, b]") == {"rows": [{"x": 1, "tags": ["a", "b"]}]}


def test_unnamed_columns_fill_the_fields_in_order():
    assert mapped(STOP, column_1="1", column_2="2", column_3="3") == {"id": 1, "place": {"lat": 2.0, "lon": 3.0}}


def test_an_untyped_receiver_gets_renamed_columns_in_their_places():
    assert list(mapped(ANY, {"high": "b"}, a=1, b=2, c=3).items()) == [("a", 1), ("high", 2), ("c", 3)]
    assert mapped(ANY, {"a": "b", "b": "a"}, a=1, b=2) == {"a": 2, "b": 1}
    assert mapped(ANY, {"place.lat": "a"}, a=1) == {"place": {"lat": 1}}


def test_typed_and_untyped_receivers_both_get_their_names():
    target = record(temp_max="float", **{REST: "any"})
    assert mapped(target, **{"Temp Max": 1, "wind": 2}) == {"temp_max": 1.0, "Temp Max": 1, "wind": 2}


def test_bare_and_dict_receivers():
    assert mapped(of("float"), x="1.5") == 1.5
    assert mapped(of("float"), {"value": "y"}, x="1", y="2") == 2.0
    assert mapped(Type("map", key=of("str"), item=of("int")), x="1", y="2") == {"x": 1, "y": 2}


def test_an_empty_cell_leaves_a_field_to_its_default():
    chunk = Mapper(record(a="int", b="int", c="int", optional="bc"), {}).columns({"a": ["1", "2"], "b": ["", "3"]})
    assert chunk.packets == [{"a": 1}, {"a": 2, "b": 3}]


def test_a_missing_column_is_named_with_its_mend():
    assert problems(["date", "highest"], DAY) == [
        "The receiver needs Day.high (float), but days.csv has no such column.\n"
        'Its columns are date, highest. Add "mapping": {"high": "highest"} to the broker.'
    ]


@pytest.mark.parametrize(
    ("columns", "target", "mapping", "problem"),
    [
        (
            ["date", "temp"],
            DAY,
            {"high": "tmp"},
            '"tmp" in "mapping" is not a column of days.csv. Did you mean "temp"?',
        ),
        (["date", "high"], DAY, {"hihg": "high"}, '"hihg" in "mapping" is not a field of Day. Did you mean "high"?'),
        (["date", "temp"], DAY, {"temp": "high"}, 'The field comes first: write {"high": "temp"}.'),
        (["date", "temp"], DAY, {"high": 0}, "count from 1 to 2"),
        (["date", "HIGH", "High"], DAY, {}, 'fits both "HIGH" and "High"'),
        (["id", "a"], STOP, {"place": "a", "place.lat": "a"}, "fills place twice"),
        (["a"], record(x="int", optional="x"), {}, "No field of Day (x) is a column"),
        (["a", "b"], of("int"), {}, "takes one int"),
        (
            {"date": of("str"), "high": of("datetime")},
            DAY,
            {},
            'Day.high is float, but "high" in days.csv holds datetime',
        ),
        ({"id": of("int"), "place": record(lat="float")}, STOP, {}, "needs Stop.place.lon"),
    ],
)
def test_a_mapping_that_cannot_work(columns, target, mapping, problem):
    assert problem in problems(columns, target, mapping)[0]


def test_columns_that_lack_a_field_fail_the_run():
    with pytest.raises(RunError, match=r"needs Day\.high"):
        Mapper(DAY, {}).columns({"date": []})


def test_records_stand_alone_and_keep_their_order():
    records = [{"a": 1, "b": 2}, {"A": 3}, {"b": 4}, {"a": "x"}, {"b": None, "a": 5}, [6, 7]]
    chunk = Mapper(record(a="int", b="int?"), {}).records(records, lambda row: f"line {row + 1}")
    assert chunk.packets == [{"a": 1, "b": 2}, {"a": 3, "b": None}, {"a": 5, "b": None}, {"a": 6, "b": 7}]
    assert [(each.payload, each.where) for each in chunk.rejected] == [
        ({"b": 4}, "line 3"),
        ({"a": "x"}, "line 4, column a"),
    ]


def test_a_record_may_lack_what_is_optional():
    def packets(target, mapping, records):
        return as_rows(Mapper(target, mapping).records(records).packets)

    assert packets(ANY, {"b": "a"}, [{"a": 1}, {"c": 2}]) == [{"b": 1}, {"c": 2}]
    assert packets(record(a="int", optional="a"), {}, [{"a": 1}, {}]) == [{"a": 1}, {}]
    assert packets(record(a="int?"), {"a": "x.y"}, [{"x": {"y": 1}}, {"x": None}, {}]) == [
        {"a": n} for n in (1, None, None)
    ]


def test_the_source_table_of_a_sample():
    table = table_of_records([{"a": 1, "b": {"c": [{"d": "x"}]}}, {"a": 1.5}])
    assert [(row.tag, row.name, row.type.kind) for row in table_rows(table)] == [
        ("1", "a", "float"),
        ("2.1.1", "b.c.d", "str"),
    ]


JSON = st.recursive(
    st.none() | st.integers() | st.text("1a", max_size=2),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["id", "ID", "place", "lat", "lon"]), inner)
    ),
    max_leaves=6,
)


@given(st.lists(JSON, max_size=6), st.sampled_from([STOP, of("int"), list_of("int"), record(id="int?"), Type("map")]))
def test_every_record_becomes_a_packet_or_a_dead_letter(records, target):
    together = Mapper(target, {}).records(records)
    alone = [packet for each in records for packet in as_rows(Mapper(target, {}).records([each]).packets)]
    assert as_rows(together.packets) == alone
    assert len(alone) + len(together.rejected) == len(records)


def test_every_input_message_gives_a_target_table():
    assert count_target_tables(INPUTS) == 3


def test_so_does_every_input_message_of_the_samples(samples):
    assert count_target_tables(samples) > 20


def count_target_tables(folder):
    tables = 0
    for file in sorted(folder.rglob("*.proto")):
        for message in set(
            re.findall(r"^\s*rpc\s+\w+\s*\(\s*(?:stream\s+)?(\w+)\s*\)", file.read_text(), re.MULTILINE)
        ):
            target = message_type(file, message)
            rows = table_rows(target)
            found = match(
                source_table([f"c{index}" for index in range(len(rows))]),
                target,
                {row.tag: at for at, row in enumerate(rows, 1)},
            )
            assert not found.problems, (file, message)
            assert [".".join(pair.target) for pair in found.pairs] == [row.name for row in rows]
            tables += 1
    return tables
