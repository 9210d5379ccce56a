import base64
import codecs
import json
import time

import psutil
import pytest

from composer.studio import storage
from composer.studio.changes import Connect, Remove, Rename, Unset, changed
from composer.studio.drawing import drawing_of
from composer.studio.project import Project

TEXT = '{\r\n\t"name": "é😀", "components": {}\r\n}'
FIRST_LOOK = {"started": 0, "seen": 0}


def text_of(components, connections):
    return json.dumps({"components": components, "connections": connections})


def test_only_its_own_page_with_the_token_is_answered(serve):
    server = serve()
    (listener,) = psutil.Process(server.process.pid).net_connections()
    assert listener.laddr.ip == "127.0.0.1"
    assert server.request(server.url)[0] == server.request(server.url + "open", b"{}", Origin=server.origin)[0] == 200
    for url in (server.origin + "/", server.origin + "/main.js", server.origin + "/wrong/", server.origin + "//"):
        assert server.request(url)[0] == server.request(url + "open", b"{}")[0] == 403
    for headers in ({"Origin": "http://example.test"}, {"Origin": "null"}, {"Host": "example.test"}):
        assert server.request(server.url + "open", b"{}", **headers) == (403, "The studio answers only its own page.")
    assert server.request(server.url + "../server.py")[0] == server.request(server.url + "_beside", b"{}")[0] == 404
    assert server.request(server.url + "open", b"", **{"Content-Length": str(1 << 30)})[0] == 413
    assert "missing required field `text`" in server.call("check", expect=400)
    assert server.call("start", expect=400, order={"command": "init"})


def test_nothing_outside_the_project_is_read(project, serve):
    project.write("private.csv", "classified\n1\n")
    project.write("private.py", "open(__file__ + '.ran', 'w')\ndef process(row): ...\n")
    project.write("private.sql", "CREATE TABLE classified (a int);")
    project.write("inside/rows.csv", "n\n1\n")
    project.write("inside/.env", "KEY=1")
    (project.root / "inside/folder").mkdir()
    for link in ("link.csv", "folder/link.csv"):
        (project.root / "inside" / link).symlink_to(project.root / "private.csv")
    server = serve("inside/solution.json", OUTSIDE=str(project.root))

    assert server.call("files") == ["rows.csv"]
    for path in ("../private.csv", f"{project.root}/private.csv", "link.csv", "l*.csv", "folder", "${OUTSIDE}/p*.csv"):
        broker = {"broker": "csv", "path": path, "mapping": {"a": "b"}}
        text = text_of({"rows": broker, "step": {"brick": "../private.py"}}, ["rows -> step"])
        for call in ("tables", "preview"):
            assert "is outside the project folder" in server.call(call, expect=400, text=text, broker="rows")
        checked = server.call("check", text=text)
        assert (checked["mistakes"], checked["facts"], len(checked["notices"])) == ([], {}, 2)
    assert "outside the project" in server.call("schema_tables", expect=400, schema="../private.sql", url="")
    assert "outside the project" in server.call("letters", expect=400, component="../../private")
    assert "outside the project" in server.call("open?file=../solution.json", expect=400)
    assert "cannot name a file" in server.call("upload", expect=400, name="../x.csv", content="")
    names = [server.call("upload", name="a.csv", content=base64.b64encode(it).decode()) for it in (b"1", b"2", b"1")]
    assert names == ["data/a.csv", "data/a-2.csv", "data/a.csv"]


def test_a_preview_takes_its_variables_from_the_env_file_as_it_is_now(project, serve):
    project.write("inside/rows.csv", "n\n1\n")
    server = serve("inside/solution.json")
    text = text_of({"rows": {"broker": "csv", "path": "${ROWS}"}, "out": {"sink": "stdout"}}, ["rows -> out"])
    project.write("inside/.env", "ROWS=rows.csv")
    assert server.call("preview", text=text, broker="rows")["rows"] == [{"n": 1}]
    project.write("inside/.env", "ROWS=../private.csv")
    assert "is outside the project folder" in server.call("preview", expect=400, text=text, broker="rows")


def test_closing_the_studio_stops_its_run_and_only_its_runs_are_sampled(project, serve):
    project.write("ticks.py", "import time\ndef process():\n  while True:\n    time.sleep(0.01)\n    yield 'private'\n")
    project.solution({"ticks": {"brick": "ticks.py", "live": True}, "out": {"sink": "stdout"}}, ["ticks -> out"])
    server = serve()
    server.call("start", order={"command": "run"})
    assert "still running" in server.call("start", expect=400, order={"command": "run"})
    while "private" not in str((progress := server.call("progress", **FIRST_LOOK))["run"]):
        assert progress["job"]["running"], progress["job"]["lines"]
        time.sleep(0.1)
    server.process.terminate()
    assert server.process.wait(60) == 0
    assert json.loads(project.compose("status", "solution.json", "--json").stdout)["state"] == "stopped"

    project.write("ticks.py", "def process():\n  yield 'private'\n")
    project.solution({"ticks": {"brick": "ticks.py"}, "out": {"sink": "stdout"}}, ["ticks -> out"])
    project.compose("run", "solution.json", "--fresh")
    assert "private" not in project.compose("status", "solution.json", "--json").stdout


