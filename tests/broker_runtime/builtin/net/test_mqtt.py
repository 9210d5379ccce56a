import json
import socket
import uuid
from contextlib import closing

import pytest
from paho.mqtt.publish import multiple

from broker_runtime.builtin.brokers.mqtt import MqttBroker
from broker_runtime.errors import RunError
from composer.testing.conformance import BrokerConformance, records
from tests.broker_runtime.builtin.net.servers import PASSWORD, certify, mosquitto, program
from tests.broker_runtime.builtin.sinks.support import make, take
from tests.broker_runtime.engine.recovery.local import kill, running
from tests.support import free_port, wait_until


@pytest.fixture(scope="module")
def port(require, tmp_path_factory):
    require(program("mosquitto"), "mosquitto")
    with mosquitto(tmp_path_factory.mktemp("mosquitto")) as port:
        yield port


def publish(port, messages, retain=False):
    login = {"username": "tester", "password": PASSWORD}
    multiple([(topic, body, 1, retain) for topic, body in messages], "127.0.0.1", port, auth=login)


def subscription(port, retained=()):
    root = uuid.uuid4().hex
    publish(port, [(f"{root}/{number}", body) for number, body in enumerate(retained)], retain=True)
    return root, {"url": f"mqtt://127.0.0.1:{port}", "topic": f"{root}/#", "user": "tester", "password": PASSWORD}


def committing(broker, position):
    for chunk in broker.read(position):
        yield chunk
        broker.commit(chunk.position)


class TestConformance(BrokerConformance):
    plugin = MqttBroker
    count = 50

    @pytest.fixture(autouse=True)
    def _port(self, port):
        self.port = port

    def source(self, rows):
        return subscription(self.port, map(json.dumps, rows))[1]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_what_is_sent_while_the_run_is_stopped_comes_afterwards(port, protocol):
    root, settings = subscription(port, ['"ready"'])
    settings |= {"protocol": protocol}
    with closing(make("broker", "mqtt", settings)) as broker:
        packets, _, position = take(broker.read(None), 1)
        assert packets == ["ready"]
        broker.commit(position)
    publish(port, [(f"{root}/x", json.dumps(row)) for row in records(0, 100)])
    with closing(make("broker", "mqtt", settings)) as broker:
        assert take(committing(broker, position), 100)[0] == records(0, 100)


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_session_that_was_opened_but_never_subscribed(port, protocol, monkeypatch):
    settings = subscription(port, ["1"])[1] | {"protocol": protocol}
    with closing(make("broker", "mqtt", settings)) as broker:
        monkeypatch.setattr(broker, "_subscribe", lambda client: None)  # as if it had died there
        position = next(chunk for chunk in broker.read(None) if broker.connections).position
    with closing(make("broker", "mqtt", settings)) as broker:
        assert take(broker.read(position), 1)[0] == [1]


def test_what_no_checkpoint_holds_comes_again(port):
    settings = subscription(port, ["1"])[1]
    for _ in range(2):
        with closing(make("broker", "mqtt", settings)) as broker:
            chunks = broker.read(None)
            assert take(chunks, 1)[0] == [1]
            next(chunks)


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_broken_connection_repeats_no_open_message_and_drops_no_equal_one(port, protocol):
    root, settings = subscription(port, ["7"])
    with closing(make("broker", "mqtt", settings | {"protocol": protocol})) as broker:
        chunks = broker.read(None)
        assert take(chunks, 1)[0] == [7]
        broker.client.socket().shutdown(socket.SHUT_RDWR)
        publish(port, [(f"{root}/0", "7"), (f"{root}/0", "8")])
        assert take(chunks, 2)[0] == [7, 8]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_its_own_crash_loses_no_message_and_a_stop_repeats_none(project, port, protocol):
    def published():
        return project.jsonl("out.jsonl") if (project.root / "out.jsonl").exists() else []

    def send(numbers):
        publish(port, [(f"{root}/x", str(number)) for number in numbers])

    root, settings = subscription(port, ["0"])
    project.write(
        "gate.py",
        """
        import os, time

        def process(number):
            while number == 2 and not os.path.exists("open"):
                open("reached", "w").close()
                time.sleep(0.02)
            return number
        """,
    )
    heard = {"broker": "mqtt", **settings, "protocol": protocol, "password": "${PASSWORD}"}
    components = {"heard": heard, "gate": {"brick": "gate.py"}, "out": {"sink": "jsonl", "path": "out.jsonl"}}
    project.solution(components, ["heard -> gate -> out"])
    with running(project, env={"PASSWORD": PASSWORD}) as run:
        wait_until(published)
        send([1])
        wait_until(lambda: published() == [0, 1])
        send(range(2, 300))
        wait_until((project.root / "reached").exists)  # no checkpoint can hold these
        assert kill(run, "heard")
        project.write("open", "")
        wait_until(lambda: 299 in published())
        before = published()
        send(range(300, 600))
        run.terminate()
        assert run.wait(60) == 0
    with running(project, env={"PASSWORD": PASSWORD}):
        wait_until(lambda: 599 in published())
    assert before[before.index(2) :] == list(range(2, 300))
    assert published()[len(before) :] == list(range(300, 600))


