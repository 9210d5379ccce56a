"""The connector's state on a real object store, with no processes."""

import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import pytest

from broker_runtime.api.plugin import Context
from broker_runtime.builtin.state import parts, records
from broker_runtime.builtin.state.letters import BucketLetterBox
from broker_runtime.builtin.state.objects import Objects
from broker_runtime.data.blueprint import Blueprint, Node
from broker_runtime.data.dead_letters import dead_letter
from broker_runtime.engine.connector.records import Checkpoint, Run
from broker_runtime.engine.connector.store import STATUS, Store
from broker_runtime.engine.keyed.manifest import ALL_KEYS, Manifest, Part, dump_block, load_block
from broker_runtime.errors import RunError
from tests.support import wait_until


class Ousted(Exception):
    pass


def oust():
    raise Ousted


@pytest.fixture
def objects(bucket, s3_storage):
    return Objects(f"s3://{bucket.key}", s3_storage, Context("connector"), 5)


def connector(objects, holder="a", solution="test"):
    return Store(records.BucketRecords(objects, solution, holder, lambda: None, oust))


def test_an_older_connector_can_store_nothing_once_a_newer_has_begun(objects):
    old, new = connector(objects, "old"), connector(objects, "new")
    assert old.backend.lock(wait=True)
    old.save(Checkpoint("run", 1))
    assert new.backend.lock(wait=True)
    for attempt in lambda: old.save(Checkpoint("run", 2)), lambda: old.save(Run("run")), old.backend.flush:
        with pytest.raises(Ousted):
            attempt()
    assert new.load(Checkpoint).number == 1
    new.save(Checkpoint("run", 3))
    assert connector(objects).load(Checkpoint).number == 3


def test_a_write_whose_answer_was_lost_is_not_taken_for_another_connectors(objects, monkeypatch):
    store, put = connector(objects), objects.put
    store.backend.lock(wait=False)
    monkeypatch.setattr(objects, "put", lambda *given, **options: put(*given, **options) and put(*given, **options))
    for number in 1, 2:
        store.save(Checkpoint("run", number))
    assert connector(objects).load(Checkpoint).number == 2


def test_a_run_that_is_well_is_not_ousted_and_one_that_has_lost_a_member_is_replaced(objects, monkeypatch):
    first, head = connector(objects, "first"), objects.head
    first.backend.lock(wait=False)
    objects.put(STATUS, b'{"phase": "gathering"}')
    monkeypatch.setattr(objects, "head", lambda name: objects.put(STATUS, objects.get(STATUS)) and head(name))
    assert not connector(objects, "second").backend.lock(wait=False)
    first.save(Run("run"))
    assert connector(objects, "on a cluster").backend.lock(wait=True)


def test_another_solutions_state_is_left_alone(objects):
    (orders := connector(objects, solution="orders")).backend.lock(wait=False)
    with pytest.raises(RunError, match="holds the state of another solution, orders"):
        connector(objects, solution="users").backend.lock(wait=True)
    orders.save(Run("run"))


@pytest.mark.parametrize("status", [200, 501])
def test_a_store_that_ignores_or_lacks_conditions_is_refused(status):
    held = {}

    class Careless(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_PUT(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if status == 501 and ("If-Match" in self.headers or "If-None-Match" in self.headers):
                return self.answer(501, b"<Error><Code>NotImplemented</Code><Message>No</Message></Error>")
            held[self.path] = body
            self.answer(200)

        def do_GET(self):
            self.answer(200, held[self.path])

        def do_DELETE(self):
            del held[self.path]
            self.answer(200)

        do_HEAD = do_GET

        def answer(self, code, body=b""):
            self.send_response(code)
            self.send_header("ETag", '"tag"')
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Careless) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        storage = {"key": "k", "secret": "s", "endpoint_url": f"http://127.0.0.1:{server.server_port}"}
        with pytest.raises(RunError, match="does not honour conditional writes"):
            connector(Objects("s3://data/state", storage, Context("connector"), 5)).backend.lock(wait=False)
        server.shutdown()
    assert not held


def test_a_part_reads_back_from_any_checkpoint_and_stays_in_few_objects(objects, monkeypatch):
    monkeypatch.setattr(parts, "SMALL", 300)
    monkeypatch.setattr(parts, "LARGE", 600)
    writer, chance, written, sizes = parts.BucketParts(objects, "keyed"), random.Random(5), [], [0]
    writer.append("outdated", dump_block({b"k": b"v"}))
    for number in range(40):
        written.append({b"key": bytes([number]) * chance.choice([1, 1, 1, 20, 700])})
        writer.append("part", block := dump_block(written[-1]))
        sizes.append(sizes[-1] + len(block))
        if chance.random() < 0.7 or number == 39:
            writer.make_durable()
            writer.keep_only([Manifest("", ALL_KEYS, 1, [Part("part", sizes[-1], ALL_KEYS)])])
    wait_until(lambda: sum(objects.sizes("keyed").values()) == sizes[-1], "the useless pieces to go")
    assert len(objects.sizes("keyed")) < 15

    (reader := parts.BucketParts(objects, "keyed")).take_stock()
    for first, last in (0, 40), (0, 17), (9, 31), (39, 40):
        bodies = reader.read("count", Part("part", sizes[last], ALL_KEYS), sizes[first])
        assert [load_block(body, ALL_KEYS) for body in bodies] == written[first:last]

    objects.delete([name for name in objects.sizes("keyed") if name.endswith(f"-{sizes[-1]}")])
    (reader := parts.BucketParts(objects, "keyed")).take_stock()
    with pytest.raises(RunError, match=r"keyed/part/, a part of the keyed state of count, is cut short"):
        reader.check("count.1", Manifest("", ALL_KEYS, 1, [Part("part", sizes[-1], ALL_KEYS)]))


def test_each_dead_letter_is_published_once_whatever_an_older_connector_does(objects):
    def letter_box(receipts, live=True):
        node = Node(container_name="clean", kind="brick", uses="clean.py", live=live)
        (box := BucketLetterBox(objects, Blueprint(name="test", nodes=[node], connections=[]), False)).take_stock()
        box.recover("run", receipts, False)
        return box

    def stage(box, payload):
        box.write("clean", msgspec.json.encode([dead_letter("clean", payload, "bad", port="Default")]))
        return box.stage()

    old = letter_box({})
    stored = stage(old, 1)
    stage(old, "in no checkpoint")
    (new := letter_box(stored)).publish(stored)
    later = stage(new, 2)
    old.publish(stored)
    old.recover("run", stored, False)
    new.publish(later)
    assert [letter.payload for letter in new.read("clean")] == [1, 2] and not objects.sizes("staged")

    finite = letter_box({}, live=False)
    finite.publish(stage(finite, 3))
    assert [letter.payload for letter in finite.read("clean")] == [3]
