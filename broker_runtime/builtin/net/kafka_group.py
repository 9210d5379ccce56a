"""A Kafka consumer group, used only as a place for offsets. The broker never joins it."""

import logging
from typing import Any

from broker_runtime.builtin.net import kafka
from broker_runtime.errors import RunError

# What Kafka answers a commit from outside while the group has members.
IN_USE = ("UNKNOWN_MEMBER_ID", "ILLEGAL_GENERATION", "REBALANCE_IN_PROGRESS", "STALE_MEMBER_EPOCH")


class Group:
    def __init__(self, name: str, topic: str, log: logging.Logger) -> None:
        self._name, self._topic, self._log = name, topic, log
        self._sent: dict[int, int] | None = None
        self._is_behind = False

    def offsets(self, consumer: Any, partitions: list[int]) -> dict[int, int]:
        """Of the partitions that have one. Raises KafkaException for a failure that may pass."""
        from confluent_kafka import KafkaException, TopicPartition

        places = [TopicPartition(self._topic, each) for each in partitions]
        try:
            found = consumer.committed(places, kafka.ANSWER_SECONDS)
            _raise_first_error(found)
        except KafkaException as error:
            self.fail_if_forbidden(error.args[0])
            raise
        return {each.partition: each.offset for each in found if each.offset >= 0}

    def try_out(self, consumer: Any, start: dict[int, int]) -> None:
        """Commits where the run starts, so that a group that takes no commits is refused before anything is read."""
        from confluent_kafka import KafkaException

        try:
            self._commit(consumer, start)
        except KafkaException as error:
            self.fail_if_forbidden(error.args[0])
            if error.args[0].name() in IN_USE:
                raise RunError(self._refusal(error.args[0])) from None
            raise

    def commit_for_the_next_run(self, consumer: Any, offsets: dict[int, int]) -> None:
        from confluent_kafka import KafkaException

        try:
            if offsets != self._sent:
                self._commit(consumer, offsets)
        except KafkaException as error:
            places = ", ".join(f"{partition}: {offset}" for partition, offset in sorted(offsets.items()))
            raise RunError(
                f"{self._refusal(error.args[0])} The results are published, and the next run would read the same "
                f"messages again. Before it, set the group's offsets in {self._topic} to these, by partition: {places}."
            ) from None

    def commit_in_passing(self, consumer: Any, offsets: dict[int, int]) -> None:
        """An endless run goes on from its checkpoint, so it need not wait for the answer, nor fail by it."""
        if offsets != self._sent:
            self._sent = offsets
            consumer.commit(offsets=self._places(offsets), asynchronous=True)

    def note_answer(self, error: Any, places: list[Any]) -> None:
        error = error or next((each.error for each in places if each.error), None)
        if error and self._sent is not None:
            if not self._is_behind:
                self._log.warning("%s Its offsets are behind the checkpoint.", self._refusal(error))
            self._sent = None
        self._is_behind = bool(error)

    def fail_if_forbidden(self, error: Any) -> None:
        if error.name() == "GROUP_AUTHORIZATION_FAILED":
            raise RunError(self._refusal(error)) from None

    def _commit(self, consumer: Any, offsets: dict[int, int]) -> None:
        self._sent = None
        _raise_first_error(consumer.commit(offsets=self._places(offsets), asynchronous=False))
        self._sent = dict(offsets)

    def _places(self, offsets: dict[int, int]) -> list[Any]:
        from confluent_kafka import TopicPartition

        return [TopicPartition(self._topic, *each) for each in offsets.items()]

    def _refusal(self, error: Any) -> str:
        if error.name() == "GROUP_AUTHORIZATION_FAILED":
            return f'Kafka does not let this user use the group {self._name}. Grant Read on it, or remove "group".'
        if error.name() in IN_USE:
            return f'The group {self._name} takes no commits while others are in it. Stop them, or change "group".'
        return f"Kafka took no commit for the group {self._name}: {error.str()}."


def _raise_first_error(places: list[Any]) -> None:
    from confluent_kafka import KafkaException

    for place in places:
        if place.error:
            raise KafkaException(place.error)