def test_what_cannot_be_opened_is_refused_at_once(project):
    project.write("notes.txt", "")
    assert "is not a solution file" in project.compose("studio", "notes.txt", "--no-browser", expect=2).stderr
    assert "There is no folder a" in project.compose("studio", "a/solution.json", "--no-browser", expect=2).stderr


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_saving_keeps_the_encoding_the_mode_and_a_link(project, mark, encoding):
    real, file = project.write("real.json", mark + TEXT.encode(encoding)), project.root / "solution.json"
    real.chmod(0o600)
    file.symlink_to(real)
    text, revision = storage.read(file)
    written = real.stat().st_mtime_ns
    assert (storage.save(file, text, revision), real.stat().st_mtime_ns) == (revision, written)
    storage.save(file, text.replace("é", "ü"), revision)
    assert real.read_bytes() == mark + TEXT.replace("é", "ü").encode(encoding)
    assert (real.stat().st_mode & 0o777, file.is_symlink()) == (0o600, True)
    with pytest.raises(storage.ChangedOnDisk):
        storage.save(file, text, revision)


@pytest.mark.parametrize(
    ("change", "connections"),
    [
        (Remove(wires=[(0, 1)]), ["a -> b", {"from": "a.x", "to": "d"}, "c.y -> d.in"]),
        (Remove(wires=[(0, 2), (1, 0)]), ["a -> b.hot -> c"]),
        (Remove(components=["a"]), ["b.hot -> c.y -> d.in"]),
        (Rename("a", "in"), ["in -> b.hot -> c.y -> d.in", {"from": "in.x", "to": "d"}]),
        (Connect({"from": "a.A", "to": "d.A", "first": True}, (1, 0)), [..., {"from": "a", "to": "d", "first": True}]),
        (Connect({"from": "a.x", "to": "b"}, (0, 0)), ["b.hot -> c.y -> d.in", ..., "a.x -> b"]),
    ],
)
def test_chains_are_cut_and_renamed_with_their_ports(project, change, connections):
    before = ["a -> b.hot -> c.y -> d.in", {"from": "a.x", "to": "d"}]
    text = text_of({name: {"brick": "b.py"} for name in "abcd"}, before)
    after = json.loads(changed(project.root / "solution.json", text, [change]))["connections"]
    assert after == [before[index] if it is ... else it for index, it in enumerate(connections)]


def test_clearing_the_last_option_removes_the_options(project):
    text = text_of({"a": {"brick": "b.py", "options": {"n": 1}}}, [])
    cleared = changed(project.root / "solution.json", text, [Unset(("components", "a", "options", "n"))])
    assert cleared == text_of({"a": {"brick": "b.py"}}, [])


def test_a_solution_full_of_mistakes_and_loops_is_still_drawn(project):
    components = {"a": {"brick": "a.py"}, "b": 7, "c": {"sink": None}, "m": {"address": "model:1"}}
    text = text_of(components, ["a -> b -> c -> a", "b -> b", "a -> gone", 5])
    drawing = drawing_of(project.root / "solution.json", text)
    assert [(box.kind, box.column) for box in drawing.boxes] == [
        ("brick", 0),
        ("brick", 1),
        ("sink", 2),
        ("service", 0),
    ]
    assert [wire.place for wire in drawing.wires] == ["a -> b", "b -> c", "c -> a", "b -> b"]


def test_bricks_are_found_without_running_them(project):
    project.write("one.py", '"""Grades."""\nraise SystemExit\ndef process(day, limit: float = 2): ...\n')
    project.write("pack/__init__.py", "class Model(BrickBase): ...\n")
    project.write("bricks/two.py", "def up(x): ...\ndef down(x): ...\ndef _help(): ...\n")
    for other in ("helpers.py", "test_one.py", "broken.py"):
        project.write(other, "def helper(" if other == "broken.py" else "def helper(): ...\n")
    found = {brick.uses: brick for brick in Project(project.root).bricks()}
    assert list(found) == ["bricks/two.py:up", "bricks/two.py:down", "one.py", "pack"]
    assert (found["one.py"].about, found["one.py"].parameters["limit"]["placeholder"]) == ("Grades.", "2")
