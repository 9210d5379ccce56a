"""Rows that a broker set aside are read again once they are mended."""

import json
from datetime import date

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from tests.broker_runtime.builtin.files.reading import broker, contents, outcome
from tests.broker_runtime.mapping.declaring import record

DAY = record(day="date", high="float")


def again(kind, path, takes, letters, *payloads, **settings):
    mended = [msgspec.structs.replace(old, payload=new) for old, new in zip(letters, payloads, strict=True)]
    return contents(list(broker(kind, path, takes, **settings).reread(mended)))


def test_csv_cells_and_lines_are_read_in_their_files_notation(project):
    file = project.write("in/a.csv", "day;high\n31/01/2024;1,5\n01/02/2024;warm\n02/02/2024;x\n03/02/2024;2;5\n")
    letters = sorted(outcome("csv", file, DAY)[1], key=lambda letter: letter.where)
    assert all(letter.mendable for letter in letters)
    assert again("csv", file, DAY, letters, *(letter.payload for letter in letters))[0] == []
    mended = {"day": "01/02/2024", "high": "1,250"}, {"day": "02/02/2024", "high": 2.25}, "03/02/2024;2,5"
    read = [{"day": date(2024, 2, day), "high": high} for day, high in [(1, 1.25), (2, 2.25), (3, 2.5)]]
    assert again("csv", file, DAY, letters, *mended) == (read, [])
    file.rename(file.with_name("b.csv"))
    rows, rejected = again("csv", file.parent, DAY, letters, *mended)
    assert (rows, [letter.where[:7] for letter in rejected]) == (read[1:2], ["a.csv:5", "a.csv:3"])


def test_a_line_of_json_may_be_mended_as_text_or_as_an_object(project):
    file = project.write("a.jsonl", b'{"n": 1}\n' * 20_000 + b'{"n": 2\n{"n": 3\n{"n": "\xe9"}\n')
    letters = outcome("jsonl", file)[1]
    rows, rejected = again("jsonl", file, record(n="int"), letters, '{"n": 2}', {"n": 3}, letters[2].payload)
    assert (rows, rejected) == ([{"n": 2}, {"n": 3}], letters[2:])


def test_a_parquet_row_keeps_the_columns_that_the_mended_brick_may_want(tmp_path):
    pq.write_table(pa.table({"n": [1, None], "spare": [7, 8]}), file := tmp_path / "a.parquet")
    [letter] = outcome("parquet", file, record(n="int"))[1]
    assert again("parquet", file, record(spare="int"), [letter], letter.payload) == ([{"spare": 8}], [])


def test_a_replay_adds_the_mended_rows_and_keeps_the_others(project):
    project.write("a.csv", "n\n1\ntwo\nthree\n")
    project.write("double.py", "def process(n: int):\n    return 2 * n\n")
    components = {"rows": {"broker": "csv", "path": "a.csv"}, "double": {"brick": "double.py"}}
    project.solution(components | {"out": {"sink": "jsonl", "path": "out.jsonl"}}, ["rows -> double -> out"])
    project.compose("run", "solution.json", expect=3)
    first, second = project.jsonl("dead-letters/rows.jsonl")
    project.write("dead-letters/rows.jsonl", f"{json.dumps(first | {'payload': {'n': '2'}})}\n{json.dumps(second)}\n")
    project.compose("replay", "solution.json", expect=3)
    assert (project.jsonl("out.jsonl"), project.jsonl("dead-letters/rows.jsonl")) == ([2, 4], [second])
