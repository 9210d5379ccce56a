"""One connection as its sender sees it: the grouping, and a lane for each share of the packets."""

import threading
from collections.abc import Iterator, Sequence

from broker_runtime.api.plugin import Rejected
from broker_runtime.data.blueprint import Connection
from broker_runtime.data.codec.keys import Partitioner
from broker_runtime.data.codec.loads import Load, table_load
from broker_runtime.engine.wire.control import Unfinished
from broker_runtime.engine.wire.frames import members_on
from broker_runtime.engine.wire.lane import Lane, OutgoingLink, Traced
from broker_runtime.errors import RunError

LOOP_BYTES = 256 << 20


class Route:
    def __init__(self, connection: Connection, link_names: list[str], lock: threading.RLock, hands_in: bool) -> None:
        self.connection = connection
        shared = connection.is_shuffled
        self.lanes = [Lane(lock, hands_in) for _ in range(1 if shared else len(link_names))]
        self.links: dict[str, OutgoingLink] = {
            name: self.lanes[0 if shared else replica].add_link() for replica, name in enumerate(link_names)
        }
        self.fed = self.lanes[:1] if connection.grouping == "global" else self.lanes
        keyed = connection.grouping == "fields" and len(link_names) > 1
        self.partitioner = Partitioner(connection.fields, len(link_names), connection.nan_is_null) if keyed else None

    @property
    def demand(self) -> int:
        demands = map(Lane.demand, self.fed)
        return sum(demands) if self.partitioner else min(demands)

    @property
    def portion(self) -> int:
        """The rows in one table, which is never split between the replicas of a shared lane."""
        return max(1, self.demand // len(self.fed[0].links))

    def is_full(self) -> bool:
        # A loop whose back edge blocked would wait for itself.
        return not self.connection.back_edge and any(map(Lane.is_full, self.fed))

    def unfinished(self) -> Iterator[Unfinished]:
        way = self.connection
        replicas = {link.lane: int(members_on(name)[1].partition(".")[2] or 0) for name, link in self.links.items()}
        for lane, replica in replicas.items():
            for load in (item for item in lane.items if isinstance(item, Load)):
                body = b"".join(load.body())
                own = None if len(lane.links) > 1 else replica
                yield Unfinished(way.target, own, way.target_port, body, load.packets, load.columnar, way.source)

    def put(self, load: Load, traces: Sequence[bytes] = ()) -> list[Rejected]:
        shares, rejected = self._share(load)
        for lane, share in zip(self.fed, shares, strict=True):
            if share.packets:
                if traces:
                    lane.put(Traced(traces))
                lane.put(share)
            if self.connection.back_edge and lane.size > LOOP_BYTES:
                raise RunError(
                    f"More than {LOOP_BYTES >> 20} MiB of packets wait to go round the loop {self.connection.source} "
                    f"-> {self.connection.target}. Does it multiply its packets without end?"
                )
        return rejected

    def _share(self, load: Load) -> tuple[list[Load], list[Rejected]]:
        if self.partitioner is None:
            return [load] * len(self.fed), []
        if load.columnar:
            tables, rejected = self.partitioner.columns(load.columns())
            return [table_load(table) for table in tables], rejected
        if load.tags:
            *tagged, keyless = map(Load.of_rows(load.rows(), load.tags).select, self.partitioner.indices(load.rows()))
            return tagged, self.partitioner.rows(keyless.rows())[1] if keyless.packets else []
        shares, rejected = self.partitioner.rows(load.rows())
        return [Load.joining(share) for share in shares], rejected
