"""An endpoint's HTTP side, with no socket. The test plays the flow."""

import json
from dataclasses import dataclass, field
from types import SimpleNamespace

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openapi_spec_validator import validate

from broker_runtime.api.types import ANY
from broker_runtime.builtin.brokers.endpoint import EndpointSettings
from broker_runtime.data.codec.packets import decode, encode
from broker_runtime.data.schema.annotations import type_of
from broker_runtime.engine.placement import Placement
from broker_runtime.serving.endpoint.access import Access
from broker_runtime.serving.endpoint.connection import Connection, Connections
from broker_runtime.serving.endpoint.numbering import numbers_of
from broker_runtime.serving.endpoint.openapi import document
from broker_runtime.serving.endpoint.payloads import Payloads
from broker_runtime.serving.endpoint.pending import PendingRequests
from broker_runtime.serving.endpoint.site import Site


@dataclass
class File:
    name: str
    content_type: str
    content: bytes


@dataclass
class Album:
    pictures: list[File]
    title: str = ""
    tags: list[str] = field(default_factory=list)


@dataclass
class Photo:
    image: bytes
    top: int = 1


class Wire:
    def __init__(self, takes=ANY, **given):
        settings, self.notices = EndpointSettings.read({"public": True, **given}), []
        loop = SimpleNamespace(call_soon=lambda call: call())
        self.pending = PendingRequests(settings, numbers_of(0), loop, lambda _, notice: self.notices.append(notice))
        self.openapi = document("test", takes, ANY, settings)
        self.site = Site(self.pending, Access(settings, Placement()), Payloads(takes, {}), self.openapi, replies=True)
        self.written, self.closed, self.connections = b"", False, Connections()
        self.connection = Connection(self.site, self.connections)
        self.connection.connection_made(self)

    def write(self, data):
        self.written += data

    def close(self):
        self.closed = True

    abort = close

    def is_closing(self):
        return self.closed

    def __getattr__(self, name):
        return lambda *_: 0

    def post(self, url="/", method="POST", **options):
        request = httpx.Request(method, f"http://api{url}", **options)
        head = b"".join(b"%b: %b\r\n" % header for header in request.headers.raw)
        self.connection.data_received(f"{method} {url} HTTP/1.1\r\n".encode() + head + b"\r\n" + request.read())
        return self

    def taken(self):
        [(self.number, packet)] = self.pending.take(1).items()
        return decode(packet)

    def give(self, outcome, divisor=1):
        self.pending.settle("", [(self.number, divisor, outcome)])
        return self.written

    def refusal(self):
        return int(self.written[9:12]), json.loads(self.written.partition(b"\r\n\r\n")[2])["error"]


@given(st.lists(st.binary() | st.sampled_from([b"\r\n--", b"\r\n\r\n", b"--x--"]), min_size=1, max_size=3), st.text())
def test_a_form_arrives_byte_for_byte(contents, title):
    files = [("pictures", (f"../é {n}.png", content, "image/png")) for n, content in enumerate(contents)]
    packet = Wire(type_of(Album)).post(files=files, data={"title": title, "tags": ["a,b", "NA"]}).taken()

    pictures = [{"name": f"é {n}.png", "content_type": "image/png", "content": it} for n, it in enumerate(contents)]
    assert packet == {"pictures": pictures, "title": title, "tags": ["a,b", "NA"]}


def test_a_file_may_be_the_body_itself_and_json_still_works():
    png, photo = {"Content-Type": "image/png"}, type_of(Photo)
    assert Wire(photo).post("/?top=5", content=b"\x89{", headers=png).taken() == {"image": b"\x89{", "top": 5}
    assert Wire(type_of(bytes)).post(content=b"\x89", headers=png).taken() == b"\x89"
    assert Wire(type_of(bytes)).post(files={"any": b"\x89"}).taken() == b"\x89"
    assert Wire(photo).post(json={"image": "iQ=="}).taken() == {"image": b"\x89"}
    assert Wire().post(files={"image": b"\x89"}, data={"zip": "1234"}).taken() == {"image": b"\x89", "zip": "1234"}
    validate(Wire(photo).openapi)
    assert len(Wire(photo).openapi["paths"]["/"]["post"]["requestBody"]["content"]) == 3


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"content": b"\x89PNG"}, 400, 'give its "Content-Type"'),
        ({"files": {"image": b"x"}, "data": {"top": "many"}}, 422, '"top"'),
        ({"files": {"picture": b"x"}}, 422, 'The field "image" is missing.'),
        ({"files": [("image", b"x"), ("image", b"y")]}, 422, "given twice"),
        ({"content": b"--b\r\n\r\nx", "headers": {"Content-Type": "multipart/form-data; boundary=b"}}, 400, "whole"),
        ({"content": b"--", "headers": {"Content-Type": "multipart/form-data"}}, 400, "whole"),
        ({"files": [("other", b"")] * 1001}, 413, "1000 parts"),
    ],
)
def test_a_bad_upload_is_refused_with_the_reason(options, status, words):
    refused, error = Wire(type_of(Photo)).post(**options).refusal()
    assert refused == status and words in error


