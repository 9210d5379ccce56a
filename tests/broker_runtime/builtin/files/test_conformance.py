import csv
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq

from broker_runtime.engine.plugins import load_plugin
from composer.testing.conformance import BrokerConformance
from tests.broker_runtime.builtin.files.reading import outcome
from tests.broker_runtime.mapping.declaring import record


class TestCsv(BrokerConformance):
    plugin = load_plugin("broker", "csv")
    count = 20_000

    def source(self, rows):
        with (self.folder / "rows.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([rows[0], *map(dict.values, rows)])
        return {"path": str(self.folder / "rows.csv")}


class TestJson(BrokerConformance):
    plugin = load_plugin("broker", "json")
    count = 8000

    def source(self, rows):
        (self.folder / "rows.json").write_text(json.dumps({"rows": rows}))
        return {"path": str(self.folder / "rows.json"), "records": "rows"}


class TestJsonLines(BrokerConformance):
    plugin = load_plugin("broker", "jsonl")
    count = 8000

    def source(self, rows):
        (self.folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return {"path": str(self.folder / "rows.jsonl")}


class TestParquet(BrokerConformance):
    plugin = load_plugin("broker", "parquet")

    def source(self, rows):
        pq.write_table(pa.Table.from_pylist(rows), self.folder / "rows.parquet", row_group_size=70)
        return {"path": str(self.folder / "rows.parquet")}


class TestZip(BrokerConformance):
    plugin = load_plugin("broker", "zip")

    def source(self, rows):
        with zipfile.ZipFile(self.folder / "rows.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for start in range(0, len(rows), 70):
                archive.writestr(f"{start:05}.json", json.dumps(rows[start : start + 70]))
        return {"path": str(self.folder / "rows.zip")}


class TestBytes(BrokerConformance):
    """Its columns are fixed, so a file's name stands for the id, and its content for the name."""

    plugin = load_plugin("broker", "bytes")
    count = 10

    def source(self, rows):
        for row in rows:
            (self.folder / str(row["id"])).write_text(row["name"], encoding="utf-8")
        return {"path": str(self.folder)}

    def test_a_record_that_does_not_fit_is_set_aside_with_its_place(self):
        (self.folder / "a").write_bytes(b"\xff")
        (self.folder / "b").write_bytes(b"text")
        rows, [rejected] = outcome("bytes", self.folder, record(content="str"))
        assert (rows, rejected.where) == ([{"content": "text"}], "a, column content")

    def _make(self, settings, **context):
        columns = {"id": "name", "name": "content"}
        return super()._make(settings, **context | {"mapping": {"number": "name"} if "mapping" in context else columns})
