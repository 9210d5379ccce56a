"""What travels on a link, and which links a blueprint has."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import msgspec
from msgspec import Struct

from broker_runtime.api.types import Type
from broker_runtime.data.blueprint import Blueprint, Connection
from broker_runtime.data.times import TimeKind


class Subscribe(Struct, array_like=True):
    generation: str
    link: str
    invites: bool = False  # the sender may offer its arena


class Ack(Struct, array_like=True):
    """The receiver's progress, and how much it wants in flight."""

    frames: int = 0
    limit: int = 1  # packets in a frame
    window: int = 1  # frames not yet acknowledged
    credit: int | None = None  # no frame begins past so many packets in all
    shares: bool = False  # it has the sender's arena, or is in its process
    released: list[int] = []  # the frames, counted from 1, that it has ceased to read there
    is_quick: bool = False  # a packet costs it less than the way to another process


class Mark(Struct, array_like=True, frozen=True):
    """Where the stream stands after a frame's packets. A later mark stands for all before it."""

    watermark: float | None = None
    kind: TimeKind = "number"
    idle: bool = False
    end: bool = False


class Frame(Struct, array_like=True):
    count: int = 0
    columnar: bool = False
    mark: Mark | None = None
    tags: bytes = b""  # one for each packet, on a request's path; in our own codec, as a share may outgrow 64 bits
    declared: Type | None = None  # the type of these packets and of those that follow, where it is new
    # In place of a body: where it starts and stops in the sender's arena; or the same for each large packet.
    shared_body: tuple[int, int] | None = None
    shared_rows: list[tuple[int, int] | bytes] = []
    traces: tuple[bytes, ...] = ()  # the spans that have sent these packets, if they are sampled

    @property
    def is_shared(self) -> bool:
        return bool(self.shared_body or self.shared_rows)


SUBSCRIBES = msgspec.msgpack.Decoder(Subscribe)
ACKS = msgspec.msgpack.Decoder(Ack)
FRAMES = msgspec.msgpack.Decoder(Frame)


class LinkEnds(NamedTuple):
    name: str
    connection: Connection
    sender: str
    receiver: str
    is_preferred: bool = False  # while its receiver is quick, it gets all of its sender's packets


def links_of(blueprint: Blueprint, component: str) -> Iterator[LinkEnds]:
    """One link joins each sending replica to each receiving replica of a connection.

    But where any replica may have a packet, and each sender has one in its own process, it keeps to that one.
    A live source only prefers it, as its callers or partitions may all have come to one replica.
    """
    for index, connection in enumerate(blueprint.connections):
        if component in (connection.source, connection.target):
            source, target = blueprint.node(connection.source), blueprint.node(connection.target)
            is_alike = (source.together, source.replicas) == (target.together, target.replicas)
            is_paired = source.together and is_alike and connection.is_shuffled
            own = dict(zip(source.members, target.members, strict=True)) if is_paired else {}
            pairs = own.items() if own and not source.live else product(source.members, target.members)
            for sender, receiver in pairs:
                yield LinkEnds(
                    f"{index}/{sender}/{receiver}", connection, sender, receiver, own.get(sender) == receiver
                )


def members_on(link: str) -> tuple[str, str]:
    """The sender and the receiver, from its name."""
    sender, _, receiver = link.partition("/")[2].partition("/")
    return sender, receiver
