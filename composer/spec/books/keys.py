"""The keys of a book or a channel: Punch's, and ours beside them."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from broker_runtime.api.plugin import Settings
from broker_runtime.units import Duration
from composer.spec.keys import Count, Image, KubernetesKeys, PodKeys, Text, Variable, shaped

Name = Annotated[str, shaped(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", "a name of letters, digits, dots, - and _")]
TopicName = Annotated[str, shaped(r"[A-Za-z0-9._-]{1,249}", "a topic's name: letters, digits, dots, - and _")]
Positive = Annotated[int, Meta(ge=1, le=32767)]


class CriteriaKeys(Settings, frozen=True):
    acks_greater_or_equal_to: Count | None = None
    fails_greater_or_equal_to: Count | None = None
    inactive_for_more_than: Duration | None = None


class ConditionKeys(Settings, frozen=True):
    success: CriteriaKeys = CriteriaKeys()
    failure: CriteriaKeys = CriteriaKeys()


class ExitKeys(Settings, frozen=True):
    type: Literal["platform"] = "platform"
    condition: ConditionKeys = ConditionKeys()


class ApplicationKeys(Settings, kw_only=True, frozen=True):
    name: Name
    description: str = ""
    runtime: str = ""
    type: str = ""  # as older files call the runtime
    solution: Text | None = None
    command: Text | None = None
    args: list[str] = []
    image: Image | None = None
    env: dict[Variable, str] = {}
    resources: list[Text] = []  # files that it needs

    after_success: list[Text] | Text = []
    quartzcron_schedule: Text | None = None
    schedule: Text | None = None
    timezone: Text | None = None
    timeout: Duration | None = None
    retries: Count = 0
    backoff: Duration | None = None
    allow_dead_letters: bool = False
    exit: ExitKeys = ExitKeys()

    kubernetes: PodKeys = PodKeys()
    cluster: str = ""
    shiva_runner_tags: list[Text] = []
    # These steer Punch's own platform, and have nothing to steer here.
    execution_mode: str = ""
    reload_action: str = ""
    apply_resolver_on: list[str] = []


class TopicKeys(Settings, kw_only=True, frozen=True):
    type: Literal["kafka_topic"]
    name: TopicName
    cluster: str = ""
    partitions: Positive = 1
    replication_factor: Positive = 1
    servers: Text | None = None
    config: dict[str, str] = {}


class FolderKeys(Settings, kw_only=True, frozen=True):
    type: Literal["shared_folder"]
    name: Text  # its path from the book's folder


class SettingsKeys(Settings, frozen=True):
    inter_stage_delay: Duration | None = None
    stage_interval: Duration | None = None
    exit_application_timeout: Duration | None = None
    timezone: Text = "UTC"


class BookKeys(Settings, kw_only=True, frozen=True):
    version: str = ""  # Punch's
    format_version: Annotated[int, Meta(ge=1, le=1, extra={"wanted": "1, which this Composer reads"})] = 1
    name: Text | None = None
    description: str = ""
    start_by_tenant: bool = True
    stop_by_tenant: bool = True
    applications: Annotated[list[Any], Meta(min_length=1)]
    resources: list[Any] | None = None
    settings: SettingsKeys = SettingsKeys()
    kubernetes: KubernetesKeys = KubernetesKeys()


RESOURCES: dict[str, type[TopicKeys | FolderKeys]] = {"kafka_topic": TopicKeys, "shared_folder": FolderKeys}
