import bz2
import gzip
import io
import lzma
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from broker_runtime.errors import RunError
from tests.broker_runtime.builtin.files.reading import assert_resumes, broker, contents, outcome, packets
from tests.broker_runtime.mapping.declaring import of, record

N = record(n="int")


def numbers(*arguments, **settings):
    return [row["n"] for row in packets(*arguments, **settings)]


@pytest.fixture
def folder(project):
    project.write("in [1]/a.csv", "n\n1\n")
    project.write("in [1]/b.CSV.gz", gzip.compress(b"other;N\nx;2\n"))
    project.write("in [1]/c.csv.bz2", bz2.compress(b"n\n3\n"))
    project.write("in [1]/deep/d.csv.xz", lzma.compress(b"n\n4\n"))
    project.write("in [1]/deep/e.csv", "n\n5\n")
    for name in ("README.md", "._a.csv", "_SUCCESS", "_temporary/f.csv", "~$a.csv"):
        project.write(f"in [1]/{name}", "not data")
    return project.root / "in [1]"


def test_a_folder_is_read_in_the_order_of_names(folder):
    assert numbers("csv", folder, N) == [1, 2, 3, 4, 5]
    assert_resumes("csv", folder, N)


@pytest.mark.parametrize(("pattern", "expected"), [("*.csv", [1]), ("**/*.csv", [1, 5]), ("deep/[de].*", [4, 5])])
def test_patterns(folder, pattern, expected):
    assert numbers("csv", folder / pattern, N) == expected


def test_dead_letters_name_the_file_within_the_given_path(folder):
    (folder / "deep/e.csv").write_text("n\nx\n")
    assert [each.where for each in outcome("csv", folder, N)[1]] == ["deep/e.csv:2, column n"]


def test_the_fingerprint_follows_the_data(folder):
    before = broker("csv", folder).fingerprint()
    (folder / "README.md").write_text("other words")
    assert broker("csv", folder).fingerprint() == before
    (folder / "a.csv").write_text("n\n11\n")
    assert broker("csv", folder).fingerprint() != before


@pytest.mark.parametrize(
    ("kind", "path", "message"),
    [
        ("csv", "x.csv", "There is no file x.csv"),
        ("csv", "x*", "No file matches x"),
        ("json", "", "holds no .json files"),
    ],
)
def test_nothing_to_read(folder, kind, path, message):
    with pytest.raises(RunError, match=message):
        packets(kind, folder / path)


def test_a_later_file_that_lacks_a_column_is_named(folder):
    (folder / "deep/e.csv").write_text("m\n5\n")
    with pytest.raises(RunError, match=r"deep/e\.csv has no such column"):
        packets("csv", folder, N)


def test_a_cut_gzip_file_is_never_taken_for_whole(project):
    with pytest.raises(RunError, match=r"a\.csv\.gz is damaged"):
        packets("csv", project.write("a.csv.gz", gzip.compress(b"n\n1\n2\n")[:-4]))


def test_whole_files(project):
    project.write("images/a.png", b"\x89PNG")
    project.write("images/b/c.gz", b"\1" * 300_000)
    assert packets("bytes", project.root / "images") == [
        {"name": "a.png", "content": b"\x89PNG", "size": 4},
        {"name": "b/c.gz", "content": b"\1" * 300_000, "size": 300_000},
    ]
    assert packets("bytes", project.root / "images/a.png", of("bytes")) == [b"\x89PNG"]
    assert_resumes("bytes", project.root / "images", record(image="bytes"), {"image": "content"})


def test_a_whole_file_past_the_limit_is_set_aside(project):
    rows, [rejected] = outcome("bytes", project.write("film.mp4", bytes(33 << 20)))
    assert (rows, rejected.where) == ([], "film.mp4")


@pytest.fixture
def archive(tmp_path):
    def pack(members, method=zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(tmp_path / "data.zip", "w", method) as packed:
            for name, content in members.items():
                packed.writestr(name, content)
        return tmp_path / "data.zip"

    return pack


def test_members_are_read_by_any_reader(archive):
    pq.write_table(pa.table({"n": [5]}), parquet := io.BytesIO())
    file = archive(
        {
            "2024/b.csv": "n\n2\n",
            "2024/a.csv.gz": gzip.compress(b"n\n1\n"),
            "2024/README.txt": "words",
            "__MACOSX/2024/._b.csv": "junk",
            "c.json": '{"rows": [{"n": 3}]}',
            "d.jsonl": '{"n": 4}',
            "e.parquet": parquet.getvalue(),
            "../f.png": b"\x89",
        }
    )
    assert numbers("zip", file, members="2024/*") == [1, 2]
    assert numbers("zip", file, members="b.csv") == [2]
    assert numbers("zip", file, members="*.json", records="rows") == [3]
    assert numbers("zip", file, members="*.jsonl") == [4]
    assert numbers("zip", file, members="*.parquet") == [5]
    assert packets("zip", file, of("bytes"), members="*.png") == [b"\x89"]
    with pytest.raises(RunError, match='Narrow "members"'):
        packets("zip", file)
    with pytest.raises(RunError, match=r'No member of data\.zip matches "\*\.xml"'):
        packets("zip", file, members="*.xml")


def test_resumes_within_members(archive):
    text = "n,text\n" + "".join(f"{n},{'x' * 100}\n" for n in range(2000)) + "x,x\n"
    rows, rejected = contents(assert_resumes("zip", archive({"a.csv": text, "b.csv": text}), N))
    assert len(rows) == 4000
    assert [each.where for each in rejected] == [f"data.zip/{name}.csv:2002, column n" for name in "ab"]


def test_what_unpacks_past_the_limit_is_refused(archive, project, monkeypatch):
    monkeypatch.setattr("broker_runtime.builtin.files.files.ALWAYS_UNPACKED", 1 << 20)
    empty_lines = b"\n" * (8 << 20)
    for kind, file in (
        ("zip", archive({"a.csv": empty_lines})),
        ("csv", project.write("a.csv.bz2", bz2.compress(empty_lines[: 2 << 20]))),
    ):
        with pytest.raises(RunError, match="unpacks to over 800 times its size"):
            packets(kind, file)


def test_damaged_archives(archive):
    file = archive({"a.csv": "n\n12345\n"}, zipfile.ZIP_STORED)
    whole = file.read_bytes()
    for content, message in (whole.replace(b"12345", b"12346"), "a.csv is damaged"), (whole[:-30], "was cut short"):
        file.write_bytes(content)
        with pytest.raises(RunError, match=message):
            packets("zip", file)
