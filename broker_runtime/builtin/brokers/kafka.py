"""Reads a Kafka topic, from the offsets in the checkpoint."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Literal

from msgspec import Meta

from broker_runtime.api.plugin import Broker, Chunk, Context
from broker_runtime.builtin.net import kafka
from broker_runtime.builtin.net.messages import Format, Messages
from broker_runtime.builtin.net.retries import Backoff, Unavailable, retrying
from broker_runtime.builtin.net.waiting import STEP, idle_until, meanwhile
from broker_runtime.errors import RunError

MOST_MESSAGES = 5000
LOOK_AROUND_SECONDS = 15


class KafkaBrokerSettings(kafka.KafkaSettings, kw_only=True, frozen=True):
    group: Annotated[str, Meta(description="The consumer group whose offsets a new run starts from and commits.")] = ""
    start: Annotated[
        Literal["earliest", "latest"], Meta(description="Where to begin when there is no offset to go on from.")
    ] = "earliest"
    until_end: Annotated[bool, Meta(description="End at the messages that were the last when the run began.")] = False
    format: Format = "json"
    key_field: Annotated[str, Meta(description="Add the message's key, as text, under this name.")] = ""


class KafkaBroker(Broker[KafkaBrokerSettings]):
    """Reads a Kafka topic."""

    SETTINGS = KafkaBrokerSettings
    PATHS = ("ca_file",)

    def __init__(self, settings: KafkaBrokerSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.messages = Messages(settings.format, context)
        self.consumer: Any = None
        self.committed: Any = None
        self.offsets: dict[int, int] = {}  # by partition, of the next message
        self.ends: dict[int, int] = {}
        self.is_cut_off = True  # until the server is seen to answer

    @classmethod
    def requirements(cls, settings: KafkaBrokerSettings) -> list[str]:
        return kafka.REQUIREMENTS

    @classmethod
    def is_live(cls, settings: KafkaBrokerSettings) -> bool:
        return not settings.until_end

    def origin(self) -> dict[str, Any]:
        return {"servers": sorted(map(str.strip, self.settings.servers.split(","))), "topic": self.settings.topic}

    def read(self, position: Any) -> Iterator[Chunk]:
        self._connect()
        if position and position["topic"] != self.settings.topic:
            mend = f"To change it, start with --forget {self.context.component}."
            raise RunError(f"This run has been reading the topic {position['topic']}. {mend}")
        if position:
            self.offsets, self.ends = dict(position["offsets"]), dict(position["ends"])
        else:
            retrying(self._find_start, self.settings.retry_for, self.context)
        yield Chunk([], self._position())
        yield from self._read_to_the_end() if self.settings.until_end else self._follow()

    def commit(self, position: Any) -> None:
        from confluent_kafka import KafkaException, TopicPartition

        self._connect()
        offsets = [TopicPartition(self.settings.topic, *each) for each in position["offsets"]]
        try:
            if position["offsets"] != self.committed:
                self.consumer.commit(offsets=offsets, asynchronous=True)
                self.committed = position["offsets"]
        except KafkaException as error:
            self.context.log.warning("The group's offsets are behind the checkpoint: %s", error.args[0].str())

    def close(self) -> None:
        if self.consumer is not None:
            self.consumer.close()  # waits for the commits
            self.consumer = None

    def _connect(self) -> None:
        from confluent_kafka import Consumer

        if self.consumer is None:
            usual = {"queued.max.messages.kbytes": 16384, "fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100}
            fixed = {
                "group.id": self.settings.group or f"composer-{self.context.component}-{self.context.run_id}",
                "enable.auto.commit": False,
                "enable.partition.eof": self.settings.until_end,
                "auto.offset.reset": "error",
                "error_cb": self._note_error,
            }
            self.consumer = kafka.client(Consumer, self.settings, self.context, usual, fixed)

    def _note_error(self, error: Any) -> None:
        self.is_cut_off |= error.name() == "_ALL_BROKERS_DOWN"

    def _find_start(self) -> None:
        from confluent_kafka import KafkaException, TopicPartition

        found = [TopicPartition(self.settings.topic, each) for each in kafka.partitions(self.consumer, self.settings)]
        try:
            for each in self.consumer.committed(found, timeout=kafka.ANSWER_SECONDS) if self.settings.group else found:
                first, end = self.consumer.get_watermark_offsets(each, timeout=kafka.ANSWER_SECONDS)
                unset = first if self.settings.start == "earliest" else end
                self.offsets[each.partition] = each.offset if each.offset >= 0 else unset
                self.ends[each.partition] = end
        except KafkaException as error:
            raise kafka.unavailable(self.settings, error.args[0]) from None

    def _follow(self) -> Iterator[Chunk]:
        backoff = Backoff(self.settings.retry_for, self.context)
        self._assign(list(self.offsets))
        while True:
            deadline = time.monotonic() + LOOK_AROUND_SECONDS
            while time.monotonic() < deadline and not self.is_cut_off:
                yield self._chunk(self._arrived()[0])
            # The client hides most of an outage, and does not tell of new partitions.
            try:
                look = partial(kafka.partitions, self.consumer, self.settings)
                present = yield from meanwhile(look, self.context, self._position())
                backoff.reset()
                self.is_cut_off = False
            except Unavailable as error:
                yield from idle_until(time.monotonic() + backoff.after(error), self._position(), self.context)
                continue
            if set(present) - set(self.offsets):
                self.offsets = dict.fromkeys(present, 0) | self.offsets
                self._assign(present)

    def _read_to_the_end(self) -> Iterator[Chunk]:
        """One partition after another, so that the order is the same after a crash."""
        backoff = Backoff(self.settings.retry_for, self.context)
        for partition, end in sorted(self.ends.items()):
            self._assign([partition])
            heard = time.monotonic()
            while self.offsets[partition] < end:
                messages, at_end = self._arrived()
                if messages or at_end:
                    heard = time.monotonic()
                    backoff.reset()
                elif time.monotonic() > heard + kafka.ANSWER_SECONDS:
                    backoff.after(Unavailable(f"Kafka at {self.settings.servers} has gone silent"))
                chunk = self._chunk([message for message in messages if message.offset() < end])
                if at_end or (messages and messages[-1].offset() >= end):
                    self.offsets[partition] = end
                yield Chunk(chunk.packets, self._position(), chunk.rejected)

    def _assign(self, partitions: list[int]) -> None:
        from confluent_kafka import TopicPartition

        self.consumer.assign([TopicPartition(self.settings.topic, each, self.offsets[each]) for each in partitions])

    def _arrived(self) -> tuple[list[Any], bool]:
        """What has come, without waiting for more than the first; and whether a partition's end was met."""
        first = self.consumer.poll(STEP)
        events = [] if first is None else [first, *self.consumer.consume(MOST_MESSAGES, 0)]
        errors = [error for event in events if (error := event.error())]
        for error in errors:
            if error.name() in ("_AUTO_OFFSET_RESET", "OFFSET_OUT_OF_RANGE"):
                raise RunError(
                    f"Kafka no longer has the next messages of {self.settings.topic}, so going on would leave a gap. "
                    'To accept that, start again with --fresh and, if you have set one, another "group".'
                )
            if error.name() != "_PARTITION_EOF" and (error.fatal() or "AUTHORIZATION" in error.name()):
                raise RunError(f"{kafka.unavailable(self.settings, error)}.")
        at_end = any(error.name() == "_PARTITION_EOF" for error in errors)
        return [event for event in events if not event.error()] if errors else events, at_end

    def _chunk(self, messages: list[Any]) -> Chunk:
        def where(index: int) -> str:
            return f"{self.settings.topic}, partition {messages[index].partition()}, offset {messages[index].offset()}"

        extras = {}
        if self.settings.key_field:
            keys = (message.key() for message in messages)
            extras[self.settings.key_field] = [
                None if key is None else key.decode(errors="backslashreplace") for key in keys
            ]
        chunk = self.messages.chunk([message.value() for message in messages], extras, where)
        self.offsets |= {message.partition(): message.offset() + 1 for message in messages}
        return Chunk(chunk.packets, self._position(), chunk.rejected)

    def _position(self) -> Any:
        offsets, ends = ([list(pair) for pair in each.items()] for each in (self.offsets, self.ends))
        return {"topic": self.settings.topic, "offsets": offsets, "ends": ends}


PLUGIN = KafkaBroker
