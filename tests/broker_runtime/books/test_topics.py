"""librdkafka's mock cluster lists topics but cannot create one, so that request alone is answered here."""

from concurrent.futures import Future

import pytest
from confluent_kafka import KafkaError, KafkaException, Producer, admin

from broker_runtime.books.programme import Topic
from broker_runtime.books.topics import SERVERS, create_missing
from broker_runtime.errors import RunError
from tests.composer.workflows.books.support import BOOK, shell, write


@pytest.fixture(scope="module")
def servers():
    cluster = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    [broker] = cluster.list_topics("there", timeout=30).brokers.values()
    yield f"{broker.host}:{broker.port}"


def test_only_what_is_missing_is_created(servers, monkeypatch):
    asked = []

    def create_topics(self, topics, **_):
        [topic], answer = topics, Future()
        asked.append((topic.topic, topic.num_partitions, topic.replication_factor))
        refusal = KafkaException(KafkaError(KafkaError.TOPIC_AUTHORIZATION_FAILED))
        answer.set_exception(refusal) if topic.topic == "forbidden" else answer.set_result(None)
        return {topic.topic: answer}

    monkeypatch.setattr(admin.AdminClient, "create_topics", create_topics)

    create_missing([Topic("there", servers), Topic("new", servers, 3, 2), Topic("nowhere", "")])

    assert asked == [("new", 3, 2)]
    with pytest.raises(RunError, match=r"Cannot create the topic forbidden at .*authorization failed"):
        create_missing([Topic("forbidden", servers)])


def test_nothing_starts_unless_the_topics_are_there(project, servers):
    topic = {"type": "kafka_topic", "name": "there"}
    write(project, shell("a", "touch a"), resources=[topic | {"config": {"no.such": "thing"}}])
    assert "Cannot create the topic there" in project.compose("run", BOOK, env={SERVERS: servers}, expect=1).stderr
    assert not (project.root / "a").exists()

    write(project, shell("a", "touch a"), resources=[topic])
    assert "not created" not in project.compose("run", BOOK, env={SERVERS: servers}).stderr
