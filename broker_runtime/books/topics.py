"""Creates the Kafka topics that are missing. Run by itself, it takes them as JSON on its input."""

import os
import sys
from collections.abc import Iterable
from typing import Any

import msgspec

from broker_runtime.books.programme import Topic
from broker_runtime.errors import RunError
from broker_runtime.system.variables import fill

SERVERS = "COMPOSER_KAFKA_SERVERS"
PATIENCE = 15  # seconds


def addressed(topics: Iterable[Topic]) -> list[Topic]:
    return [topic for topic in topics if fill(topic.servers, os.environ)]


def notice(topics: list[Topic]) -> str:
    """Empty if every topic has an address."""
    names = ", ".join(topic.name for topic in topics if not addressed([topic]))
    return names and f'No Kafka address is given, so {names} is not created. Set {SERVERS}, or give it "servers".'


def create_missing(topics: Iterable[Topic]) -> None:
    for topic in addressed(topics):
        from confluent_kafka import KafkaError, KafkaException

        servers = fill(topic.servers, os.environ)
        try:
            _create(topic, {"bootstrap.servers": servers, "log_level": 0, **fill(topic.config, os.environ)})
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                cause = error.args[0].str()
                raise RunError(f"Cannot create the topic {topic.name} at {servers}: {cause}.") from None


def _create(topic: Topic, config: dict[str, Any]) -> None:
    from confluent_kafka import admin

    client = admin.AdminClient(config)
    # Asking for the one topic might have the broker create it, with its own defaults.
    if topic.name not in client.list_topics(timeout=PATIENCE).topics:
        wanted = admin.NewTopic(topic.name, topic.partitions, topic.replication_factor)  # type: ignore[attr-defined]
        client.create_topics([wanted], operation_timeout=PATIENCE, request_timeout=PATIENCE)[topic.name].result()
        print(f"Created the topic {topic.name}.", file=sys.stderr)


if __name__ == "__main__":
    try:
        create_missing(msgspec.json.decode(sys.stdin.buffer.read(), type=list[Topic]))
    except RunError as problem:
        sys.exit(str(problem))
