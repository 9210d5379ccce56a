import json
import math
from decimal import Decimal
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.errors import RunError
from tests.broker_runtime.builtin.files.reading import assert_resumes, outcome, packets
from tests.broker_runtime.mapping.declaring import list_of, record

ROWS = [{"id": 1, "name": "Zoë"}, {"id": 2**53 + 1, "name": "a\u2028b"}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.fixture
def saved(project):
    return lambda content: project.write("data.json", content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize(
    ("text", "records"),
    [
        (json.dumps(ROWS), ""),
        ("\ufeff" + json.dumps(ROWS, indent="\t").replace("\n", "\r\n"), ""),
        (json.dumps(ROWS).encode("utf-16"), ""),
        (LINES, ""),
        (json.dumps({"skipped": [{"items": 1}], "data": {"n": 2, "items": ROWS}, "next": None}), "data.items"),
        (json.dumps([{"items": ROWS[:1]}, {"items": None}, {"items": ROWS[1:]}]), "items"),
    ],
)
def test_json(saved, text, records):
    assert packets("json", saved(text), records=records) == ROWS


@pytest.mark.parametrize("text", [LINES, "\ufeff" + LINES.replace("\n", "\r\n\r\n").strip(), LINES.encode("utf-16")])
def test_json_lines(saved, text):
    assert packets("jsonl", saved(text), record(id="int", name="str")) == ROWS


def test_a_wrapped_array_is_not_taken_for_one_record(saved):
    file = saved(json.dumps({"data": {"items": ROWS}}))
    with pytest.raises(RunError, match=r'Set "records" to "data\.items"'):
        packets("json", file)
    assert packets("json", file, records=".") == [{"data": {"items": ROWS}}]
    with pytest.raises(RunError, match='Did you mean "items"'):
        packets("json", file, records="data.itmes")


def test_a_lone_object_that_fits_the_receiver_is_one_record(saved):
    takes = record(items=list_of(record(id="int")))
    assert packets("json", saved('{"items": [{"id": 1}]}'), takes) == [{"items": [{"id": 1}]}]


@pytest.mark.parametrize("kind", ["json", "jsonl"])
def test_numbers_keep_their_digits(saved, kind):
    long = Decimal("1234567890123456789012345678.0123456789")
    file = saved(f'{{"price": {long}, "x": 0.10}}\n{{"price": 1.10, "x": NaN}}')
    first, second = packets(kind, file, record(price="decimal", x="float"))
    assert repr(first) == repr(packets(kind, file)[0]) == repr({"price": long, "x": 0.1})
    assert str(second["price"]) == "1.10"
    assert math.isnan(second["x"])


def test_bad_lines_are_set_aside(saved):
    text = '{"id": 1}\n\n{"id": \n{"id": "x"}\n{"other": 1}\n' + "[" * 5000 + '\nnull\n{"id": 1e999}\n{"id": 9}\n'
    rows, rejected = outcome("jsonl", saved(text), record(id="int"))
    assert rows == [{"id": 1}, {"id": 9}]
    assert sorted(each.where for each in rejected) == [f"data.json:{at}" for at in (3, "4, column id", 5, 6, 7, 8)]


def test_a_bad_record_of_an_array_is_set_aside_with_its_line(saved):
    rows, [rejected] = outcome("json", saved(json.dumps([{"id": 1}, {"id": 1.5}], indent=1)), record(id="int"))
    assert (rows, rejected.where) == ([{"id": 1}], "data.json:5, column id")


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("json", '[{"a": 1},\n{"a": 2}', r"data.json:2: this is not valid JSON\. Expecting ',' or '\]' at the end"),
        ("json", '[{"a": 1},\n{"a": 2,,}]', "data.json:2: this is not valid JSON"),
        ("json", '[{"a": 1},', "at the end of the file"),
        ("json", " ", "data.json is empty"),
        ("json", "[" * 100_000, "Nested too deeply"),
        ("json", '["' + "x" * (33 << 20), "limit of 32 MB"),
        ("jsonl", json.dumps(ROWS, indent=2), "Read it with the json broker"),
        ("jsonl", '{"a": "\xfc"}'.encode("cp1252"), 'set "encoding"'),
    ],
    ids=["cut", "comma", "cut after a comma", "empty", "deep", "large", "array", "encoding"],
)
def test_unreadable_files(saved, kind, text, message):
    with pytest.raises(RunError, match=message):
        packets(kind, saved(text))


def test_a_field_that_no_record_has_fails_at_the_start(saved):
    with pytest.raises(RunError, match=r"needs Day\.high \(float\), but data\.json has no such column"):
        packets("jsonl", saved(LINES), record(high="float"))


VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text('a"\\],é😀', max_size=20),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab}", max_size=2), inner, max_size=3),
    max_leaves=5,
)


@given(st.lists(VALUES, max_size=6), st.integers(1, 40), st.sampled_from([None, 1]))
def test_any_array_is_read_back_and_resumed_anywhere(tmp_path_factory, values, block, indent):
    document, lines = (tmp_path_factory.getbasetemp() / name for name in ("any.json", "any.jsonl"))
    document.write_text(json.dumps({"before": values, "at": values}, indent=indent))
    lines.write_text("".join(json.dumps({"v": value}) + "\n" for value in values))
    with (
        mock.patch("broker_runtime.builtin.files.json_reader.BLOCK", block),
        mock.patch("broker_runtime.builtin.files.text.BLOCK", block),
    ):
        assert packets("json", document, records="at") == values
        assert packets("jsonl", lines) == [{"v": value} for value in values]
        assert_resumes("json", document, records="at")
        assert_resumes("jsonl", lines)
