import gzip
import io
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3fs

from broker_runtime.errors import RunError
from tests.broker_runtime.builtin.files.reading import assert_resumes, broker, contents, packets
from tests.broker_runtime.builtin.files.servers import KEY, webhdfs
from tests.support import free_port

LONG = "n,text\n" + "".join(f"{n},{'x' * 100}\n" for n in range(3000))


def files():
    pq.write_table(pa.table({"n": [7]}), parquet := io.BytesIO())
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("a.jsonl", '{"n": 8}')
    return {
        "days/a.csv": LONG.encode(),
        "days/more/b c.csv.gz": gzip.compress(b"n\n3000\n"),
        "days/_SUCCESS": b"",
        "one.parquet": parquet.getvalue(),
        "one.zip": packed.getvalue(),
    }


@pytest.fixture(scope="module")
def s3(s3_storage):
    for name, content in files().items():
        s3fs.S3FileSystem(**s3_storage).pipe(f"data/{name}", content)
    return "s3://data", s3_storage


@pytest.fixture
def hdfs(project):
    for name, content in files().items():
        project.write(f"hdfs/data/{name}", content)
    with webhdfs(project.root / "hdfs") as url:
        yield f"{url}/data", {"user": KEY}


@pytest.fixture(params=["s3", "hdfs"])
def store(request):
    return request.getfixturevalue(request.param)


def test_folders_patterns_and_formats(store):
    url, storage = store
    assert [row["n"] for row in contents(assert_resumes("csv", f"{url}/days", storage=storage))[0]] == list(range(3001))
    assert packets("csv", f"{url}/days/**/*.gz", storage=storage) == [{"n": 3000}]
    assert packets("parquet", f"{url}/one.parquet", storage=storage) == [{"n": 7}]
    assert packets("zip", f"{url}/*.zip", storage=storage) == [{"n": 8}]
    assert [row["name"] for row in packets("bytes", f"{url}/days/", storage=storage)] == ["a.csv", "more/b c.csv.gz"]
    with pytest.raises(RunError, match=f"There is no file {url}/absent.csv"):
        packets("csv", f"{url}/absent.csv", storage=storage)


def test_the_fingerprint_follows_an_object(s3):
    url, storage = s3
    prints = set()
    for content in (b"n\n1\n", b"n\n2\n"):
        s3fs.S3FileSystem(**storage).pipe("data/changing.csv", content)
        prints |= {broker("csv", f"{url}/changing.csv", storage=storage).fingerprint() for _ in range(2)}
    assert len(prints) == 2


def test_refused_access_is_explained_without_the_secret(store):
    url, storage = store
    wrong = {"user": "other"} if "user" in storage else storage | {"secret": "wrong-secret"}
    with pytest.raises(RunError, match=r'cannot be read: .* Check "path" and "storage"') as error:
        packets("csv", f"{url}/days/a.csv", storage=wrong)
    assert "wrong-secret" not in str(error.value)


def test_validating_needs_no_connection():
    assert broker("csv", "webhdfs://127.0.0.1:1/days.csv").describe() is None


def test_a_run_reads_from_s3(s3, project):
    url, storage = s3
    source = {"broker": "csv", "path": f"{url}/days", "storage": storage | {"key": "${KEY}", "secret": "${SECRET}"}}
    project.solution({"days": source, "out": {"sink": "jsonl", "path": "out/days.jsonl"}}, ["days -> out"])
    project.compose("run", "solution.json", env={"KEY": storage["key"], "SECRET": storage["secret"]})
    assert [row["n"] for row in project.jsonl("out/days.jsonl")] == list(range(3001))


def test_a_datanode_that_does_not_answer_is_named(project):
    project.write("hdfs/a.csv", "n\n1\n")
    down = f"127.0.0.1:{free_port()}"
    message = f"the namenode redirects to the datanode {down}, which does not answer"
    with webhdfs(project.root / "hdfs", datanode=down) as url, pytest.raises(RunError, match=message):
        packets("csv", f"{url}/a.csv", storage={"user": KEY})
