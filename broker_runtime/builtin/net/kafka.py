"""What the Kafka broker and sink share."""

import logging
from typing import Annotated, Any, TypeVar

from msgspec import Meta

from broker_runtime.api.plugin import Context, Settings
from broker_runtime.builtin.net.retries import RetryFor, Unavailable
from broker_runtime.errors import RunError
from broker_runtime.units import Duration

T = TypeVar("T")

REQUIREMENTS = ["confluent-kafka>=2.6"]
ANSWER_SECONDS = 5


class KafkaSettings(Settings, kw_only=True, frozen=True):
    servers: Annotated[str, Meta(min_length=1, description="HOST:PORT of some brokers, with commas between them.")]
    topic: Annotated[str, Meta(min_length=1, description="The topic.")]
    config: Annotated[
        dict[str, str | int | bool], Meta(description="More librdkafka properties, such as those for SASL and TLS.")
    ] = {}
    ca_file: Annotated[str, Meta(description="The certificate of a private authority to trust.")] = ""
    retry_for: RetryFor = Duration.default(60)


def client(kind: type[T], settings: KafkaSettings, context: Context, usual: dict[str, Any], fixed: dict[str, Any]) -> T:
    """The user's `config` overrides what is `usual`, but not what is `fixed`, on which the guarantee rests."""
    from confluent_kafka import KafkaException

    if clashes := sorted(set(settings.config) & set(fixed)):
        raise RunError(f'Composer sets {clashes[0]} itself. Remove it from "config".')
    log = logging.getLogger(f"{context.component}.kafka")
    log.setLevel(logging.DEBUG if "debug" in settings.config else logging.CRITICAL)
    usual = usual | {"bootstrap.servers": settings.servers, "client.id": context.component, "logger": log}
    usual |= {"ssl.ca.location": settings.ca_file} if settings.ca_file else {}
    try:
        return kind(usual | settings.config | fixed)  # type: ignore[call-arg]
    except KafkaException as error:
        raise RunError(f'"config" is not accepted: {error.args[0].str()}') from None


def partitions(connection: Any, settings: KafkaSettings) -> list[int]:
    from confluent_kafka import KafkaException

    try:
        topic = connection.list_topics(settings.topic, timeout=ANSWER_SECONDS).topics[settings.topic]
    except KafkaException as error:
        raise unavailable(settings, error.args[0]) from None
    if topic.error:
        raise unavailable(settings, topic.error)
    return sorted(topic.partitions)


def unavailable(settings: KafkaSettings, error: Any) -> Unavailable:
    return Unavailable(f"Kafka at {settings.servers}, topic {settings.topic}: {error.str()}")
