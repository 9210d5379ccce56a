"""Where one component's packets go on their way to a reply."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from broker_runtime.data.blueprint import Blueprint
from broker_runtime.data.codec.keys import Partitioner
from broker_runtime.data.codec.loads import Load
from broker_runtime.serving.endpoint.paths import on_request_paths


class Fanout:
    def __init__(self, blueprint: Blueprint, component: str) -> None:
        self.copies: Counter[str] = Counter()  # by port, how many members on a request's path get each packet
        self.keyed: dict[str, list[Partitioner]] = defaultdict(list)
        on_the_way = on_request_paths(blueprint)
        for connection in blueprint.outputs(component):
            if connection.target in on_the_way:
                replicas = blueprint.node(connection.target).replicas
                self.copies[connection.source_port] += replicas if connection.grouping == "all" else 1
                if connection.grouping == "fields" and replicas > 1:
                    self.keyed[connection.source_port].append(Partitioner(connection.fields, 1))

    def keyless(self, port: str, load: Load) -> Iterator[tuple[int, str]]:
        """The request and the cause, for each packet that a grouping will set aside."""
        for partitioner in self.keyed.get(port, ()):
            lost = load.select(partitioner.indices(load.rows())[-1])
            for (request, _), letter in zip(lost.tags, partitioner.rows(lost.rows())[1], strict=True):
                yield request, letter.cause
