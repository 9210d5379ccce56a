"""A file that changes under a run is never read torn."""

import gzip
import io
import os
import zipfile
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from broker_runtime.errors import RunError
from tests.broker_runtime.builtin.files.reading import broker, chunks, contents
from tests.support import wait_until

ROWS = 30_000


def export(kind, word):
    rows = [(n, f"{word}-{os.urandom(12).hex()}") for n in range(ROWS)]
    text = ("n,word\n" + "".join(f"{n},{word}\n" for n, word in rows)).encode()
    buffer = io.BytesIO()
    if kind == "parquet":
        pq.write_table(pa.table({"word": [word for _, word in rows]}), buffer, row_group_size=2000)
    elif kind == "zip":
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr("a.csv", text)
    return buffer.getvalue() or (gzip.compress(text, 1) if kind == "csv.gz" else text)


def begun(kind, path, **settings):
    reading = broker(kind.partition(".")[0], path, **settings).read(None)
    return [next(chunk for chunk in reading if chunk.packets)], reading


@pytest.mark.parametrize("kind", ["csv", "csv.gz", "parquet", "zip"])
def test_a_file_that_is_written_in_place_ends_the_read(project, kind):
    file = project.write(f"rows.{kind}", export(kind, "old"))
    read, reading = begun(kind, file)
    file.write_bytes(export(kind, "newer"))
    with pytest.raises(RunError, match=rf"rows\.{kind} changed while it was being read"):
        read += reading
    assert {row["word"][:3] for row in contents(read)[0]} == {"old"}


def test_a_file_that_is_replaced_by_a_rename_is_read_whole(project):
    file = project.write("rows.csv", export("csv", "old"))
    read, reading = begun("csv", file)
    project.write("next", export("csv", "new")).rename(file)
    assert [row["word"][:3] for row in contents([*read, *reading])[0]] == ["old"] * ROWS


def test_a_position_is_not_applied_to_another_file(project):
    file = project.write("rows.csv", export("csv", "old"))
    position = chunks("csv", file)[0].position
    file.write_bytes(export("csv", "newer"))
    with pytest.raises(RunError, match="not those that this run began to read"):
        chunks("csv", file, position=position)


def test_an_object_that_is_overwritten_ends_the_read(bucket, monkeypatch):
    monkeypatch.setattr("broker_runtime.builtin.files.remote.BLOCK", 1 << 16)
    bucket.store.pipe(f"{bucket.key}/rows.csv", export("csv", "old"))
    with closing(begun("csv", **bucket.at("rows.csv"))[1]) as reading:
        bucket.store.pipe(f"{bucket.key}/rows.csv", export("csv", "new"))
        with pytest.raises(RunError, match="changed while it was being read"):
            list(reading)


def test_the_last_good_output_stays(project):
    project.write("rows.csv", export("csv", "old") + export("csv", "old") * 9)
    project.write("out.jsonl", "good\n")
    project.write(
        "slow.py",
        """
        import os, time

        def process(row):
            while not os.path.exists("go"):
                open("waiting", "w").close()
                time.sleep(0.02)
            return row
        """,
    )
    components = {"rows": {"broker": "csv", "path": "rows.csv"}, "slow": {"brick": "slow.py"}}
    project.solution(components | {"out": {"sink": "jsonl", "path": "out.jsonl"}}, ["rows -> slow -> out"])
    with project.start("run", "solution.json") as run:
        wait_until((project.root / "waiting").exists)
        project.write("rows.csv", export("csv", "new"))
        project.write("go", "")
        assert "rows.csv changed while it was being read" in run.communicate()[1]
    assert (run.returncode, (project.root / "out.jsonl").read_text()) == (1, "good\n")
