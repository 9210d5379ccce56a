"""File brokers whose replicas share the files, and how far a broker says that it is."""

import json
from contextlib import closing

import pytest

from composer.check.planning import plan
from tests.broker_runtime.builtin.sinks.support import make, read_all


def write_files(folder, numbers, rows=3):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        (folder / f"{number:03}.csv").write_text("n\n" + "".join(f"{number * rows + row}\n" for row in range(rows)))


@pytest.mark.parametrize("incremental", [False, True])
@pytest.mark.parametrize(("files", "replicas"), [(1, 3), (4, 4), (60, 3)])
def test_each_file_is_read_by_one_replica(tmp_path, files, replicas, incremental):
    write_files(tmp_path, range(files))
    settings = {"path": str(tmp_path), "incremental": incremental, "settle": 0}
    shares = [read_all("csv", settings, replica=replica, replicas=replicas) for replica in range(replicas)]
    assert sorted(row["n"] for share in shares for row in share) == [*range(3 * files)]
    assert all(shares) or files < replicas or (incremental and files == replicas)


def test_an_incremental_run_keeps_its_replicas_and_gets_none_from_the_default(project):
    def solution(**keys):
        rows = {"broker": "csv", "path": "in", "incremental": True, "settle": 0} | keys
        out = {"sink": "jsonl", "path": "out.jsonl", "mode": "append"}
        return project.solution({"rows": rows, "out": out}, ["rows -> out"], replicas=5)

    write_files(project.root / "in", range(6))
    assert plan(solution()).blueprint.node("rows").replicas == 1
    solution(replicas=2)
    project.compose("run", "solution.json")
    write_files(project.root / "in", range(6, 12))
    solution(replicas=3)
    assert 'Give it "replicas": 2 again' in project.compose("run", "solution.json", expect=2).stderr
    solution(replicas=2)
    project.compose("run", "solution.json")
    assert sorted(row["n"] for row in project.jsonl("out.jsonl")) == [*range(36)]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_the_share_that_is_done_follows_the_rows(tmp_path, kind):
    rows = [{"n": 10**6 + n, "text": "é" * 20} for n in range(20_000)]
    for name in "ab":
        if kind == "parquet":
            parquet, pyarrow = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("pyarrow")
            parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / f"{name}.parquet")
        else:
            lines = (
                ["n,text", *("{n},{text}".format(**row) for row in rows)] if kind == "csv" else map(json.dumps, rows)
            )
            (tmp_path / f"{name}.{kind}").write_text("\n".join(lines), "utf-8")
    read = 0
    with closing(make("broker", kind, {"path": str(tmp_path)})) as broker:
        for chunk in broker.read(None):
            read += len(chunk.packets["n"] if isinstance(chunk.packets, dict) and chunk.packets else chunk.packets)
            assert chunk.done == pytest.approx(read / 40_000, abs=0.01)
    assert chunk.done == 1
