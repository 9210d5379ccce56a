"""A folder of Parquet files reads as one dataset, through partitions, new columns and crashes."""

from contextlib import closing, suppress
from datetime import date
from decimal import Decimal

import duckdb
import pyarrow.parquet as pq
import pytest

from broker_runtime.builtin.sinks.parquet import ParquetSink
from broker_runtime.engine.staging import whole_files
from broker_runtime.engine.staging.files import StagingArea
from broker_runtime.errors import RunError
from composer.testing.conformance import SinkConformance, records
from tests.broker_runtime.builtin.files.reading import packets
from tests.broker_runtime.builtin.sinks.support import start_sink, store


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


@pytest.fixture
def at(lake):
    return {"path": str(lake)}


def in_duckdb(lake, columns="*"):
    return duckdb.sql(f"select {columns} from '{lake}/**/*.parquet' order by all").fetchall()


def published(lake):
    return [row for file in sorted(lake.glob("**/*.parquet")) for row in pq.ParquetFile(file).read().to_pylist()]


def crash(sink):
    """Unlike `close`, it publishes nothing."""
    sink.output.files.segments.close()


class TestPartitions(SinkConformance):
    plugin = ParquetSink

    def settings(self):
        return {"path": str(self.folder / "lake"), "partition_by": "id"}

    def published(self):
        found = packets("parquet", self.folder / "lake") if published(self.folder / "lake") else []
        return sorted(found, key=lambda row: row["id"])


def test_partitions_come_back_with_their_values_and_types(at, lake):
    codes = ["01234", "12", "a/b=c %", "", None, "..", "née"]
    rows = [{"n": n, "day": date(2024, 1, 1 + n % 2), "code": code} for n, code in enumerate(codes)]
    [long] = store("parquet", at | {"partition_by": ["day", "code"]}, [*rows, rows[0] | {"code": "x" * 300}])
    assert long.cause == "code: this value cannot be the name of a folder"
    assert sorted(path.name for path in lake.iterdir()) == ["day=2024-01-01", "day=2024-01-02"]
    assert sorted(packets("parquet", lake), key=lambda row: row["n"]) == rows
    assert in_duckdb(lake, "n, day, code") == [tuple(row.values()) for row in rows]


def test_more_partitions_than_can_be_open_or_wait(at, lake, monkeypatch):
    monkeypatch.setattr("broker_runtime.builtin.parquet.drafts.BUFFERED_BYTES", 100)
    rows = [{"n": n, "key": n % 40} for n in range(120)]
    store("parquet", at | {"partition_by": "key"}, rows[:60], rows[60:])
    assert in_duckdb(lake, "n, key") == [tuple(row.values()) for row in rows]


def test_a_finite_run_replaces_the_partitions_but_nobody_elses_files(at, lake):
    at |= {"partition_by": "key"}
    store("parquet", at, [{"n": 1, "key": "a"}, {"n": 2, "key": "b"}])
    store("parquet", at, [{"n": 3, "key": "b"}], run_id="second")
    assert (in_duckdb(lake), [path.name for path in lake.iterdir()]) == ([(3, "b")], ["key=b"])
    (lake / "key=b/part-00000-spark.snappy.parquet").touch()
    with pytest.raises(RunError, match="was not written by a parquet sink"):
        store("parquet", at, run_id="third")


def test_partitions_that_would_break_the_dataset_are_refused(at):
    with pytest.raises(RunError, match='Did you mean "day"'):
        store("parquet", at | {"partition_by": "dya"}, [{"n": 1, "day": "x"}])
    store("parquet", at | {"partition_by": "day"}, [{"n": 1, "day": "x"}], run_id="second")
    with pytest.raises(RunError, match="is partitioned by day"):
        store("parquet", at | {"mode": "append"}, run_id="third")


@pytest.mark.parametrize("endless", [False, True])
def test_earlier_files_follow_the_columns_as_they_change(at, lake, endless):
    nights = [{"n": 1, "day": None}, {"n": 2, "day": date(2024, 1, 1)}, {"n": 2.5, "price": Decimal("1.5")}, {"n": 3}]
    for number, row in enumerate(nights):
        assert store("parquet", at | {"mode": "append"}, [row], run_id=f"run{number}", endless=endless) == []
    expected = [{"n": None, "day": None, "price": None} | row for row in nights]
    assert pq.read_table(lake).to_pylist() == expected
    assert in_duckdb(lake) == [tuple(row.values()) for row in expected]


