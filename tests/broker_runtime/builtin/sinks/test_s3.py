"""The file sinks on a real object store."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from broker_runtime.engine.plugins import load_plugin
from broker_runtime.errors import RunError
from composer.testing.conformance import SinkConformance, records
from tests.broker_runtime.builtin.files.reading import packets
from tests.broker_runtime.builtin.files.servers import relay
from tests.broker_runtime.builtin.sinks.support import make, start_sink, store
from tests.support import free_port, wait_until


class TestConformance(SinkConformance):
    @pytest.fixture(autouse=True, params=["out.csv.gz", "out.parquet"])
    def _bucket(self, bucket, request):
        self.bucket, self.name, self.kind = bucket, request.param, request.param.split(".")[1]
        self.plugin = load_plugin("sink", self.kind)

    def settings(self):
        return self.bucket.at(self.name)

    def published(self):
        is_there = any("/." not in f"/{name}" for name in self.bucket.files())
        return packets(self.kind, **self.settings()) if is_there else []


@pytest.mark.parametrize("name", ["jsonl", "csv", "parquet"])
def test_appending_rewrites_a_named_file_and_fills_a_folder(bucket, name):
    for path in f"out.{name}", "lake":
        for run in range(2):
            store(name, bucket.at(path) | {"mode": "append"}, records(run, run + 1), run_id=f"run{run}")
        assert packets(name, **bucket.at(path)) == records(0, 2)
    assert [name.partition("-")[0] for name in bucket.files() if "/." not in f"/{name}"] == [
        *("lake/part", "lake/part", f"out.{name}")
    ]


def test_output_larger_than_one_request(bucket):
    rows = [{"blob": os.urandom(1 << 20)} for _ in range(12)]
    store("parquet", bucket.at("out.parquet"), rows)
    assert packets("parquet", **bucket.at("out.parquet")) == rows
    assert list(bucket.files()) == ["out.parquet"]


def test_a_folder_of_files_is_synced(bucket):
    at = bucket.at("site") | {"mode": "sync"}
    store("bytes", at, [{"name": name, "content": b"old"} for name in ("same", "a/[edited]*", "gone")])
    store("bytes", at, [{"name": "same", "content": b"old"}, {"name": "a/[edited]*", "content": b""}], run_id="next")
    files = {name: content for name, content in bucket.files().items() if name[0] != "."}
    assert files == {"site/same": b"old", "site/a/[edited]*": b""}


def test_refused_access_is_explained_without_the_secret(bucket):
    at = bucket.at("out.jsonl")
    with pytest.raises(RunError, match=r'cannot be written: .* Check "path" and "storage"') as error:
        start_sink("jsonl", at | {"storage": at["storage"] | {"secret": "wrong-secret"}})
    assert "wrong-secret" not in str(error.value)


def test_a_missing_bucket_is_found_at_the_start(s3_storage):
    with pytest.raises(RunError, match=r"s3://Absent_/out\.jsonl cannot be written"):
        start_sink("jsonl", {"path": "s3://Absent_/out.jsonl", "storage": s3_storage})


def test_an_endless_run_outlasts_a_store_that_is_away(bucket):
    """The endpoint is a relay to the store, which begins to listen only once the sink has noticed that it does not."""
    at, port = bucket.at("lake"), free_port()
    storage = at["storage"] | {
        "endpoint_url": f"http://127.0.0.1:{port}",
        "config_kwargs": {"retries": {"max_attempts": 0}},
    }
    with ThreadPoolExecutor() as pool, closing(make("sink", "jsonl", at | {"storage": storage}, endless=True)) as sink:
        recovery = pool.submit(sink.recover, None)
        assert "cannot be written" in wait_until(lambda: sink.context.health.outage).cause
        with relay(port, to=int(at["storage"]["endpoint_url"].rpartition(":")[2])):
            recovery.result()
            sink.write(records(0, 2))
            sink.publish(sink.stage())
    assert (packets("jsonl", **at), sink.context.health.outage) == (records(0, 2), None)
