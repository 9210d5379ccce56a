import gzip
import json
import ssl
import subprocess
import threading
import time
from contextlib import closing

import pytest

from broker_runtime.builtin.brokers.http import HttpBroker
from broker_runtime.builtin.net import http
from broker_runtime.builtin.sinks.webhook import WebhookSink
from broker_runtime.errors import RunError
from composer.testing.conformance import BrokerConformance, SinkConformance, records
from tests.broker_runtime.builtin.sinks.support import make, read_all, start_sink, store, take
from tests.support import free_port

ITEMS = records(0, 5)


class TestBrokerConformance(BrokerConformance):
    plugin = HttpBroker

    @pytest.fixture(autouse=True, params=[None, 600])
    def _web(self, web, request):
        self.web, self.poll = web, request.param

    def source(self, rows):
        return {"url": self.web(lambda _: (200, {}, rows)).url, "poll": self.poll}


class TestWebhookConformance(SinkConformance):
    plugin = WebhookSink

    @pytest.fixture(autouse=True, params=[None, 3])
    def _web(self, web, request):
        self.server, self.batch = web(lambda _: (200, {}, {})), request.param

    def settings(self):
        return {"url": self.server.url, "batch": self.batch}

    def published(self):
        bodies = [json.loads(request.body) for request in self.server.requests]
        return [item["packet"] for body in bodies for item in body] if self.batch else bodies


def page(request):
    query = request.query
    start = int(query.get("from") or query.get("after") or 2 * (int(query.get("page", 1)) - 1))
    more = start + 2 < len(ITEMS)
    meta = {"cursor": start + 2 if more else None, "url": f"?from={start + 2}" if more else None}
    link = {"Link": f'<{meta["url"]}>; rel="next"'} if more else {}
    return 200, link, {"data": {"items": ITEMS[start : start + 2]}, "meta": meta}


@pytest.mark.parametrize(
    "pages",
    [
        None,
        {"by": "url", "next": "meta.url"},
        {"by": "cursor", "next": "meta.cursor", "param": "after"},
        {"by": "number", "param": "page"},
        {"by": "offset", "param": "from"},
    ],
)
def test_pages(web, pages):
    server = web(page)
    settings = {"url": server.url, "records": "data.items", "pages": pages, "headers": {"X-Key": "k"}}
    assert read_all("http", settings | {"params": {"q": "a&b"}}) == ITEMS
    assert server.requests[0].query["q"] == "a&b"
    assert {request.headers["X-Key"] for request in server.requests} == {"k"}


def test_a_server_that_ignores_the_page_number_is_caught(web):
    with pytest.raises(RunError, match="same page twice"):
        read_all("http", {"url": web(page).url, "records": "data.items", "pages": {"by": "number", "param": "p"}})


def test_polling_fetches_again(web):
    server = web(lambda _: (200, {}, {"call": len(server.requests)}))
    with closing(make("broker", "http", {"url": server.url, "poll": "10ms"})) as broker:
        assert take(broker.read(None), 2)[0] == [{"call": 1}, {"call": 2}]


def test_retry_after_is_honoured(web):
    answers, times = iter([(503, {}, {}), (429, {"Retry-After": "1"}, {}), (200, {}, ITEMS)]), []
    server = web(lambda _: times.append(time.monotonic()) or next(answers))
    assert read_all("http", {"url": server.url}) == ITEMS
    assert times[2] - times[1] >= 1


@pytest.mark.parametrize("header", ["Location", "Link"])
def test_credentials_stay_with_their_host(web, header):
    other = web(lambda _: (200, {}, ITEMS))
    answer = (
        (302, {header: other.url}, []) if header == "Location" else (200, {header: f'<{other.url}>; rel="next"'}, [])
    )
    first = web(lambda _: answer)
    url = first.url.replace("//", "//me:word@")
    assert read_all("http", {"url": url, "headers": {"X-Key": "hidden"}}) == ITEMS
    assert first.requests[0].headers["Authorization"].startswith("Basic")
    assert not {"X-Key", "Authorization"} & set(other.requests[0].headers)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((401, {}, {}), "Check the credentials"),
        ((200, {}, b"<html>"), "is not JSON"),
        ((200, {}, {"rows": []}), "Its keys are rows"),
        ((429, {"Retry-After": "Fri, 31 Dec 2100 23:59:59 GMT"}, {}), "asks for a wait"),
        ((200, {"Content-Encoding": "gzip"}, gzip.compress(b" " * (3 << 20))), "is over 1 MB"),
        (None, "cannot be reached"),
    ],
    ids=range(6),
)
def test_failures_are_named_without_secrets(web, monkeypatch, caplog, answer, message):
    monkeypatch.setattr(http, "LARGEST_BODY", 1 << 20)
    url = web(lambda _: answer).url if answer else f"http://127.0.0.1:{free_port()}"
    with pytest.raises(RunError, match=message) as failure:
        read_all("http", {"url": f"{url}/hidden?key=hidden", "records": "items", "retry_for": 0.2})
    assert "hidden" not in f"{failure.value}{caplog.text}"


