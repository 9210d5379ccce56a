from contextlib import closing

import pytest

from tests.broker_runtime.builtin.sinks.support import start_sink, store


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def at(out):
    return {"path": str(out), "mode": "sync"}


def given(**files):
    return [{"name": name.replace("_", "/"), "content": content} for name, content in files.items()]


def found(out):
    return {file.relative_to(out).as_posix(): file.read_bytes() for file in out.rglob("*") if file.is_file()}


def test_files_appear_when_they_are_published_and_once_through_crashes(at, out):
    with closing(start_sink("bytes", at)) as sink:
        sink.write(given(a=b"\xff", deep_b="née"))
        receipt = sink.stage()
        sink.write(given(lost=b"1"))
    assert found(out) == {}
    with closing(start_sink("bytes", at, receipt)) as sink:
        [twice] = sink.write(given(a=b"other") + given(a=b"\xff", c=b""))
        receipt = sink.stage()
    for _ in range(2):
        with closing(start_sink("bytes", at, receipt)) as sink:
            sink.publish(receipt)
    assert found(out) == {"a": b"\xff", "deep/b": "née".encode(), "c": b""}
    assert twice.cause == "another packet of this run is named a too"


def test_sync_touches_only_what_differs(at, out):
    store("bytes", at, given(same=b"1", edited=b"1", old_gone=b"1"))
    (out / ".keep").touch()
    before = (out / "same").stat()
    store("bytes", at, given(same=b"1", edited=b"2", new=b"3"), run_id="second")
    assert found(out) == {"same": b"1", "edited": b"2", "new": b"3", ".keep": b""} and not (out / "old").exists()
    assert ((out / "same").stat().st_ino, (out / "same").stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize("why", ["append", "replay", "its own dead letter", "another's dead letter"])
def test_nothing_is_deleted_unless_the_result_is_whole(at, out, why):
    store("bytes", at, given(old=b"1"), run_id="earlier")
    with closing(
        start_sink("bytes", at | {"mode": "append"} if why == "append" else at, adding=why == "replay")
    ) as sink:
        sink.write(given(new=b"2") + ([{"name": "old"}] if "own" in why else []))
        if "another" in why:
            sink.note_set_aside(on_the_way=True)
        sink.publish(sink.stage())
    assert found(out) == {"old": b"1", "new": b"2"}


@pytest.mark.parametrize(
    "name", ["../x", "a/../../x", "{tmp}/x", "", ".", "a//b", "a/", "link/x", "good/x", "a\0", "x" * 256, "\udc80", 5]
)
def test_a_name_never_leaves_the_folder(at, out, tmp_path, name):
    out.mkdir()
    (out / "link").symlink_to(tmp_path)
    packet = {"name": name.format(tmp=tmp_path) if isinstance(name, str) else name, "content": b"1"}
    assert [each.payload for each in store("bytes", at, [*given(good=b"1"), packet])] == [packet]
    assert {name: content for name, content in found(tmp_path).items() if name[0] != "."} == {"out/good": b"1"}


def test_a_folder_that_holds_the_input_is_not_synced(project):
    project.write("work/in/a.txt", "1")
    components = {
        "files": {"broker": "bytes", "path": "work/in"},
        "out": {"sink": "bytes", "path": "work", "mode": "sync"},
    }
    project.solution(components, ["files -> out"])
    assert (
        "work holds work/in, which this output would delete"
        in project.compose("validate", "solution.json", expect=2).stderr
    )
