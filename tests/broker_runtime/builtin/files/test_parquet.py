from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from broker_runtime.data.schema.nanoseconds import nanoseconds_of
from broker_runtime.errors import RunError
from broker_runtime.mapping import table_rows
from tests.broker_runtime.builtin.files.reading import assert_resumes, broker, contents, outcome, packets
from tests.broker_runtime.mapping.declaring import record


@pytest.fixture
def saved(tmp_path):
    def save(columns, **options):
        pq.write_table(pa.table(columns), tmp_path / "data.parquet", **options)
        return tmp_path / "data.parquet"

    return save


def test_values_arrive_unchanged(saved):
    row = {
        "id": 2**53 + 1,
        "price": Decimal("1234567890123456789012345678.0123456789"),
        "at": datetime(2024, 1, 5, 10, tzinfo=UTC),
        "day": date(2024, 1, 5),
        "took": timedelta(seconds=1.5),
        "blob": b"\0\xff",
        "text": "",
        "place": {"lat": 1.5, "tags": ["a"]},
    }
    counts = pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8()))
    file = saved({name: [value, None] for name, value in row.items()} | {"counts": counts})
    assert packets("parquet", file) == [row | {"counts": {"a": 1}}, dict.fromkeys([*row, "counts"])]
    assert [each.type.kind for each in table_rows(broker("parquet", file).describe())] == [
        *("int", "decimal", "datetime", "date", "duration", "bytes", "str", "float", "list", "map")
    ]


def test_nanoseconds_are_kept(saved):
    stamp = pa.timestamp("ns", "Europe/Oslo")
    file = saved({"at": pa.array([1, 1000, None], stamp), "all": pa.array([[7], [], None], pa.list_(stamp))})
    first, second, third = packets("parquet", file)
    assert list(map(nanoseconds_of, (first["at"], second["at"], *first["all"]))) == [1, 1000, 7]
    assert (first["at"].utcoffset(), third) == (timedelta(hours=1), {"at": None, "all": None})


def test_a_bad_value_is_set_aside_with_its_row_number(saved):
    rows, [rejected] = outcome("parquet", saved({"other": [5, 6], "n": [1, None]}), record(id="int"), {"id": 2})
    assert (rows, rejected.where) == ([{"id": 1}], "data.parquet, row 2, column n")
    assert rejected.payload == {"other": 6, "n": None}


def test_resumes_within_and_between_row_groups(saved):
    whole = assert_resumes("parquet", saved({"n": range(12_000)}, row_group_size=5000))
    assert len([chunk for chunk in whole if chunk.packets]) == 5
    assert contents(whole)[0] == [{"n": n} for n in range(12_000)]


def test_partition_folders_are_columns(tmp_path):
    table = pa.table({"n": [1, 2], "year": [2023, 2024], "zip": ["0870", "2000"]})
    pq.write_to_dataset(table, tmp_path, ["year", "zip"])
    (tmp_path / "_SUCCESS").touch()
    assert packets("parquet", tmp_path) == table.to_pylist()


def test_a_file_that_was_cut_short(saved):
    file = saved({"n": [1]})
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(RunError, match=r"data\.parquet cannot be read as Parquet"):
        packets("parquet", file)


def test_sparks_times_do_not_wrap_round_and_impalas_keep_their_nanoseconds(saved):
    far = [datetime(2024, 5, 1), datetime(9999, 12, 31), datetime(1, 1, 1), None]
    columns = {"at": far, "all": [[moment] for moment in far], "fine": pa.array([1, 0, 0, None], pa.timestamp("ns"))}
    rows = packets("parquet", saved(columns, use_deprecated_int96_timestamps=True, store_schema=False))
    assert [(row["at"], *row["all"]) for row in rows] == list(zip(far, far, strict=True))
    assert nanoseconds_of(rows[0]["fine"]) == 1


@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "W", "D", "h", "min", "s"])
def test_pandas_periods_are_their_text(tmp_path, frequency):
    periods = pd.Series([pd.Period("2024-01-31 05:06:07", frequency), pd.Period("1969-07-20", frequency), None])
    periods.astype(f"period[{frequency}]").to_frame("when").to_parquet(tmp_path / "a.parquet")
    assert [row["when"] for row in packets("parquet", tmp_path / "a.parquet")] == [*map(str, periods[:2]), None]


def test_other_periods_are_refused_by_their_column(project):
    pd.DataFrame({"when": pd.period_range("2024", periods=1, freq="Q-MAR")}).to_parquet(project.root / "a.parquet")
    components = {"rows": {"broker": "parquet", "path": "a.parquet"}, "out": {"sink": "stdout"}}
    project.solution(components, ["rows -> out"])
    assert "column when: pandas periods of Q-MAR" in project.compose("run", "solution.json", expect=1).stderr
