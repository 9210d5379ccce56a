"""Checks endpoints and replies, and publishes the endpoints' ports."""

from collections.abc import Mapping
from itertools import takewhile

from broker_runtime.data.blueprint import GRPC_PORT, Blueprint, Node
from broker_runtime.data.graph import downstream
from broker_runtime.serving.endpoint.paths import endpoints, on_request_paths, port_of, route_of, sharing_port
from composer.check.draft import Draft
from composer.check.mounts import has_variable
from composer.spec.model import Link, Solution
from composer.spec.report import Report


def check_serving(solution: Solution, drafts: Mapping[str, Draft], links: list[Link], report: Report) -> None:
    nodes = [draft.node for draft in drafts.values()]
    blueprint = Blueprint(name=solution.name, nodes=nodes, connections=[link.connection for link in links])
    used = {GRPC_PORT: "the members' own links", solution.metrics_port: '"metrics_port"'}
    for node in endpoints(blueprint):
        node.takes = node.gives  # what its callers send
        earlier = list(takewhile(lambda other: other is not node, sharing_port(blueprint, node)))  # noqa: B023
        _check_route(drafts[node.name], earlier, report)
        _publish_ports(drafts[node.name], ("grpc_port",) if earlier else ("port", "grpc_port"), used, report)
    if solution.unreadable or any(draft.miswired for draft in drafts.values()):
        return
    on_the_way = on_request_paths(blueprint)
    for node in nodes:
        if node.name in on_the_way and node.kind == "service" and node.settings.get("request_stream"):
            report.refuse(
                drafts[node.name].at,
                "This rpc takes a stream, so its answers cannot be matched to the callers who wait for a reply. "
                "Choose an rpc that takes one message, or another sink.",
            )
    for node in endpoints(blueprint):
        if node.settings.get("format") == "openai-chat":
            _check_order(blueprint, node, drafts, report)
    for node in (it for it in nodes if it.is_reply):
        if node.name not in on_the_way:
            report.refuse(
                drafts[node.name].at / "sink",
                f"No endpoint leads to {node.name}, so it has no caller to answer. "
                'Feed it from a "broker": "endpoint", or choose another sink.',
            )


def _check_route(draft: Draft, earlier: list[Node], report: Report) -> None:
    """`earlier` are the endpoints before it on its port."""
    node, at = draft.node, draft.at / "port" if "port" in draft.component.settings else draft.at
    if has_variable(route_of(node)):
        report.refuse(draft.at / "route", "The route is written into the deployment, so it cannot be a variable.")
    for other in earlier:
        if route_of(other) == route_of(node):
            mend = 'Choose another "port", or give each its own "route".'
            return report.refuse(at, f'Port {port_of(node)} is taken by "port" of {other.name}. {mend}')
    for key in ("host", "cert_file", "key_file") if earlier else ():
        if draft.node.settings.get(key) != earlier[0].settings.get(key):
            report.refuse(at, f'{earlier[0].name} has the same port, but another "{key}". Give both the same.')


def _check_order(blueprint: Blueprint, endpoint: Node, drafts: Mapping[str, Draft], report: Report) -> None:
    first = [connection.target for connection in blueprint.outputs(endpoint.name)]
    for name in sorted({it for each in first for it in downstream(blueprint, each)} & on_request_paths(blueprint)):
        if blueprint.node(name).replicas > 1:
            mend = 'Give it "replicas": 1, and "in_flight" if it is slow.'
            report.refuse(drafts[name].at, f"The replicas of {name} could mix up the words of a chat. {mend}")


def _publish_ports(draft: Draft, keys: tuple[str, ...], used: dict[int | None, str], report: Report) -> None:
    from broker_runtime.builtin.brokers.endpoint import EndpointSettings

    for key in keys:
        given = key in draft.component.settings
        port = draft.node.settings.get(key) if given else getattr(EndpointSettings(), key)
        at = draft.at / key if given else draft.at
        if has_variable(port):
            report.refuse(at, "The port is written into the deployment, so it cannot be a variable. Give a number.")
        elif port and (port := int(port)) in used:
            report.refuse(at, f'Port {port} is taken by {used[port]}. Choose another "{key}".')
        elif port:
            used[port] = f'"{key}" of {draft.name}'
            draft.node.published_ports.append(port)
