import csv
import io
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq

from broker_runtime.engine.plugins import load_plugin
from composer.testing.conformance import BrokerConformance


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


class OfAFile(BrokerConformance):
    count = 12_000

    def source(self, rows):
        path = self.folder / f"items.{self.plugin.__module__.rpartition('.')[2]}"
        self.write(path, rows)
        return {"path": str(path)}


class TestCsv(OfAFile):
    plugin = load_plugin("broker", "csv")

    def write(self, path, rows):
        path.write_text(as_csv(rows))


class TestJson(OfAFile):
    plugin = load_plugin("broker", "json")

    def write(self, path, rows):
        path.write_text(json.dumps(rows))


class TestJsonLines(OfAFile):
    plugin = load_plugin("broker", "jsonl")

    def write(self, path, rows):
        path.write_text("\n".join(map(json.dumps, rows)))


class TestParquet(OfAFile):
    plugin = load_plugin("broker", "parquet")

    def write(self, path, rows):
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=5000)


class TestZip(OfAFile):
    plugin = load_plugin("broker", "zip")

    def write(self, path, rows):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("a.csv", as_csv(rows))
