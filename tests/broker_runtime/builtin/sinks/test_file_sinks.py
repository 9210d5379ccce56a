import csv
import errno
import io
import json
import math
import os
import uuid
from contextlib import closing, suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker_runtime.builtin.sinks.csv import CsvSink
from broker_runtime.builtin.sinks.jsonl import JsonLinesSink
from broker_runtime.builtin.sinks.stdout import StdoutSink
from broker_runtime.encoding.csv_text import CsvText
from broker_runtime.engine.staging import appending, replacing, segments
from broker_runtime.errors import RunError
from composer.testing.conformance import TABLE, SinkConformance, records
from tests.broker_runtime.builtin.sinks.support import start_sink, store


def lines(path):
    return list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []


def table(path):
    rows = csv.DictReader(io.StringIO(path.read_text() if path.exists() else ""))
    return [row | {"id": int(row["id"])} for row in rows]


READERS = {"jsonl": lines, "csv": table}


class TestJsonLines(SinkConformance):
    plugin = JsonLinesSink

    def settings(self):
        return {"path": str(self.folder / "new/out")}

    def published(self):
        return lines(self.folder / "new/out")


class TestCsv(TestJsonLines):
    plugin = CsvSink

    def published(self):
        return table(self.folder / "new/out")


class TestStdout(SinkConformance):
    plugin = StdoutSink

    @pytest.fixture(autouse=True)
    def _capture(self, capsys):
        self.capsys = capsys

    def settings(self):
        return {}

    def published(self):
        return list(map(json.loads, self.capsys.readouterr().out.splitlines()))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def at(out):
    return {"path": str(out)}


