from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, NotRequired, TypedDict
from zoneinfo import ZoneInfo

import numpy
import pandas
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.typing import NDArray

from broker_runtime.data.codec.batches import batch_form, columns_of, item_of
from broker_runtime.data.codec.columns import decode_columns, encode_columns, length, take, to_rows
from broker_runtime.data.codec.packets import Unencodable, decode, encode

NUMPY = dict[str, numpy.ndarray]
FORMS = [NUMPY, pandas.DataFrame, pyarrow.RecordBatch]
CELLS = [
    st.integers(-(2**63), 2**63 - 1),
    st.integers(2**63, 2**64 - 1),
    st.floats(),
    st.booleans(),
    st.text(),
    st.binary(),
    st.dates(),
    st.datetimes().map(lambda moment: moment.replace(fold=0)),
    st.timedeltas(timedelta(days=-9999), timedelta(days=9999)),
    st.lists(st.integers(0, 9), max_size=2),
]


@st.composite
def tables(draw):
    kinds = draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=3))
    cells = {f"column {n}": kind | st.none() if draw(st.booleans()) else kind for n, kind in enumerate(kinds)}
    return draw(
        st.lists(st.fixed_dictionaries(cells).map(lambda row: dict(sorted(row.items()))), min_size=1, max_size=4)
    )


def linked(columns):
    return decode_columns(encode_columns(columns))


def through(annotation, rows):
    return to_rows(linked(columns_of(batch_form(annotation).from_rows(rows))))


@pytest.mark.parametrize("annotation", FORMS)
@given(rows=tables())
def test_a_batch_brick_that_returns_its_batch_changes_nothing(annotation, rows):
    assert repr(through(annotation, rows)) == repr(rows)


@pytest.mark.parametrize("annotation", FORMS)
@pytest.mark.parametrize(
    "values",
    [
        [2**53 + 1, None],
        [Decimal("1.10"), None],
        [datetime(2024, 5, 17, tzinfo=ZoneInfo("Asia/Tokyo")), None],
        [{"a": 1}, {"a": 2}],
        [pandas.Timestamp(1), None],
        [pandas.Timestamp(1, tz="Asia/Tokyo"), pandas.Timestamp(1000, tz="Asia/Tokyo")],
        [pandas.Timedelta(1), None],
    ],
)
def test_awkward_columns_survive(annotation, values):
    rows = decode(encode([{"x": value} for value in values]))
    assert encode(through(annotation, rows)) == encode(rows)


@pytest.mark.parametrize("values", [[2**53 + 1, 0.5], [2**70, 1], [1, "a"], [True, 2], [date.min, datetime.max]])
def test_a_mixed_column_holds_objects_or_is_refused(values):
    rows = [{"x": value} for value in values]
    assert repr(through(NUMPY, rows)) == repr(through(pandas.DataFrame, rows)) == repr(rows)
    with pytest.raises(ValueError, match='The field "x" does not fit a column'):
        through(pyarrow.RecordBatch, rows)


def test_times_in_several_zones_keep_their_zones_in_pandas():
    rows = [{"x": datetime(2024, 5, 17, tzinfo=zone)} for zone in (UTC, ZoneInfo("Asia/Tokyo"), None)]
    assert encode(through(pandas.DataFrame, rows)) == encode(rows)


@pytest.mark.parametrize("annotation", FORMS)
def test_a_missing_field_is_none(annotation):
    assert through(annotation, [{"a": 1}, {"b": 2}]) == [{"a": 1, "b": None}, {"a": None, "b": 2}]


@pytest.mark.parametrize("annotation", FORMS)
def test_numeric_columns_stay_arrays(annotation):
    columns = {dtype: numpy.arange(3).astype(dtype) for dtype in ("i8", "u1", "f4", "?", "M8[ns]", "m8[s]")}
    returned = linked(columns_of(batch_form(annotation).from_columns(linked(columns))))
    for name, column in columns.items():
        numpy.testing.assert_array_equal(returned[name], column, strict=True)
        assert returned[name].flags.writeable


def test_images_stack_into_one_column_and_come_apart_again():
    rows = [{"image": numpy.full((2, 2), number, "u1")} for number in range(3)]
    assert batch_form(NUMPY).from_rows(rows)["image"].shape == (3, 2, 2)
    assert encode(through(NUMPY, rows)) == encode(through(pandas.DataFrame, rows)) == encode(rows)


