"""Appending, new columns, and what a path's suffix asks for."""

import gzip
import subprocess
from contextlib import closing

import msgspec
import pytest

from broker_runtime.builtin.sinks.csv import CsvSink
from broker_runtime.errors import RunError
from broker_runtime.mapping import source_table
from composer.testing.conformance import SinkConformance, records
from tests.broker_runtime.builtin.files.reading import packets
from tests.broker_runtime.builtin.sinks.support import make, start_sink, store


class TestCompressedCsv(SinkConformance):
    plugin = CsvSink

    @pytest.fixture(autouse=True, params=["replace", "append"])
    def _mode(self, request):
        self.mode = request.param

    def settings(self):
        return {"path": str(self.folder / "out.csv.gz"), "mode": self.mode}

    def published(self):
        return packets("csv", file) if (file := self.folder / "out.csv.gz").exists() else []


@pytest.mark.parametrize("name", ["jsonl", "csv", "parquet"])
def test_each_run_adds_to_one_file(tmp_path, name):
    at = {"path": str(file := tmp_path / f"out.{name}"), "mode": "append"}
    for run, rows in enumerate([[], records(0, 2), [], records(2, 3)]):
        assert store(name, at, rows, run_id=f"run{run}") == []
    assert file.is_file() and packets(name, file) == records(0, 3)


@pytest.mark.parametrize("name", ["jsonl", "csv"])
@pytest.mark.parametrize("packing", ["gz", "bz2", "xz", "zst"])
def test_a_compressed_file_is_replaced_and_added_to(tmp_path, name, packing):
    at = {"path": str(file := tmp_path / f"out.{name}.{packing}")}
    store(name, at, records(0, 1), run_id="replacing")
    store(name, at | {"mode": "append"}, records(1, 2), run_id="appending")
    store(name, at, records(2, 3), run_id="endless", endless=True)
    assert packets(name, file) == records(0, 3)
    if packing == "gz":
        assert subprocess.check_output(["gzip", "-dc", file]).count(b"\n") == 3 + (name == "csv")


def test_nothing_is_added_to_a_file_that_belies_its_name(tmp_path):
    (file := tmp_path / "out.jsonl.gz").write_text("{}\n")
    with pytest.raises(RunError, match="not compressed as its name says"):
        start_sink("jsonl", {"path": str(file)}, endless=True)
    (file := tmp_path / "out.tsv").write_text("a,b\n1,2\n")
    with pytest.raises(RunError, match="has ',' between its cells"):
        start_sink("csv", {"path": str(file), "mode": "append"})


def test_a_tsv_file_has_tabs(tmp_path):
    store("csv", {"path": str(tmp_path / "out.TSV.gz")}, [{"a": 1, "b": "x,y"}])
    assert gzip.decompress((tmp_path / "out.TSV.gz").read_bytes()) == b"a\tb\n1\tx,y\n"


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("csv", {"path": "out.xlsx"}, "No sink writes .xlsx files"),
        ("csv", {"path": "out.parquet"}, "use the parquet sink"),
        ("csv", {"path": "out.tsv", "delimiter": ";"}, "has another delimiter"),
        ("jsonl", {"path": "out.csv.gz"}, "use the csv sink"),
        ("jsonl", {"path": "out.jsonl.zip"}, "No sink writes .zip files"),
        ("jsonl", {"path": "gs://bucket/out.jsonl"}, "cannot start with gs://"),
        ("parquet", {"path": "out.parquet.gz"}, "compressed inside the file"),
    ],
)
def test_a_path_that_would_mislead_is_refused(name, settings, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        make("sink", name, settings)


def test_a_new_field_adds_a_column_also_through_a_crash(tmp_path):
    at = {"path": str(file := tmp_path / "out.csv")}
    with closing(start_sink("csv", at)) as sink:
        sink.write([{"a": 'two\n"lines"'}, {"a": "x", "b": 1}])
        receipt = sink.stage()
        sink.write([{"lost": 1}])
    with closing(start_sink("csv", at, receipt)) as sink:
        assert len(sink.write([{"=c": 2}, {"never": object()}])) == 1
        receipt = sink.stage()
    for _ in range(2):
        with closing(start_sink("csv", at, receipt)) as sink:
            sink.publish(receipt)
    assert file.read_text() == 'a,b,\'=c\n"two\n""lines""",,\nx,1,\n,,2\n'


def test_a_new_field_adds_a_column_to_the_users_own_file(tmp_path):
    (file := tmp_path / "out.csv").write_bytes(b'\xef\xbb\xbf"a,1",b\r\n5" nail,"x\r\ny"\r\n\xe9,2')
    store("csv", {"path": str(file), "mode": "append"}, [{"c": 3, "b": 4}])
    assert file.read_bytes() == b'\xef\xbb\xbf"a,1",b,c\r\n5" nail,"x\r\ny",\r\n\xe9,2,\n,4,3\n'


def test_an_empty_table_gives_its_header(tmp_path):
    with closing(start_sink("csv", {"path": str(tmp_path / "out.csv")})) as sink:
        sink.declare(source_table(["a", "b"]))
        sink.publish(sink.stage())
    assert (tmp_path / "out.csv").read_text() == "a,b\n"
