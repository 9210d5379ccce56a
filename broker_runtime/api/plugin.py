"""What a broker or a sink implements.

A plugin's module is imported wherever a solution is validated, so it imports its own libraries inside its methods.
It raises RunError for what the user can mend, and the run then fails with that message.
"""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

import msgspec

from broker_runtime.api.types import ANY, Type
from broker_runtime.units import Quantity, from_unit

Columns = dict[str, Any]  # by field name, a list or a NumPy array; all of one length

# How close to their source values may stay on the way to a sink.
#   "values": Python's values, as a brick gets them.
#   "stored": the same, but JSON documents as their text, so that not even a digit or a JSON null changes.
#   "arrow": as "stored", and there may be Arrow arrays among the `Columns`.
#   "native": as "stored", and a database's own text for what Python's value would blur, such as an array's bounds.
Form = Literal["values", "stored", "arrow", "native"]


class Settings(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """A plugin's keys in the solution file. Their `msgspec.Meta` descriptions feed the schema, docs and studio."""

    @classmethod
    def read(cls, values: dict[str, Any]) -> Self:
        """A number may come as text, as it does from a variable."""
        return msgspec.convert(values, cls, strict=False, dec_hook=from_unit)

    @classmethod
    def secret_keys(cls) -> set[str]:
        """Those that are marked with `Meta(extra={"secret": True})`."""
        return {
            setting.encode_name
            for setting in msgspec.structs.fields(cls)
            for meta in getattr(setting.type, "__metadata__", ())
            if isinstance(meta, msgspec.Meta) and (meta.extra or {}).get("secret")
        }


S = TypeVar("S", bound=Settings)


class Rejected(msgspec.Struct):
    """Something that becomes a dead letter."""

    payload: Any
    cause: str
    where: str = ""  # such as "data/days.csv:12, column high"
    mendable: bool = False  # of a broker: the payload is the whole record, so `compose replay` may read it again


class Outage(msgspec.Struct, frozen=True):
    cause: str  # with no secret
    overdue: bool = False  # a finite run would have given up by now


NO_ANSWER_YET = Outage("No answer has come yet")


@dataclass
class Health:
    """What `compose status` says of a plugin's server. While it is away, a book does not call the run inactive."""

    outage: Outage | None = None
    lag: int | None = None  # records that wait in a broker's source, where it can tell


@dataclass(frozen=True)
class Context:
    component: str
    takes: Type = ANY  # for a broker, the target table; for a sink, what its senders declare
    mapping: dict[str, str | int] = field(default_factory=dict)
    form: Form = "values"  # for a broker, what all of its receivers take, where its rows reach them unmapped
    alike: dict[str, dict[str, Any]] = field(default_factory=dict)  # the unfilled settings of all that use this plugin
    run_id: str = ""  # the same through crashes, stops and resumes; new for each new run
    endless: bool = False
    adding: bool = False  # dead letters are being replayed: add to what is published, and never replace it
    published: bool = False  # all up to the receipt that `recover` gets is known to be published
    replica: int = 0
    replicas: int = 1
    by_reference: bool = False  # for the bytes broker: its receivers read a large file themselves, if they must
    stopping: threading.Event = field(default_factory=threading.Event)
    health: Health = field(default_factory=Health)

    @property
    def log(self) -> logging.Logger:
        return logging.getLogger(self.component)


@dataclass
class Chunk:
    """The next few thousand records of a broker, or fewer where more would mean waiting."""

    packets: list[Any] | Columns
    position: Any = None  # where `read` goes on after this chunk, as plain data; None where that cannot be said
    rejected: list[Rejected] = field(default_factory=list)
    type: Type | None = None  # of the packets, where the source declares it; never a guess from values
    whole: bool = False  # no checkpoint may fall within it, as other records may stand in its place after a crash
    done: float | None = None  # the share of a finite source that has been read with it, for the progress bar


class Located(NamedTuple):
    path: str
    prefix: str = ""  # makes the path a database's URL; its folder is then mounted, and others may use it too
    only_read: bool = False  # by a sink, as a certificate is


class Plugin(Generic[S]):
    SETTINGS: ClassVar[type[Settings]]
    PATHS: ClassVar[Sequence[str]] = ()  # the settings that may name a local file, folder or pattern
    REPLICABLE: ClassVar[bool] = False

    def __init__(self, settings: S, context: Context) -> None:
        self.settings = settings
        self.context = context

    @classmethod
    def summary(cls) -> str:
        """One line for the reference page and the studio's palette."""
        return (cls.__doc__ or "").strip().partition("\n")[0]

    @classmethod
    def requirements(cls, settings: S) -> list[str]:
        """The libraries to install for these settings, in which variables are still unfilled."""
        return []

    @classmethod
    def arrow_requirements(cls, settings: S) -> list[str]:
        """What more to install for Arrow arrays. With these, a sink of any FORM takes those of a PLAIN broker."""
        return []

    @classmethod
    def locate(cls, setting: str, value: str) -> Located | None:
        """The local path in one of PATHS, or None where it names none."""
        return None if "://" in value else Located(value)

    def close(self) -> None:
        """Release what is open. A sink keeps what it has staged."""


class Broker(Plugin[S], ABC):
    REPLAYS: ClassVar[bool] = True  # False for a live source that cannot be read again from a position
    PLAIN: ClassVar[bool] = False  # its arrays hold only integers, floats and text, which Python has values for
    DESCRIBED_BY: ClassVar[Sequence[str]] = ()  # if set, `describe` works while other settings hold a ${VARIABLE}

    @classmethod
    def is_live(cls, settings: S) -> bool:
        return False

    @classmethod
    def is_incremental(cls, settings: S) -> bool:
        """Whether a new run's `read` begins at the position of the last finished run's last chunk."""
        return False

    def describe(self) -> Type | None:
        """The source table as a record, or None where it is known only at start. This opens no connection."""
        return None

    def discover(self) -> Type | None:
        """Like `describe`, but free to ask a server. `compose inspect` calls this."""
        return self.describe()

    def fingerprint(self) -> str:
        """Changes when the data does, so that a finite run does not resume into other data."""
        return ""

    def origin(self) -> dict[str, Any]:
        """The settings that say which source this is, by key. A stored position is not applied to another source.

        By default, all but durations, sizes and secrets. Logins in URLs, and keys named like secrets, never count.
        """
        settings, secret = self.settings, self.settings.secret_keys()
        values = {each.encode_name: getattr(settings, each.name) for each in msgspec.structs.fields(settings)}
        return {key: value for key, value in values.items() if key not in secret and not isinstance(value, Quantity)}

    def data_version(self) -> str:
        """Of a finite source in an endless run: differs only where the data does. Empty if that cannot be told."""
        return self.fingerprint()

    @abstractmethod
    def read(self, position: Any) -> Iterator[Chunk]:
        """Records in the shape of `context.takes`, from `position` (None is the start).

        A live broker with nothing to give yields an empty chunk at least twice a second.
        """

    def reread(self, letters: list[Rejected]) -> Iterator[Chunk] | None:
        """The `mendable` records that it set aside, as the user has left them. With None, they go through a Mapper."""
        return None

    def commit(self, position: Any) -> None:
        """All up to `position` is in a durable checkpoint. This is called between chunks."""

    @property
    def awaits_commit(self) -> bool:
        """Whether the source may send no more until `commit`, so that the next checkpoint should come at once."""
        return False


class Sink(Plugin[S], ABC):
    """Writes in two phases, so that a crash neither loses nor doubles a packet.

    The calls are `recover`, then any number of `write`, `stage` and `publish`, then `close`. An endless run publishes
    after every checkpoint, and a finite one after its last. Where the stored checkpoint was to be published,
    `publish` follows `recover` at once with the same receipt, whether or not it got through before.
    """

    ADDS: ClassVar[bool] = True  # can add to what it has published, as endless runs and replays need
    STAGES: ClassVar[bool] = True  # False where `write` delivers at once, so that a crash may repeat packets
    ANY_THREAD: ClassVar[bool] = False  # in a group, a sender's thread may call `write`; never two threads at once
    FORM: ClassVar[Form] = "values"

    @classmethod
    def check_endless(cls, settings: S) -> None:
        """Raise RunError if these settings need a run that ends."""

    @classmethod
    def replaces(cls, settings: S, endless: bool) -> bool:
        """Whether a run takes away what earlier runs have published. No incremental broker may feed such a sink."""
        return not cls.ADDS

    @abstractmethod
    def recover(self, receipt: Any) -> None:
        """Open the destination, and drop whatever was written after `receipt` (None: all that this run staged)."""

    def declare(self, type: Type) -> None:
        """The packets that follow have this type, in place of `context.takes`. There may be none, as of an empty table.

        It comes after `recover`, and again after a resume and whenever the sender or its table changes. A value may
        still be of another kind, where Python has none for it: PostgreSQL's date `infinity` comes as that text.
        """

    @abstractmethod
    def write(self, packets: list[Any]) -> list[Rejected]:
        """Take plain values, mostly dicts, and return those that cannot be stored."""

    def write_columns(self, columns: Columns) -> list[Rejected] | None:
        """Take whole columns; or return None, and get the same packets through `write`."""
        return None

    def may_finish(self) -> bool:
        """Its input has ended. While this returns False it is asked again, and checkpoints go on."""
        return True

    def finish(self) -> list[Rejected]:
        """Return the packets that could be judged only once all had come, and that cannot be stored."""
        return []

    def note_set_aside(self, on_the_way: bool) -> None:
        """The run has set packets aside; `on_the_way` if this sink or one of its senders did. A `stage` follows."""

    def check_result(self) -> None:
        """Raise RunError if all that a finite run has written had better not be published. Then no sink publishes."""

    def settle(self) -> list[Rejected]:
        """Wait for what `write` has left under way, and return what has failed since. Called before each `stage`."""
        return []

    @abstractmethod
    def stage(self) -> Any:
        """Make all that was written durable but not yet visible, and return a receipt for it as plain data."""

    @abstractmethod
    def publish(self, receipt: Any) -> None:
        """Make all up to `receipt` visible. Doing so again changes nothing."""

    def is_due(self) -> bool:
        """Whether it wants a checkpoint though no packet came, to publish what it holds. Asked on another thread."""
        return False

    def staged_at(self) -> str:
        """Where unpublished output lies, for the message of a stopped run."""
        return ""