def test_a_body_past_the_limit_is_refused_before_it_comes_and_none_of_it_is_kept():
    wire = Wire()
    wire.connection.data_received(b"POST / HTTP/1.1\r\nContent-Length: 5000000\r\nExpect: 100-continue\r\n\r\n")
    assert wire.refusal()[0] == 413 and b"Connection: close" in wire.written
    wire.connection.data_received(bytes(4_000_000))
    assert (wire.pending.admission.bytes, wire.closed) == (0, False)
    wire.connection.data_received(bytes(1_000_000))
    assert wire.closed


@pytest.mark.parametrize("start", [b"POST / HTTP/1.1\r\nHo", b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"])
def test_a_slow_caller_takes_no_place_and_is_ended_in_time(start):
    wire = Wire()
    wire.connection.data_received(start)
    assert wire.pending.callers == 0
    wire.connections.now += 31
    wire.connection.check_times()
    assert (wire.refusal()[0], wire.closed, wire.pending.admission.bytes) == (408, True, 0)


@pytest.mark.parametrize(
    "start",
    [b"POST /", b"POST / HTTP/1.1\r\nA: ", b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n1\r\n0\r\nA: "],
)
def test_an_endless_head_is_refused(start):
    wire = Wire()
    for data in (start, *[b"x" * 10_000] * 8):
        wire.connection.data_received(data)
    assert (wire.refusal()[0], wire.closed) == (431, True)


@given(st.permutations(range(4)), st.integers(1, 200))
def test_pipelined_requests_are_answered_in_their_order_however_they_are_cut(order, size):
    upgrade = b"Connection: Upgrade\r\nUpgrade: h2c\r\n"
    wire, one = Wire(), b"POST / HTTP/1.1\r\n%bContent-Length: 1\r\n\r\n%d"
    data = b"".join(one % (upgrade * (number == 1), number) for number in range(4))
    for start in range(0, len(data), size):
        wire.connection.data_received(data[start : start + size])
    taken = list(wire.pending.take(9).items())
    wire.pending.settle("", [(taken[at][0], 1, taken[at][1]) for at in order])
    assert [answer[-1:] for answer in wire.written.split(b"HTTP/1.1 200")[1:]] == [b"0", b"1", b"2", b"3"]


@pytest.mark.parametrize(
    ("accept", "first", "error"),
    [
        ("text/event-stream", b'data: "a\\n"\n\n', b'event: error\ndata: {"error":"broken"}\n\n'),
        ("application/x-ndjson, */*", b'"a\\n"\n', b'{"error":"broken"}\n'),
    ],
)
def test_a_stream_that_fails_says_so_and_does_not_end_as_a_whole_one(accept, first, error):
    wire = Wire().post(json=1, headers={"Accept": accept})
    wire.taken()
    assert wire.give(encode("a\n"), 2).endswith(b"%x\r\n%b\r\n" % (len(first), first))
    assert wire.give("broken").endswith(error + b"\r\n") and wire.closed


@pytest.mark.parametrize("is_stored", [True, False])
def test_a_waiting_request_outlasts_its_caller_only_if_something_keeps_it(is_stored):
    wire = Wire().post(json=1)
    wire.pending.leave_traces = is_stored
    wire.connection.connection_lost(None)
    assert len(wire.pending.take(1)) == is_stored


def test_the_bricks_hear_of_a_caller_who_falls_behind_or_leaves():
    wire = Wire().post(json=1, headers={"Accept": "text/event-stream"})
    wire.taken()
    wire.connection.pause_writing()
    wire.connection.resume_writing()
    wire.connection.connection_lost(None)
    assert (wire.notices, wire.pending.callers, wire.pending.admission.bytes) == (["wait", "go on", "cancel"], 0, 0)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (b"\x89", b"200 OK\r\nContent-Type: image/png\r\nContent-Length: 1\r\n\r\n\x89"),
        ({"content": "é", "content_type": "text/csv"}, b"Content-Type: text/csv\r\nContent-Length: 2\r\n\r\n\xc3\xa9"),
        ({"content": b"", "content_type": "a/b\r\nSet-Cookie: x"}, b"is no media type"),
        (5, b"the reply is no bytes"),
    ],
)
def test_replies_may_be_bytes_with_a_type(reply, expected):
    wire = Wire(content_type="image/png").post(json=1)
    wire.taken()
    assert expected in wire.give(encode(reply))


@pytest.mark.parametrize(("origin", "allowed"), [("https://a.example", True), ("https://b.example", False)])
def test_only_the_named_origins_may_call_from_a_page(origin, allowed):
    for method in ("OPTIONS", "POST"):
        wire = Wire(public=False, token="secret", cors=["https://a.example"])
        written = wire.post(method=method, headers={"Origin": origin}).written
        assert (f"Allow-Origin: {origin}\r\n".encode() in written) is allowed
        assert int(written[9:12]) == (204 if allowed and method == "OPTIONS" else 401)


def test_an_openai_option_that_the_brick_would_ignore_is_refused():
    status, error = Wire(type_of(Album), format="openai-chat").post(json={"tools": [{}], "stop": None}).refusal()
    assert (status, error["param"]) == (422, "tools")


def test_only_large_requests_are_shared_with_a_replica_that_has_no_port():
    wire, passed_on = Wire(), []
    wire.site.share_with([passed_on.append])
    for size in (10, 10, 10, 5000, 5000):
        wire.post(json="x" * size)
    assert ([len(it.body) for it in passed_on], wire.pending.callers) == ([5002], 4)