def test_text_messages_with_their_topic(port):
    root, settings = subscription(port, ["21.5", b"\xff"])
    with closing(make("broker", "mqtt", settings | {"format": "text", "topic_field": "topic"})) as broker:
        packets, rejected, _ = take(broker.read(None), 2)
    assert packets == [{"value": "21.5", "topic": f"{root}/0"}]
    assert [(each.payload, each.where) for each in rejected] == [(b"\xff", f"{root}/1")]


def test_it_subscribes_again_when_the_server_is_back(port, tmp_path):
    with mosquitto(tmp_path) as own:
        root, settings = subscription(own, ["1"])
        broker = make("broker", "mqtt", settings)
        chunks = broker.read(None)
        assert take(chunks, 1)[0] == [1]
    with mosquitto(tmp_path, own), closing(broker):
        publish(own, [(f"{root}/0", "2")], retain=True)
        assert take(chunks, 1)[0] == [2]


@pytest.fixture(scope="module")
def secured(port, tmp_path_factory):
    """Settings for a server that has TLS and wants a client certificate, and the server's plain port."""
    folder, tls_port = tmp_path_factory.mktemp("tls"), free_port()
    server, client = certify(folder, "server"), certify(folder, "client")
    tls = [f"certfile {server[0]}", f"keyfile {server[1]}", f"cafile {client[0]}", "require_certificate true"]
    with mosquitto(folder, more=[f"listener {tls_port} 127.0.0.1", *tls]) as plain:
        files = {"ca_file": server[0], "cert_file": client[0], "key_file": client[1]}
        yield subscription(plain, ["1"])[1] | {"url": f"mqtts://127.0.0.1:{tls_port}", **files}, plain


def test_tls_with_a_client_certificate(secured):
    with closing(make("broker", "mqtt", secured[0])) as broker:
        assert take(broker.read(None), 1)[0] == [1]


def test_failures_of_tls_are_named(secured):
    settings, plain = secured
    anonymous = {"cert_file": "", "key_file": ""}
    for change, message in [
        ({"ca_file": ""}, 'not trusted: self.signed certificate. .*"ca_file"'),
        ({"url": settings["url"].replace("127.0.0.1", "localhost")}, "not trusted: Hostname mismatch"),
        ({"key_file": settings["ca_file"]}, 'Cannot use .*"key_file"'),
    ]:
        with closing(make("broker", "mqtt", settings | change)) as broker, pytest.raises(RunError, match=message):
            take(broker.read(None), 1)
    for change in [
        anonymous,
        anonymous | {"url": settings["url"].replace("mqtts", "mqtt")},
        {"url": f"mqtts://127.0.0.1:{plain}"},
    ]:
        with closing(make("broker", "mqtt", settings | change)) as broker:
            chunks = broker.read(None)
            wait_until(lambda b=broker, c=chunks: next(c) and 'mqtts://, or a "cert_' in str(b.context.health.outage))


def test_failures_are_named(port):
    settings = subscription(port, ["1"])[1]
    for change, message in [
        ({"password": "not-the-word"}, "refuses the connection"),
        ({"topic": "a/#/b"}, 'this "topic"'),
        ({"url": f"mqtt://me:not-the-word@127.0.0.1:{free_port()}", "retry_for": 2}, "cannot be reached.*refused"),
    ]:
        with (
            closing(make("broker", "mqtt", settings | change)) as broker,
            pytest.raises(RunError, match=message) as failure,
        ):
            take(broker.read(None), 1)
        assert "not-the-word" not in str(failure.value)
