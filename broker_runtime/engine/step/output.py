"""Where a step's results go: onto links, back to a caller, or into a list."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import repeat
from typing import Any, Protocol

from msgspec import Struct

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.data.codec.large import Piece
from broker_runtime.data.codec.loads import Load, Tag
from broker_runtime.data.codec.packets import decode, encoder_for
from broker_runtime.data.dead_letters import DeadLetter
from broker_runtime.engine.step.requests import Notices
from broker_runtime.engine.tracing import Tracer

Result = tuple[str, bytes | Load]  # a port, with an encoded packet or table

encoder: Callable[[type], Callable[[Any], bytes]] = cache(encoder_for)


class Buffer(Protocol):
    """The default port as a hot loop uses it: append, and `Output.flush` once `budget` bytes are spent."""

    buffer: list[Any]
    budget: int


class OwnBuffer(Struct):
    """For an output that has no port."""

    buffer: list[Any] = []
    budget: int = 64 << 10

    def take(self) -> list[bytes]:
        packets = self.buffer[:]  # a hot loop may be appending
        del self.buffer[: len(packets)]
        return packets


class Output(ABC):
    ports: Collection[str] | None = None  # those that are connected; None takes a packet from any port
    takes_tables = False
    notices: Notices | None = None  # only on a request's path
    tracer: Tracer | None = None

    @abstractmethod
    def send(self, results: Sequence[Result], tag: Tag, last: bool = True) -> Tag:
        """Results of the packet that had `tag`. Unless they are its `last`, returns its tag from here on."""

    @abstractmethod
    def set_aside(self, letters: list[DeadLetter], tags: Sequence[Tag] = ()) -> None:
        """`tags` are those of the packets that have failed."""

    def refuse(self, letters: list[DeadLetter], tags: Sequence[Tag]) -> None:
        """These packets do not fit the brick's type, and never reached it. There is one tag for each."""
        self.set_aside(letters, tags)

    def send_each(self, results: Sequence[Result], tags: Sequence[Tag]) -> None:
        """One result for each of these packets, all for one port."""
        for result, tag in zip(results, tags, strict=True):
            self.send([result], tag)

    def asks_for_state(self, urgently: bool) -> bool:
        """Whether it wants `learn_of_state`: now; or else about once a second, as no checkpoint will look."""
        return False

    def learn_of_state(self, keeps_state: bool) -> None:  # noqa: B027
        pass

    def messages_sent(self) -> dict[str, int]:
        """By way, those that no link carries, and that a checkpoint must also wait for."""
        return {}

    def buffer(self) -> Buffer | None:
        """None where every packet must pass through `send`."""
        return None

    @property
    def may_refer(self) -> bool:
        """Whether the default port leads to one receiver, in this process."""
        return False

    @property
    def may_defer(self) -> bool:
        """Whether `refer` serves too where it does not, as it encodes many packets at once."""
        return False

    def refer(self, fields: frozenset[str], size_each: int) -> Buffer:
        """Until `stop_referring` or `send`, the buffer takes flat dicts that nobody else holds, of these fields."""
        return OwnBuffer()  # for a brick that gives none

    def stop_referring(self) -> None:  # noqa: B027
        """The buffer takes encoded packets again."""

    def encoder(self, cls: type) -> Callable[[Any], bytes]:
        """For packets like the last ones. A hot loop asks again after each `flush`."""
        return encoder(cls)

    def join(self, pieces: Sequence[Piece]) -> bytes:
        """Copies them to where a packet or a table best lies."""
        return b"".join(pieces)

    def flush(self, may_chain: bool = True) -> None:  # noqa: B027
        """Pass on all that was sent, and wait while a receiver is behind. Between calls, it may work for one."""

    def hold_back(self, seconds: float) -> None:  # noqa: B027
        """The brick has raised Retry, so its other replicas should wait too."""

    def wake(self) -> None:  # noqa: B027
        """Another thread has emitted or has ended a call, so the step has work. Called on that thread."""


class ListOutput(Output):
    """Keeps results as an untyped receiver gets them."""

    def __init__(self) -> None:
        self.letters: list[DeadLetter] = []
        self._results: list[tuple[str, Any]] = []
        self._hot = OwnBuffer()

    @property
    def results(self) -> list[tuple[str, Any]]:
        self.flush()
        return self._results

    def send(self, results: Sequence[Result], tag: Tag, last: bool = True) -> Tag:
        self.results.extend([(port, decode(packet)) for port, packet in results if isinstance(packet, bytes)])
        return tag

    def set_aside(self, letters: list[DeadLetter], tags: Sequence[Tag] = ()) -> None:
        self.letters += letters

    def buffer(self) -> Buffer:
        return self._hot

    def flush(self, may_chain: bool = True) -> None:
        if self._hot.buffer:
            self._results += zip(repeat(DEFAULT_PORT), map(decode, self._hot.take()))

    def take(self) -> tuple[list[tuple[str, Any]], list[DeadLetter]]:
        taken, self._results, self.letters = (self.results, self.letters), [], []
        return taken
