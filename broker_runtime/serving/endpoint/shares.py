"""Dividing a request among the packets that stem from it."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from broker_runtime.data.blueprint import Blueprint
from broker_runtime.data.codec.keys import Partitioner
from broker_runtime.data.codec.packets import decode
from broker_runtime.engine.member.parcel import Parcel
from broker_runtime.engine.wire.lane import NO_REQUEST, Tag, Tagged
from broker_runtime.serving.endpoint.paths import traced


def tagged(packet: bytes, tag: Tag) -> Tagged:
    row = Tagged(packet)
    row.tag = tag
    return row


def tags_of(parcel: Parcel) -> list[Tag]:
    return decode(parcel.tags) if parcel.tags else [NO_REQUEST] * parcel.count


class Fanout:
    """Where one component's packets go on their way to a reply."""

    def __init__(self, blueprint: Blueprint, component: str) -> None:
        self.copies: Counter[str] = Counter()  # by port, how many traced members get each packet
        self.keyed: dict[str, list[Partitioner]] = defaultdict(list)
        on_the_way = traced(blueprint)
        for connection in blueprint.outputs(component):
            if connection.target in on_the_way:
                replicas = blueprint.node(connection.target).replicas
                self.copies[connection.source_port] += replicas if connection.grouping == "all" else 1
                if connection.grouping == "fields" and replicas > 1:
                    self.keyed[connection.source_port].append(Partitioner(connection.fields, 1))

    def keyless(self, port: str, rows: list[bytes]) -> Iterator[tuple[int, str]]:
        """The request and the cause, for each packet that a grouping will set aside."""
        for partitioner in self.keyed.get(port, ()):
            [kept], rejected = partitioner.rows(rows)
            routed = set(map(id, kept))
            lost = (row for row in rows if id(row) not in routed)
            for row, letter in zip(lost, rejected, strict=True):
                yield getattr(row, "tag", NO_REQUEST)[0], letter.cause
