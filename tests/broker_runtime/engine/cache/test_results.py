import os
import sqlite3
import time

import pytest
from msgspec.structs import replace

from broker_runtime.data import unread
from broker_runtime.data.blueprint import Caching, Mount, Node
from broker_runtime.data.codec.packets import encode
from broker_runtime.engine.cache import contents, store
from broker_runtime.engine.cache.results import Results
from broker_runtime.errors import RunError

NODE = Node(container_name="ask", kind="brick", uses="ask.py", cache=Caching("code"))


def key(packet, port="A"):
    return port.encode() + b"\0" + encode(packet)


@pytest.fixture
def opened(tmp_path):
    made = []

    def open_results(options=(), borrowed=(), node=NODE, **caching):
        node = replace(node, cache=replace(node.cache, **caching))
        made.append(Results(tmp_path / "cache", node, dict(options), [str(it) for it in borrowed]))
        return made[-1]

    yield open_results
    for results in made:
        results.close()


def paid(results, packet, value=b"result"):
    """Whether the packet missed. It has a result afterwards."""
    missed = results.get([key(packet)]) == [None]
    if missed:
        results.put(key(packet), value)
    return missed


def test_another_replica_finds_a_result_at_once(opened):
    one, other = opened(), opened(node=replace(NODE, container_name="renamed", replicas=3))
    one.put(key(1), b"one")
    found = other.get([key(1, "B"), key(1.0), key(True), *map(key, range(1200))])
    assert found == [None] * 4 + [b"one"] + [None] * 1198
    assert other.hits == 1


def test_code_options_and_variables_count_unless_ignored(opened, monkeypatch):
    with_env = replace(NODE, env={"MODEL": "${CHOICE:-small}"})
    assert paid(opened({"a": 1, "b": 2}), 1)
    assert not paid(opened({"b": 2, "a": 1}), 1)
    assert not paid(opened({"a": 1, "b": 2, "key": "rotated"}, ignore=("key",)), 1)
    assert paid(opened({"a": 1, "b": 3}), 1)
    assert paid(opened({"a": 1, "b": 2}, code="edited"), 1)
    assert paid(opened(node=with_env), 1) and paid(opened(variables=("CHOICE",)), 1)
    monkeypatch.setenv("CHOICE", "large")
    assert paid(opened(node=with_env), 1) and paid(opened(variables=("CHOICE",)), 1)


@pytest.mark.parametrize("named", ["", "/weights", "/*s"])
def test_files_count_by_content_wherever_they_lie(opened, project, named):
    node = replace(NODE, mounts=[Mount("model", "here", "/data")])
    for folder in ("here", "there"):
        project.write(f"{folder}/weights", "first")
    assert paid(opened({"model": f"{project.root}/here{named}"}, node=node), 1)
    assert not paid(opened({"model": f"{project.root}/there{named}"}, node=node), 1)
    project.write("there/weights", "other")
    assert paid(opened({"model": f"{project.root}/there{named}"}, node=node), 1)


def test_a_file_is_read_again_only_after_a_write_even_one_that_hides_its_time(opened, project, monkeypatch):
    file, reads, read = project.write("in/a", "first"), [], contents.Contents._read
    monkeypatch.setattr(contents.Contents, "_read", lambda *given: reads.append(1) or read(*given))
    monkeypatch.setattr(time, "time_ns", lambda: file.stat().st_ctime_ns + 10**10)
    packet, before = {"path": str(file)}, file.stat()

    assert paid(opened(borrowed=[file.parent]), packet) and not paid(opened(borrowed=[file.parent]), packet)
    assert len(reads) == 1
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_text("other")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert paid(opened(borrowed=[file.parent]), packet)
    file.write_text("first")
    assert not paid(opened(borrowed=[file.parent]), packet)


def test_a_result_is_not_kept_for_a_file_that_changed_during_the_call(opened, project):
    file = project.write("in/a", "first")
    results, packet = opened(borrowed=[file.parent]), key(str(file))
    assert results.get([packet]) == [None]
    file.write_text("second")
    results.put(packet, b"of either")
    assert results.get([packet]) == [None]


def test_a_reference_and_the_content_are_one_packet(opened, project):
    content = bytes(unread.LARGE + 1)
    file = project.write("in/a", content)
    assert paid(opened(), {"content": content})
    assert not paid(opened(borrowed=[file.parent]), {"content": unread.reference(str(file), len(content))})


def test_a_result_holds_elsewhere_unless_it_names_a_path(opened, project):
    here, there = ([project.write(f"{folder}/{name}", name) for name in "ab"] for folder in ("here", "there"))
    local, contained = opened(borrowed=[here[0].parent]), opened(borrowed=[there[0].parent])
    assert paid(local, str(here[0])) and not paid(contained, str(there[0]))
    assert paid(local, str(here[1]), encode(str(here[1]))) and paid(contained, str(there[1]), encode(str(there[1])))
    assert local.get([key(str(here[1]))]) == [encode(str(here[1]))]


def test_results_expire_and_are_pruned_by_their_use(opened, tmp_path, monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    lasting, brief = opened(), opened(code="brief", expire_after=60)
    assert paid(lasting, "used") and paid(lasting, "unused") and paid(brief, 1) and paid(brief, 2)
    now[0] += 59
    assert not paid(brief, 1)
    now[0] += 2
    assert paid(brief, 1)
    kept = store.Store(tmp_path / "cache")
    assert kept.prune(30) == 1
    now[0] += 31 * store.DAY
    assert not paid(lasting, "used")
    assert (kept.prune(30, "another"), kept.prune(30, "ask")) == (0, 2)
    assert not paid(lasting, "used") and paid(lasting, "unused")
    kept.close()


def test_nothing_is_given_again_of_a_brick_that_was_found_to_keep_state(opened):
    results = opened()
    results.put(key(1), b"the first")
    with pytest.raises(RunError, match=r"keeps state \(self.count\)"):
        results.refuse_state(["self.count"])
    with pytest.raises(RunError, match=r"keeps state \(self.count\)"):
        opened()


def test_a_newer_or_damaged_store_is_refused_and_left_as_it_is(opened, project):
    file = project.write(f"cache/{store.FILE}", b"not a database" * 100)
    with pytest.raises(RunError, match=r"results\.sqlite is damaged"):
        opened()
    assert file.read_bytes() == b"not a database" * 100
    file.unlink()
    sqlite3.connect(file).execute("PRAGMA user_version = 2").connection.close()
    with pytest.raises(RunError, match="has format 2, and this Composer reads up to 1"):
        opened()
