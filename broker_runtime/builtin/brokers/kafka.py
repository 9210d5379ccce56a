"""Reads a Kafka topic, from the offsets in the checkpoint."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal

from msgspec import Meta

from broker_runtime.api.plugin import Broker, Chunk, Context
from broker_runtime.builtin.net import kafka
from broker_runtime.builtin.net.kafka_group import Group
from broker_runtime.builtin.net.messages import Format, Messages
from broker_runtime.builtin.net.retries import Backoff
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
    REPLICABLE = True

    def __init__(self, settings: KafkaBrokerSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.messages = Messages(settings.format, context)
        self.consumer: Any = None
        self.cluster = kafka.Cluster(settings, context)
        self.group = Group(settings.group, settings.topic, context.log)
        self.offsets: dict[int, int] = {}  # by partition, of the next message
        self.ends: dict[int, int] = {}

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
            self.cluster.patiently(self._find_start, listen=self._arrived)
        self._note_lag()
        yield Chunk([], self._position())
        yield from self._read_to_the_end() if self.settings.until_end else self._follow()

    def commit(self, position: Any) -> None:
        if not self.settings.group:
            return
        self._connect()
        offsets = dict(position["offsets"])
        if self.settings.until_end:
            self.group.commit_for_the_next_run(self.consumer, offsets)
        else:
            self.group.commit_in_passing(self.consumer, offsets)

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
                "enable.partition.eof": True,
                "auto.offset.reset": "error",
                "on_commit": self.group.note_answer,
            }
            self.consumer = self.cluster.client(Consumer, usual, fixed)

    def _own_partitions(self) -> list[int]:
        partitions, replicas = self.cluster.partitions(self.consumer), self.context.replicas
        if len(partitions) < replicas:
            raise RunError(
                f"{self.settings.topic} has {len(partitions)} partitions, which cannot occupy {replicas} replicas. "
                f'Give it "replicas": {len(partitions)} at most.'
            )
        return [each for each in partitions if each % replicas == self.context.replica]

    def _find_start(self) -> None:
        from confluent_kafka import TopicPartition

        partitions = self._own_partitions()
        stored = self.group.offsets(self.consumer, partitions) if self.settings.group else {}
        for partition in partitions:
            place = TopicPartition(self.settings.topic, partition)
            first, end = self.consumer.get_watermark_offsets(place, timeout=kafka.ANSWER_SECONDS)
            self.offsets[partition] = stored.get(partition, first if self.settings.start == "earliest" else end)
            self.ends[partition] = end
        if self.settings.group:
            self.group.try_out(self.consumer, self.offsets)

    def _follow(self) -> Iterator[Chunk]:
        from confluent_kafka import KafkaException

        backoff = Backoff(self.settings.retry_for, self.context)
        self._assign(list(self.offsets))
        while True:
            deadline = time.monotonic() + LOOK_AROUND_SECONDS
            while time.monotonic() < deadline and not self.cluster.is_cut_off:
                yield self._chunk(*self._arrived())
            # The client hides most of an outage, and does not tell of new partitions.
            try:
                present = yield from meanwhile(self._own_partitions, self.context, self._position())
                backoff.reset()
            except KafkaException as error:
                yield self._chunk(*self._arrived())  # which also hears the client's complaints
                wait = backoff.after(self.cluster.unavailable(error.args[0]))
                yield from idle_until(time.monotonic() + wait, self._position(), self.context)
                continue
            if set(present) - set(self.offsets):
                self.offsets = dict.fromkeys(present, 0) | self.offsets
                self._assign(present)

    def _read_to_the_end(self) -> Iterator[Chunk]:
        """One partition after another, so that the order is the same after a crash."""
        backoff, at_first = Backoff(self.settings.retry_for, self.context), self._left()
        for partition, end in sorted(self.ends.items()):
            self._assign([partition])
            heard = time.monotonic()
            while self.offsets[partition] < end:
                messages, reached = self._arrived()
                if messages or reached:
                    heard = time.monotonic()
                    self.cluster.answered()
                    backoff.reset()
                elif time.monotonic() > heard + kafka.ANSWER_SECONDS:
                    backoff.after(self.cluster.unavailable())
                wanted = [message for message in messages if message.offset() < end]
                is_done = partition in reached or len(wanted) < len(messages)
                chunk = self._chunk(wanted, {partition: end} if is_done else {})
                chunk.done = 1 - self._left() / at_first
                yield chunk

    def _left(self) -> int:
        return sum(max(0, end - self.offsets[partition]) for partition, end in self.ends.items())

    def _assign(self, partitions: list[int]) -> None:
        from confluent_kafka import TopicPartition

        self.consumer.assign([TopicPartition(self.settings.topic, each, self.offsets[each]) for each in partitions])

    def _arrived(self) -> tuple[list[Any], dict[int, int]]:
        """What has come, without waiting for more than the first; and the ends of partitions that were reached."""
        first = self.consumer.poll(STEP)
        events = [] if first is None else [first, *self.consumer.consume(MOST_MESSAGES, 0)]
        reached = {}
        notices = [event for event in events if event.error()]
        for notice in notices:
            if notice.error().name() == "_PARTITION_EOF":
                reached[notice.partition()] = notice.offset()
            else:
                self._fail_if_lasting(notice.error())
        return [event for event in events if not event.error()] if notices else events, reached

    def _fail_if_lasting(self, error: Any) -> None:
        if error.name() in ("_AUTO_OFFSET_RESET", "OFFSET_OUT_OF_RANGE"):
            raise RunError(
                f"Kafka no longer has the next messages of {self.settings.topic}, so going on would leave a gap. "
                'To accept that, start again with --fresh and, if you have set one, another "group".'
            )
        # The client looks up its group's coordinator even where the group is only a name that it insists on.
        if self.settings.group:
            self.group.fail_if_forbidden(error)
        self.cluster.fail_if_lasting(error)

    def _chunk(self, messages: list[Any], reached: dict[int, int]) -> Chunk:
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
        # An end lies past the markers of transactions, which take up offsets but come as no message.
        self.offsets |= {partition: max(end, self.offsets[partition]) for partition, end in reached.items()}
        self._note_lag()
        return Chunk(chunk.packets, self._position(), chunk.rejected)

    def _note_lag(self) -> None:
        self.context.health.lag = sum(max(0, self._end_of(each) - at) for each, at in self.offsets.items())

    def _end_of(self, partition: int) -> int:
        """As of the last fetch, and with no request."""
        from confluent_kafka import KafkaException, TopicPartition

        end = self.ends.get(partition, 0)
        with suppress(KafkaException):
            known = self.consumer.get_watermark_offsets(TopicPartition(self.settings.topic, partition), cached=True)
            return end if self.settings.until_end or not known else max(end, int(known[1]))
        return end

    def _position(self) -> Any:
        offsets, ends = ([list(pair) for pair in each.items()] for each in (self.offsets, self.ends))
        return {"topic": self.settings.topic, "offsets": offsets, "ends": ends}


PLUGIN = KafkaBroker
