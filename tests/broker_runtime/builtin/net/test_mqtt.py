import json
import uuid
from contextlib import closing

import pytest
from paho.mqtt.publish import multiple

from broker_runtime.builtin.brokers.mqtt import MqttBroker
from broker_runtime.errors import RunError
from composer.testing.conformance import BrokerConformance, records
from tests.broker_runtime.builtin.net.servers import PASSWORD, mosquitto, program
from tests.broker_runtime.builtin.sinks.support import make, take
from tests.support import free_port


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
        chunks = broker.read(None)
        assert take(chunks, 1)[0] == ["ready"]
        next(chunks)
    publish(port, [(f"{root}/x", json.dumps(row)) for row in records(0, 100)])
    with closing(make("broker", "mqtt", settings)) as broker:
        assert take(broker.read(None), 100)[0] == records(0, 100)


def test_a_chunk_that_was_not_passed_on_comes_again(port):
    settings = subscription(port, ["1"])[1]
    for _ in range(2):
        with closing(make("broker", "mqtt", settings)) as broker:
            assert take(broker.read(None), 1)[0] == [1]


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


def test_failures_are_named(port):
    settings = subscription(port, ["1"])[1]
    for change, message in [
        ({"password": "not-the-word"}, "refuses the connection"),
        ({"topic": "a/#/b"}, 'this "topic"'),
        ({"url": f"mqtt://me:not-the-word@127.0.0.1:{free_port()}", "retry_for": 0}, "cannot be reached"),
    ]:
        with (
            closing(make("broker", "mqtt", settings | change)) as broker,
            pytest.raises(RunError, match=message) as failure,
        ):
            take(broker.read(None), 1)
        assert "not-the-word" not in str(failure.value)