def test_without_numpy_columns_are_lists(monkeypatch):
    monkeypatch.setattr("broker_runtime.data.arrays.has_numpy", lambda: False)
    assert linked({"a": numpy.array([1, 2]), "b": numpy.array(["x", "y"])}) == {"a": [1, 2], "b": ["x", "y"]}


class Readings(TypedDict):
    id: NDArray[numpy.int32]
    value: NDArray[numpy.float64]
    note: NotRequired[numpy.ndarray]


def test_a_typed_dict_of_arrays_picks_and_casts_its_columns():
    form = batch_form(Readings)
    batch = form.from_rows([{"id": 1, "value": None, "more": 1}, {"id": 2, "value": 3, "more": 1}])
    assert {name: column.dtype for name, column in batch.items()} == {"id": "i4", "value": "f8"}
    numpy.testing.assert_array_equal(batch["value"], [numpy.nan, 3])
    for row in ({"value": 1}, {"id": 1.5, "value": 1}, {"id": 2**40, "value": 1}, {"id": None, "value": 1}):
        with pytest.raises(ValueError, match='The field "id"'):
            form.from_rows([row])


def test_lists_are_no_tables():
    assert [batch_form(annotation) for annotation in (list[int], Any, dict)] == [None] * 3
    assert [item_of(annotation) for annotation in (list[int], list, Any)] == [int, Any, Any]
    assert [columns_of(result) for result in (None, [{"a": 1}], {"mean": 1.0, "counts": numpy.ones(2)})] == [None] * 3


def test_the_keys_of_a_groupby_become_columns():
    frame = pandas.DataFrame({"key": ["a", "a", "b"], "x": [1, 2, 3]})
    assert to_rows(columns_of(frame.groupby("key").agg(["sum"]))) == [
        {"key": "a", "x_sum": 3},
        {"key": "b", "x_sum": 3},
    ]
    assert to_rows(columns_of(frame[frame.x > 2])) == [{"key": "b", "x": 3}]


def test_labels_in_an_unnamed_index_become_a_column():
    frame = pandas.DataFrame({"x": [1, 2, 3]}).agg(["min", "max"])
    assert to_rows(columns_of(frame)) == [{"index": "min", "x": 1}, {"index": "max", "x": 3}]


def test_faulty_tables_are_named():
    with pytest.raises(ValueError, match="a has 1, b has 2"):
        columns_of({"a": [1], "b": numpy.ones(2)})
    with pytest.raises(ValueError, match='two columns named "a"'):
        columns_of(pandas.DataFrame([[1, 2]], columns=["a", "a"]))
    with pytest.raises(Unencodable, match=r'"a\[1\]" has the type object'):
        encode_columns({"a": [1, object()]})


def test_take_keeps_values_and_order():
    first = {"a": numpy.array([2**53 + 1, 2]), "b": ["x", "y"]}
    assert to_rows(take(first, [1, 0])) == to_rows(first)[::-1]
    assert [length(take(first, rows)) for rows in ([], slice(1, None))] == [0, 1]


def test_arrow_arrays_travel_with_their_own_types():
    columns = {
        "x": pyarrow.array([0.5, None, 2], pyarrow.float32()),
        "day": pyarrow.array([2**30, 0, 1], pyarrow.date32()),
    }
    tail = take(columns, slice(1, 3))
    assert decode_columns(encode_columns(columns)) == columns
    assert decode_columns(encode_columns(tail)) == tail
    assert [row["x"] for row in to_rows(tail)] == [None, 2.0]


@pytest.mark.parametrize("shapes", [(4, 4), (4, 5)])
def test_a_table_of_large_packets_never_holds_a_view_of_them(shapes):
    packets = [encode({"name": "a", "image": numpy.arange(size)}) for size in shapes]
    form = batch_form(dict[str, numpy.ndarray])
    assert form.from_large([encode({"nested": {"image": numpy.arange(4)}})]) is None
    if (table := form.from_large(packets)) is not None:
        assert (table["image"].tolist(), table["image"].flags.owndata) == ([[0, 1, 2, 3]] * 2, True)
    assert (table is None) == (shapes == (4, 5))
