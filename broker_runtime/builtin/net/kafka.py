"""What the Kafka broker and sink share."""

import logging
import re
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from msgspec import Meta

from broker_runtime.api.plugin import Context, Settings
from broker_runtime.builtin.net.retries import RetryFor, Unavailable, retrying
from broker_runtime.errors import RunError
from broker_runtime.units import Duration

T = TypeVar("T")

REQUIREMENTS = ["confluent-kafka>=2.10"]
ANSWER_SECONDS = 5

_LOGIN = 'Check "sasl.username", "sasl.password" and "sasl.mechanism" in "config".'
_ACCESS = "In Kafka's ACLs a broker needs Read on the topic, a sink Write, and before Kafka 2.8 IdempotentWrite too."
_TRUST = 'For a private authority, give its certificate as "ca_file"; and name the servers as their certificates do.'
# librdkafka has one code for a refused login and for one that was cut off, so its words must tell them apart.
_REFUSALS = {
    re.compile(r"SASL authentication error: (?!.*Local:)|Unsupported SASL mechanism"): _LOGIN,
    re.compile(r"certificate verify failed"): _TRUST,
}


class KafkaSettings(Settings, kw_only=True, frozen=True):
    servers: Annotated[str, Meta(min_length=1, description="HOST:PORT of some brokers, with commas between them.")]
    topic: Annotated[str, Meta(min_length=1, description="The topic.")]
    config: Annotated[
        dict[str, str | int | bool], Meta(description="More librdkafka properties, such as those for SASL and TLS.")
    ] = {}
    ca_file: Annotated[str, Meta(description="The certificate of a private authority to trust.")] = ""
    retry_for: RetryFor = Duration.default(60)


class Cluster:
    """Makes a client, and names the causes of its failures. A call says only that it timed out; `error_cb` says why."""

    def __init__(self, settings: KafkaSettings, context: Context) -> None:
        self._settings, self._context = settings, context
        self._place = f"Kafka at {settings.servers}, topic {settings.topic}"
        self._complaint = ""  # the client's last, since the servers answered
        self._has_answered = False
        self.is_cut_off = True  # until the servers are seen to answer

    def client(self, kind: type[T], usual: dict[str, Any], fixed: dict[str, Any]) -> T:
        """The user's `config` overrides what is `usual`, but not what is `fixed`, on which the guarantee rests."""
        from confluent_kafka import KafkaException

        settings, name = self._settings, self._context.component
        fixed = fixed | {"error_cb": self._note}
        if clashes := sorted(set(settings.config) & set(fixed)):
            raise RunError(f'Composer sets {clashes[0]} itself. Remove it from "config".')
        log = logging.getLogger(f"{name}.kafka")
        log.setLevel(logging.DEBUG if "debug" in settings.config else logging.CRITICAL)
        usual = usual | {"bootstrap.servers": settings.servers, "client.id": name, "logger": log}
        usual |= {"ssl.ca.location": settings.ca_file} if settings.ca_file else {}
        try:
            return kind(usual | settings.config | fixed)  # type: ignore[call-arg]
        except KafkaException as error:
            raise RunError(f'"config" is not accepted: {error.args[0].str()}') from None

    def partitions(self, client: Any) -> list[int]:
        """Raises KafkaException."""
        from confluent_kafka import KafkaException

        topic = client.list_topics(self._settings.topic, timeout=ANSWER_SECONDS).topics[self._settings.topic]
        if topic.error:
            raise KafkaException(topic.error)
        self.answered()
        return sorted(topic.partitions)

    def answered(self) -> None:
        self._complaint, self._has_answered, self.is_cut_off = "", True, False

    def patiently(self, ask: Callable[[], T], listen: Callable[[], object]) -> T:
        """`listen` polls the client, which only then gives its complaints."""
        from confluent_kafka import KafkaException

        def attempt() -> T:
            try:
                return ask()
            except KafkaException as error:
                self.waiting(listen)
                raise self.unavailable(error.args[0]) from None

        return retrying(attempt, self._settings.retry_for, self._context)

    def waiting(self, wait: Callable[[], T]) -> T:
        """A client raises while it waits only for what it cannot get over."""
        from confluent_kafka import KafkaException

        try:
            return wait()
        except (KafkaException, SystemError) as error:
            cause: BaseException | None = error
            while isinstance(cause, SystemError):  # from each callback that ran after the error
                cause = cause.__cause__
            if isinstance(cause, KafkaException):
                self.fail_if_lasting(cause.args[0])
            raise

    def fail_if_lasting(self, error: Any) -> None:
        if error.name() in ("TOPIC_AUTHORIZATION_FAILED", "CLUSTER_AUTHORIZATION_FAILED"):
            raise RunError(f"{self._place}: {error.str()}. {_ACCESS}")
        if error.fatal():
            raise RunError(f"{self._place}: {error.str()}.")

    def unavailable(self, error: Any = None) -> Unavailable:
        """The outage that `error`, or silence, stands for. Raises RunError where waiting would not mend it."""
        if error:
            self.fail_if_lasting(error)
        for refusal, mend in _REFUSALS.items():
            # Credentials that have worked may work again, as when the servers' source of them is away.
            if refusal.search(self._complaint) and not self._has_answered:
                raise RunError(f"{self._place}: {self._complaint}. {mend}")
        return Unavailable(f"{self._place}: {self._complaint or (error.str() if error else 'no answer')}")

    def _note(self, error: Any) -> None:
        if error.name() == "_ALL_BROKERS_DOWN":
            self.is_cut_off = True
        else:
            self._complaint = error.str()
