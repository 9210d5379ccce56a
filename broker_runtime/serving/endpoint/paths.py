"""Which components lie between an endpoint and a reply."""

from broker_runtime.api.brick import DEFAULT_PORT
from broker_runtime.api.types import ANY, REST, Type
from broker_runtime.data.blueprint import Blueprint, Node
from broker_runtime.data.graph import downstream, upstream

TOKEN_FILE = "token"  # in the folder of a member's keys
WATCHED = "COMPOSER_WATCHED"  # set under `run --watch`, where a new version may come to share its ports


def is_endpoint(node: Node) -> bool:
    return node.kind == "broker" and node.uses == "endpoint"


def remembers(node: Node) -> bool:
    """Whether it is known beforehand that a crash could undo what a packet has done there."""
    return node.keeps_state or (node.kind == "sink" and node.uses not in ("reply", "stdout"))


def endpoints(blueprint: Blueprint) -> list[Node]:
    return list(filter(is_endpoint, blueprint.nodes))


def route_of(endpoint: Node) -> str:
    return str(endpoint.settings.get("route", "/"))


def port_of(endpoint: Node) -> str:
    return str(endpoint.settings.get("port", 8080))


def sharing_port(blueprint: Blueprint, endpoint: Node) -> list[Node]:
    """The first listens, and passes the requests for their routes on to the others."""
    return [other for other in endpoints(blueprint) if port_of(other) == port_of(endpoint)]


def on_request_paths(blueprint: Blueprint) -> set[str]:
    """The components that a request may pass on its way to a reply, with both ends."""
    reached = {name for node in endpoints(blueprint) for name in (node.name, *downstream(blueprint, node.name))}
    replies = [node for node in blueprint.nodes if node.is_reply]
    return reached & {name for node in replies for name in (node.name, *upstream(blueprint, node.name))}


def called_directly(blueprint: Blueprint, name: str) -> dict[str, bool]:
    """The endpoints whose requests reach it only as they came; and for each, whether they go elsewhere too."""
    senders = {connection.source for connection in blueprint.inputs(name)}
    return {
        node.name: any(connection.target != name for connection in blueprint.outputs(node.name))
        for node in endpoints(blueprint)
        if node.name in senders and senders.isdisjoint(downstream(blueprint, node.name))
    }


def reply_type(blueprint: Blueprint, endpoint: str) -> Type | None:
    """What its callers get; None where no reply follows it."""
    reached = downstream(blueprint, endpoint)
    types = {node.takes for node in blueprint.nodes if node.is_reply and node.name in reached}
    return None if not types else types.pop() if len(types) == 1 else ANY


def documented_reply_type(blueprint: Blueprint, endpoint: str) -> Type | None:
    """Where routes share a reply, that has no one type; but the bricks that answer this endpoint may."""
    if (shared := reply_type(blueprint, endpoint)) != ANY:
        return shared
    reached = downstream(blueprint, endpoint)
    ways = [way for name in (endpoint, *reached) for way in blueprint.outputs(name)]
    types = {
        blueprint.node(way.source).gives if way.source_port == DEFAULT_PORT else ANY
        for way in ways
        if blueprint.node(way.target).is_reply
    }
    own = types.pop()
    return ANY if types or any(field.name == REST for field in own.fields) else own