def test_a_certificate_is_verified(web, tmp_path):
    command = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=a"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    url = web(lambda _: (200, {}, ITEMS), tls).url
    with pytest.raises(RunError, match="not trusted"):
        read_all("http", {"url": url})
    assert read_all("http", {"url": url, "ca_file": str(tmp_path / "cert")}) == ITEMS


def test_a_packet_sent_again_has_the_same_key_and_an_equal_one_has_another(web):
    server = web(lambda _: (200, {}, {}))
    with closing(start_sink("webhook", {"url": server.url})) as sink:
        sink.write([1])
        receipt = sink.stage()
        sink.write([1, 2])
    with closing(start_sink("webhook", {"url": server.url}, receipt)) as sink:
        sink.write([1, 3])
    first, second, third, again, other = (request.headers["Idempotency-Key"] for request in server.requests)
    assert second == again and len({first, second, third, other}) == 4


@pytest.mark.parametrize("batch", [None, 10])
def test_a_packet_that_the_receiver_refuses_is_set_aside(web, batch):
    server = web(
        lambda request: (422, {}, f"no, {request.headers['X-Key']}") if b"bad" in request.body else (200, {}, {})
    )
    rejected = store("webhook", {"url": server.url, "batch": batch, "headers": {"X-Key": "hidden"}}, ["x", "bad", "y"])
    assert [each.payload for each in rejected] == ["bad"] and rejected[0].cause.endswith('"no, ***"')


def test_a_redirect_that_would_drop_the_packet_fails(web):
    with pytest.raises(RunError, match="answers 301"):
        store("webhook", {"url": web(lambda _: (301, {"Location": "/new"}, {})).url}, [1])


def test_a_webhook_has_several_requests_under_way_and_tells_all_failures_before_a_checkpoint(web):
    together = threading.Barrier(4, timeout=30)

    def answer(request):
        together.wait()
        return 422 if json.loads(request.body) in (1, 7) else 200, {}, {}

    server = web(answer)
    with closing(make("sink", "webhook", {"url": server.url, "in_flight": 4, "rate": "100/s"})) as sink:
        sink.recover(None)
        rejected = [each for number in range(8) for each in sink.write([number])] + sink.settle()
    assert sorted(json.loads(request.body) for request in server.requests) == list(range(8))
    assert sorted(each.payload for each in rejected) == [1, 7]


@pytest.mark.parametrize("last", [0, False, "0"])
def test_a_last_cursor_of_zero_or_false_is_not_followed(web, last):
    pages = iter([{"items": ITEMS[:2], "next": 7}, {"items": ITEMS[2:], "next": last}])
    settings = {"records": "items", "pages": {"by": "cursor", "param": "cursor", "next": "next"}}
    assert read_all("http", settings | {"url": web(lambda _: (200, {}, next(pages))).url}) == ITEMS


@pytest.mark.parametrize("headers", [{"Retry-After": "0"}, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1"}])
def test_a_403_that_is_a_rate_limit_is_waited_for(web, headers):
    answers = iter([(403, headers, {}), (200, {}, ITEMS)])
    assert read_all("http", {"url": web(lambda _: next(answers)).url}) == ITEMS


@pytest.mark.parametrize(("statuses", "set_aside"), [([504, 409, 409, 200], 0), ([409], 1)])
def test_a_409_to_a_repeated_request_means_that_the_first_is_still_at_work(web, statuses, set_aside):
    answers = iter(statuses)
    assert len(store("webhook", {"url": web(lambda _: (next(answers), {}, {})).url}, ITEMS[:1])) == set_aside
    assert next(answers, None) is None
