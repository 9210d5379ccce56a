"""Checks endpoints and replies, and publishes the endpoints' ports."""

from collections.abc import Mapping

from broker_runtime.data.blueprint import GRPC_PORT, Blueprint
from broker_runtime.serving.endpoint.paths import endpoints, is_reply, on_request_paths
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
        _publish_ports(drafts[node.name], used, report)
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
    for node in filter(is_reply, nodes):
        if node.name not in on_the_way:
            report.refuse(
                drafts[node.name].at / "sink",
                f"No endpoint leads to {node.name}, so it has no caller to answer. "
                'Feed it from a "broker": "endpoint", or choose another sink.',
            )


def _publish_ports(draft: Draft, used: dict[int | None, str], report: Report) -> None:
    from broker_runtime.builtin.brokers.endpoint import EndpointSettings

    for key in ("port", "grpc_port"):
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
