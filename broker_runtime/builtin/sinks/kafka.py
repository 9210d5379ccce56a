"""Sends packets to a Kafka topic as JSON."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from broker_runtime.api.plugin import Context, Located, Rejected, Sink
from broker_runtime.builtin.net import kafka
from broker_runtime.builtin.net.retries import Backoff, patience
from broker_runtime.encoding import json_text
from broker_runtime.encoding.identity import Identities
from broker_runtime.encoding.rows import UNWRITABLE
from broker_runtime.errors import RunError

# Kafka refuses a whole batch for its size, or for one message in it.
OF_THE_BATCH = ("MSG_SIZE_TOO_LARGE", "RECORD_LIST_TOO_LARGE", "INVALID_RECORD", "_INVALID_DIFFERENT_RECORD")
ROUND_BYTES = 900_000  # less than one of librdkafka's batches holds
MESSAGE_OVERHEAD = 100  # bytes, with the header; a round so has fewer messages than a batch may


class Message(NamedTuple):
    packet: Any
    value: bytes
    key: bytes | None
    identity: str


class KafkaSinkSettings(kafka.KafkaSettings, kw_only=True, frozen=True):
    key: Annotated[str, Meta(description="The field that is the message's key, and so picks its partition.")] = ""


class KafkaSink(Sink[KafkaSinkSettings]):
    """Sends each packet to a Kafka topic, at least once."""

    SETTINGS = KafkaSinkSettings
    PATHS = ("ca_file",)
    REPLICABLE = True
    STAGES = False

    def __init__(self, settings: KafkaSinkSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.producer: Any = None
        self.cluster = kafka.Cluster(settings, context)

    @classmethod
    def requirements(cls, settings: KafkaSinkSettings) -> list[str]:
        return kafka.REQUIREMENTS

    @classmethod
    def locate(cls, setting: str, value: str) -> Located:
        return Located(value, only_read=True)

    def recover(self, receipt: Any) -> None:
        from confluent_kafka import Producer

        self.identities = Identities(self.context, receipt)
        usual = {
            "partitioner": "murmur2_random",  # as Java clients do, so that equal keys meet in one partition
            "message.timeout.ms": int(max(patience(self.settings.retry_for, self.context), 1) * 1000),
            "queue.buffering.max.kbytes": 65536,
            "linger.ms": 500,  # a flush cuts this short; until then a round's messages gather in one batch
        }
        self.producer = self.cluster.client(Producer, usual, fixed={"enable.idempotence": True})
        self.cluster.patiently(partial(self.cluster.partitions, self.producer), listen=partial(self.producer.poll, 0))

    def write(self, packets: list[Any]) -> list[Rejected]:
        messages, rejected = [], []
        for packet in packets:
            try:
                value, key = json_text.encode(packet), self._key_of(packet)
                messages.append(Message(packet, value, key, self.identities.next(value)))
            except UNWRITABLE as error:
                rejected.append(Rejected(packet, str(error)))
        for messages_of_a_round in _rounds(messages):
            rejected += self._deliver(messages_of_a_round)
        return rejected

    def stage(self) -> int:
        return self.identities.sent

    def publish(self, receipt: Any) -> None:
        pass

    def close(self) -> None:
        self.producer = None

    def _key_of(self, packet: Any) -> bytes | None:
        if not self.settings.key:
            return None
        if not isinstance(packet, dict) or self.settings.key not in packet:
            raise ValueError(f'the packet has no field "{self.settings.key}", which is the "key"')
        key = packet[self.settings.key]
        if isinstance(key, str):
            return key.encode()
        return key if key is None or isinstance(key, bytes) else json_text.encode(key).strip(b'"')

    def _deliver(self, messages: list[Message]) -> list[Rejected]:
        """What is refused is halved, until the messages to blame stand alone."""
        errors = self._send(messages)
        if not errors:
            return []
        for error in errors.values():
            if error.name() not in OF_THE_BATCH:
                raise RunError(f'{self.cluster.unavailable(error)}. Check the server, or raise "retry_for".')
        if len(messages) == 1:
            return [Rejected(messages[0].packet, errors[0].str())]
        refused = [messages[index] for index in sorted(errors)]
        middle = len(refused) // 2
        return self._deliver(refused[:middle]) + self._deliver(refused[middle:])

    def _send(self, messages: list[Message]) -> dict[int, Any]:
        """Waits for all answers, and returns the errors by the messages' indexes."""
        from confluent_kafka import KafkaException

        errors = {}

        def note(index: int, error: Any, _: Any) -> None:
            if error:
                errors[index] = error

        for index, message in enumerate(messages):
            try:
                self._produce(message, partial(note, index))
            except KafkaException as error:
                errors[index] = error.args[0]
        self._flush()
        return errors

    def _produce(self, message: Message, on_delivery: Any) -> None:
        topic, headers = self.settings.topic, [("idempotency-key", message.identity)]
        while True:
            try:
                self.producer.produce(topic, message.value, message.key, headers=headers, on_delivery=on_delivery)
                return
            except BufferError:
                self._flush()

    def _flush(self) -> None:
        backoff, waiting = Backoff(self.settings.retry_for, self.context), len(self.producer)
        while left := self.cluster.waiting(partial(self.producer.flush, kafka.ANSWER_SECONDS)):
            if left < waiting:
                backoff.reset()
            else:
                backoff.after(self.cluster.unavailable())
            waiting = left
        backoff.reset()


def _rounds(messages: list[Message]) -> Iterator[list[Message]]:
    """Each makes one batch a partition at most, so that no later message overtakes those of a refused batch."""
    start = size = 0
    for index, message in enumerate(messages):
        weight = len(message.value) + len(message.key or b"") + MESSAGE_OVERHEAD
        if size and size + weight > ROUND_BYTES:
            yield messages[start:index]
            start, size = index, 0
        size += weight
    yield messages[start:]


PLUGIN = KafkaSink