def test_json_keeps_every_value(at, out):
    values = [
        (2**70, 2**70),
        (Decimal("0.10"), "0.10"),
        (math.nan, "NaN"),
        ({"a": [None, -math.inf, 2**70]}, {"a": [None, "-Infinity", 2**70]}),
        (b"\xff", "/w=="),
        (datetime(2024, 1, 2, tzinfo=UTC), "2024-01-02T00:00:00Z"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (np.array([[1.5, np.nan]]), [[1.5, "NaN"]]),
        (np.array([1], "M8[ns]"), ["1970-01-01T00:00:00.000000001"]),
        (np.float32("inf"), "Infinity"),
        (None, None),
    ]
    assert store("jsonl", at, *([value] for value, _ in values)) == []
    assert lines(out) == [written for _, written in values]


@pytest.mark.parametrize("name", ["jsonl", "csv"])
def test_columns_and_packets_give_the_same_bytes(tmp_path, name):
    columns = {"n": np.arange(2), "x": np.array([0.1, np.nan]), "d": [date(2024, 1, 1), None], "v": np.eye(2)}
    packets = [{name: column[row] for name, column in columns.items()} for row in range(2)]
    store(name, {"path": str(tmp_path / "rows")}, packets, packets)
    with closing(start_sink(name, {"path": str(tmp_path / "columns")})) as sink:
        sink.write(packets)
        assert sink.write_columns(columns) == []
        sink.publish(sink.stage())
    assert (tmp_path / "rows").read_bytes() == (tmp_path / "columns").read_bytes()


def test_csv_cells(at, out):
    values = [
        "=1+1",
        " @x",
        "-2+3",
        "-5",
        "+4912",
        "-",
        -1.5,
        Decimal("-2"),
        "",
        None,
        math.nan,
        [1, "a"],
        timedelta(1),
    ]
    store("csv", at, [{"=h": value, "n": 1} for value in values])
    cells = [line.removesuffix(",1") for line in out.read_text().splitlines()]
    assert cells == [
        "'=h,n",
        "'=1+1",
        "' @x",
        "'-2+3",
        "-5",
        "+4912",
        "-",
        "-1.5",
        "-2",
        '""',
        "",
        "NaN",
        '"[1,""a""]"',
        "P1D",
    ]


@given(st.lists(st.tuples(st.text(), st.floats(allow_nan=False), st.integers()), min_size=1), st.sampled_from(",;\t"))
def test_csv_reads_back(rows, delimiter):
    text = CsvText(delimiter, escape_formulas=False).rows([list(column) for column in zip(*rows, strict=True)]).decode()
    found = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    assert [(words, float(ratio), int(count)) for words, ratio, count in found] == rows


@pytest.mark.parametrize(("settings", "endless"), [({"columns": ["a", "b"]}, False), ({}, True)])
def test_a_csv_row_with_a_field_that_cannot_be_added_is_set_aside(at, out, settings, endless):
    rejected = store("csv", at | settings, [{"a": 1, "b": 2}, {"b": 3, "c": 4}, {"b": 5}], endless=endless)
    assert out.read_text() == "a,b\n1,2\n,5\n"
    assert rejected[0].payload == {"b": 3, "c": 4} and '"columns"' in rejected[0].cause


def test_appended_csv_rows_follow_the_published_header(at, out):
    out.write_text("name,id\nx,9")
    store("csv", at, [{"id": 1, "name": "y"}], adding=True, takes=TABLE)
    assert out.read_text() == "name,id\nx,9\ny,1\n"
    with pytest.raises(RunError, match="rows with colour cannot be added"):
        start_sink("csv", at | {"columns": ["colour"]}, endless=True, run_id="other")


@pytest.mark.parametrize(("name", "text"), [("jsonl", ""), ("csv", "id,name\n")])
def test_an_empty_result_replaces_the_file_and_keeps_its_mode(at, out, name, text):
    out.write_text("old")
    out.chmod(0o600)
    store(name, at, takes=TABLE)
    assert (out.read_text(), out.stat().st_mode & 0o777, list(out.parent.iterdir())) == (text, 0o600, [out])


@pytest.mark.parametrize("name", ["jsonl", "csv"])
@pytest.mark.parametrize("rotates", [False, True])
def test_a_crash_at_any_byte_of_an_append_doubles_nothing(tmp_path, monkeypatch, name, rotates):
    write_all = appending.write_all
    for budget in range(0, 90, 3):
        out, left = tmp_path / f"out{budget}", [budget]

        def write_some(file, data, left=left):
            write_all(file, data[: left[0]])
            left[0] -= len(data)
            if left[0] < 0:
                raise KeyboardInterrupt

        with closing(start_sink(name, {"path": str(out)}, endless=True)) as sink, monkeypatch.context() as patch:
            sink.write(records(0, 2))
            receipt = sink.stage()
            patch.setattr(appending, "write_all", write_some)
            with suppress(KeyboardInterrupt):
                sink.publish(receipt)
        if rotates:
            out.rename(f"{out}.1")
        with closing(start_sink(name, {"path": str(out)}, receipt, endless=True)) as sink:
            sink.publish(receipt)
            sink.write(records(2, 3))
            sink.publish(sink.stage())
        assert READERS[name](out.with_suffix(".1")) + READERS[name](out) == records(0, 3)


def test_an_idle_checkpoint_does_no_disk_work(at, monkeypatch):
    with closing(start_sink("jsonl", at, endless=True)) as sink:
        sink.write(records(0, 1))
        sink.publish(sink.stage())
        with monkeypatch.context() as patch:
            for name in "open", "stat", "fsync", "listdir", "scandir":
                patch.setattr(os, name, None)
            sink.publish(sink.stage())


@pytest.mark.parametrize("name", ["jsonl", "parquet"])
@pytest.mark.parametrize("endless", [False, True])
@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 5)], ids=["missing", "short"])
def test_lost_staged_output_is_an_error(at, name, endless, damage):
    with closing(start_sink(name, at, endless=endless)) as sink:
        sink.write(records(0, 3))
        receipt = sink.stage()
        damage(sink.staged_at())
    with pytest.raises(RunError, match="missing or cut short"):
        start_sink(name, at, receipt, endless=endless)


@pytest.mark.parametrize("endless", [False, True])
def test_leftovers_go_but_a_live_runs_files_stay(at, out, endless):
    with closing(start_sink("jsonl", at, run_id="gone", endless=endless)) as gone:
        gone.write(records(0, 1))
        gone.stage()
    with closing(start_sink("jsonl", at, run_id="live", endless=endless)) as live:
        live.write(records(1, 2))
        receipt = live.stage()
        store("jsonl", at)
        live.publish(receipt)
    assert lines(out) == records(1, 2) and not list(out.parent.glob("*gone*"))


@pytest.mark.parametrize(("module", "endless"), [(replacing, False), (segments, True), (appending, True)])
def test_a_full_disk_leaves_the_last_good_output(at, out, monkeypatch, module, endless):
    def fill_up(file, data):
        file.write(data[:7])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    store("jsonl", at, records(0, 2), run_id="earlier")
    monkeypatch.setattr(module, "write_all", fill_up)
    with pytest.raises(RunError, match=r"No space left.*Free some space"):
        store("jsonl", at, records(2, 9), endless=endless)
    assert lines(out) == records(0, 2)


def test_a_folder_is_no_target(tmp_path):
    with pytest.raises(RunError, match="not a plain file"):
        start_sink("jsonl", {"path": str(tmp_path)})