def test_a_type_that_a_published_value_does_not_fit_is_not_taken(at, lake):
    store("parquet", at | {"mode": "append"}, [{"n": 2**53 + 1}])
    [rejected] = store("parquet", at | {"mode": "append"}, [{"n": 0.5}, {"n": 1}], run_id="second")
    assert (rejected.payload, published(lake)) == ({"n": 0.5}, [{"n": 2**53 + 1}, {"n": 1}])


def test_earlier_files_stay_as_they_are_on_request(at, lake):
    for number, row in enumerate([{"a": 1}, {"b": 2}]):
        store("parquet", at | {"mode": "append", "rewrite_earlier": False}, [row], run_id=f"run{number}")
    assert published(lake) == [{"a": 1}, {"a": None, "b": 2}]


@pytest.mark.parametrize("goes_on", [True, False], ids=["resumed", "abandoned"])
def test_a_crash_at_any_step_of_publishing_doubles_nothing(tmp_path, monkeypatch, goes_on):
    def dying(step):
        def call(*arguments):
            left[0] -= 1
            if left[0] < 0:
                raise KeyboardInterrupt
            return step(*arguments)

        return call

    def place_singly(area, moves, place=StagingArea.place):
        for move in moves:
            dying(place)(area, [move])

    for steps in range(12):
        at, left = {"path": str(lake := tmp_path / str(steps)), "partition_by": "key", "mode": "append"}, [steps]
        store("parquet", at, [{"n": 0, "key": "a"}], run_id="earlier")
        sink = start_sink("parquet", at)
        sink.write([{"n": 1, "key": "a", "new": 1}, {"n": 2, "key": "b"}])
        receipt = sink.stage()
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(StagingArea, "place", place_singly)
            for name in "store", "delete", "note":
                patch.setattr(StagingArea, name, dying(getattr(StagingArea, name)))
            sink.publish(receipt)
        crash(sink)
        with closing(
            start_sink("parquet", at, receipt if goes_on else None, run_id="run1" if goes_on else "new")
        ) as sink:
            sink.publish(receipt if goes_on else sink.stage())
        assert in_duckdb(lake, "n") == ([(0,), (1,), (2,)] if goes_on or steps else [(0,)])
        assert not list(lake.glob(".*"))
    assert left[0] > 0


def test_rows_wait_until_their_file_is_large(at, lake):
    with closing(start_sink("parquet", at | {"file_size": "20kB"}, endless=True)) as sink:
        for start in range(0, 12_000, 200):
            sink.write(records(start, start + 200))
            sink.publish(sink.stage())
        sizes = [file.stat().st_size for file in lake.glob("*.parquet")]
    assert len(sizes) > 2 and all(18_000 <= size < 26_000 for size in sizes)
    assert published(lake) == records(0, 12_000)


def test_rows_wait_until_the_oldest_is_old_also_through_a_crash(at, lake, monkeypatch):
    at |= {"file_age": "1h"}
    sink = start_sink("parquet", at, endless=True)
    sink.write(records(0, 2))
    sink.publish(receipt := sink.stage())
    crash(sink)
    with closing(start_sink("parquet", at, receipt, endless=True, published=True)) as sink:
        sink.write(records(2, 3))
        sink.publish(sink.stage())
        assert (published(lake), sink.is_due()) == ([], False)
        monkeypatch.setattr(whole_files.time, "time", lambda: receipt["oldest"] + 3600)
        assert sink.is_due()
        sink.publish(sink.stage())
        assert (published(lake), len(list(lake.glob("*.parquet"))), sink.is_due()) == (records(0, 3), 1, False)


def test_a_fresh_start_publishes_what_a_crashed_run_was_holding(at, lake):
    sink = start_sink("parquet", at | {"file_age": "1h"}, endless=True)
    sink.write(records(0, 2))
    sink.publish(sink.stage())
    sink.write(records(2, 3))  # in no checkpoint
    sink.stage()
    crash(sink)
    start_sink("parquet", at, endless=True, run_id="fresh").close()
    assert published(lake) == records(0, 2)
