"""Against librdkafka's mock cluster, which speaks the real protocol on loopback."""

import json
import uuid
from contextlib import closing

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from broker_runtime.builtin.brokers.kafka import KafkaBroker
from broker_runtime.builtin.net import kafka
from broker_runtime.builtin.sinks.kafka import KafkaSink
from broker_runtime.errors import RunError
from composer.testing.conformance import BrokerConformance, SinkConformance, records
from tests.broker_runtime.builtin.sinks.support import make, read_all, start_sink, store, take
from tests.support import free_port, wait_until


@pytest.fixture(scope="module")
def cluster():
    return Producer({"test.mock.num.brokers": 1, "log_level": 0})


@pytest.fixture
def topic(cluster):
    name = uuid.uuid4().hex
    broker = cluster.list_topics(name, timeout=30).brokers[1]
    return {"servers": f"{broker.host}:{broker.port}", "topic": name}


def send(cluster, topic, values, partition=0):
    for value in values:
        cluster.produce(topic["topic"], value if isinstance(value, bytes) else json.dumps(value), partition=partition)
    cluster.flush()


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


class TestBrokerConformance(BrokerConformance):
    plugin = KafkaBroker

    @pytest.fixture(autouse=True, params=[False, True])
    def _topic(self, cluster, topic, request):
        self.cluster, self.topic = cluster, topic | {"until_end": request.param}

    def source(self, rows):
        send(self.cluster, self.topic, rows)
        return self.topic


class TestSinkConformance(SinkConformance):
    plugin = KafkaSink

    @pytest.fixture(autouse=True)
    def _topic(self, topic):
        self.topic = topic

    def settings(self):
        return self.topic

    def published(self):
        return by_id(read_all("kafka", self.topic | {"until_end": True}))  # partitions have no common order


def test_offsets_are_committed_only_with_the_checkpoint(cluster, topic):
    settings = topic | {"group": "readers"}
    send(cluster, topic, records(0, 3))
    with closing(make("broker", "kafka", settings)) as broker:
        chunks = broker.read(None)
        position = take(chunks, 3)[2]
        send(cluster, topic, records(3, 5))
        take(chunks, 2)
        broker.commit(position)
    with closing(Consumer({"bootstrap.servers": topic["servers"], "group.id": "readers"})) as observer:
        assert observer.committed([TopicPartition(topic["topic"], 0)], timeout=30)[0].offset == 3
    assert read_all("kafka", settings | {"until_end": True}, run_id="next") == records(3, 5)


def test_replicas_share_the_partitions_and_commit_only_their_own(cluster, topic):
    settings = topic | {"group": "sharers", "until_end": True}
    for partition in range(4):
        send(cluster, topic, records(10 * partition, 10 * partition + 10), partition)
    with closing(make("broker", "kafka", settings, replica=0, replicas=3)) as broker:
        *_, last = broker.read(None)
        broker.commit(last.position)
    assert last.done == 1
    shares = [read_all("kafka", settings, replica=replica, replicas=3) for replica in range(3)]
    assert shares == [[], records(10, 20), records(20, 30)]
    with closing(make("broker", "kafka", topic, replica=1, replicas=2)) as broker:
        assert by_id(take(broker.read(None), 20)[0]) == records(10, 20) + records(30, 40)
    with pytest.raises(RunError, match="has 4 partitions, which cannot occupy 5 replicas"):
        read_all("kafka", settings, replicas=5)


def test_latest_is_pinned_before_the_first_message(cluster, topic):
    send(cluster, topic, records(0, 1))
    with closing(make("broker", "kafka", topic | {"start": "latest"})) as broker:
        position = next(broker.read(None)).position
    send(cluster, topic, records(1, 2), partition=2)
    with closing(make("broker", "kafka", topic | {"start": "latest"})) as broker:
        assert take(broker.read(position), 1)[0] == records(1, 2)


def test_messages_that_are_gone_are_an_error(topic):
    position = {"topic": topic["topic"], "offsets": [[0, 99]], "ends": []}
    with closing(make("broker", "kafka", topic)) as broker, pytest.raises(RunError, match="leave a gap"):
        take(broker.read(position), 1)


def test_an_unreadable_message_is_set_aside_with_its_offset(cluster, topic):
    send(cluster, topic, [b"{", b"\xff", {"id": 1}])
    with closing(make("broker", "kafka", topic)) as broker:
        packets, rejected, _ = take(broker.read(None), 3)
    assert packets == [{"id": 1}] and rejected[1].where.endswith("partition 0, offset 1")


def test_keys_and_packets_that_cannot_be_sent(topic):
    large = {"id": 2, "text": "x" * 2_000_000}
    rejected = store("kafka", topic | {"key": "id"}, [{"id": 1}, {"other": 1}, large])
    assert [each.payload for each in rejected] == [{"other": 1}, large]
    assert read_all("kafka", topic | {"until_end": True, "key_field": "key"}) == [{"id": 1, "key": "1"}]


def test_failures_are_named(monkeypatch, topic):
    monkeypatch.setattr(kafka, "ANSWER_SECONDS", 0.2)
    with pytest.raises(RunError, match="Gave up"):
        start_sink("kafka", {"servers": f"127.0.0.1:{free_port()}", "topic": "t", "retry_for": 0})
    with pytest.raises(RunError, match="itself"):
        read_all("kafka", topic | {"config": {"enable.auto.commit": True}})
    with pytest.raises(RunError, match="No such configuration property"):
        read_all("kafka", topic | {"config": {"no.such": 1}})


def test_a_stopped_solution_goes_on_where_it_was(project, cluster, topic):
    project.solution(
        {"in": {"broker": "kafka", **topic}, "out": {"sink": "jsonl", "path": "out/a.jsonl"}}, ["in -> out"]
    )
    out = project.root / "out/a.jsonl"
    for start in 0, 50:
        send(cluster, topic, records(start, start + 50), partition=start // 50)
        with project.start("run", "solution.json") as run:
            try:
                wait_until(
                    lambda n=start + 50: run.poll() is not None or (out.exists() and out.read_text().count("\n") >= n)
                )
            finally:
                run.terminate()
                print(run.communicate())
    assert project.jsonl("out/a.jsonl") == records(0, 100)
