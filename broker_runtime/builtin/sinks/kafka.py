"""Sends packets to a Kafka topic as JSON."""

from functools import partial
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from broker_runtime.api.plugin import Context, Located, Rejected, Sink
from broker_runtime.builtin.net import kafka
from broker_runtime.builtin.net.retries import Backoff, Unavailable, patience, retrying
from broker_runtime.encoding import json_text
from broker_runtime.encoding.identity import Identities
from broker_runtime.encoding.rows import UNWRITABLE
from broker_runtime.errors import RunError

OF_THE_PACKET = ("MSG_SIZE_TOO_LARGE", "INVALID_RECORD")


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
        self.failures: list[tuple[Any, bytes]] = []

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
        }
        fixed = {
            "enable.idempotence": True,
            "on_delivery": self._delivered,
        }
        self.producer = kafka.client(Producer, self.settings, self.context, usual, fixed)
        retrying(partial(kafka.partitions, self.producer, self.settings), self.settings.retry_for, self.context)

    def write(self, packets: list[Any]) -> list[Rejected]:
        from confluent_kafka import KafkaException

        rejected = []
        for packet in packets:
            try:
                self._produce(json_text.encode(packet), self._key_of(packet))
            except UNWRITABLE as error:
                rejected.append(Rejected(packet, str(error)))
            except KafkaException as error:
                self.failures.append((error.args[0], json_text.encode(packet)))
        # Only now can a packet that the server refuses still be set aside.
        self._flush()
        return rejected + self._refused()

    def stage(self) -> int:
        return self.identities.sent

    def publish(self, receipt: Any) -> None:
        pass

    def close(self) -> None:
        self.producer = None

    def _key_of(self, packet: Any) -> str | bytes | None:
        if not self.settings.key:
            return None
        if not isinstance(packet, dict) or self.settings.key not in packet:
            raise ValueError(f'the packet has no field "{self.settings.key}", which is the "key"')
        key = packet[self.settings.key]
        return key if key is None or isinstance(key, str | bytes) else json_text.encode(key).strip(b'"')

    def _produce(self, value: bytes, key: str | bytes | None) -> None:
        headers = [("idempotency-key", self.identities.next(value))]
        while True:
            try:
                self.producer.produce(self.settings.topic, value, key, headers=headers)
                return
            except BufferError:
                self._flush()

    def _flush(self) -> None:
        backoff, waiting = Backoff(self.settings.retry_for, self.context), len(self.producer)
        while left := self.producer.flush(kafka.ANSWER_SECONDS):
            if left < waiting:
                backoff.reset()
            else:
                backoff.after(Unavailable(f"Kafka at {self.settings.servers} takes no messages"))
            waiting = left
        backoff.reset()

    def _delivered(self, error: Any, message: Any) -> None:
        if error:
            self.failures.append((error, message.value()))

    def _refused(self) -> list[Rejected]:
        failures, self.failures = self.failures, []
        for error, _ in failures:
            if error.name() not in OF_THE_PACKET:
                raise RunError(f'{kafka.unavailable(self.settings, error)}. Check the server, or raise "retry_for".')
        return [Rejected(msgspec.json.decode(value), error.str()) for error, value in failures]


PLUGIN = KafkaSink
