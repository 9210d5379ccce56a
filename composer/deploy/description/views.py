"""What one component needs of an endless solution's blueprint. Only an edit of that restarts it."""

from msgspec.structs import replace

from broker_runtime.data.blueprint import CONNECTOR, Blueprint, Node, Resources, dump_blueprint
from broker_runtime.data.graph import upstream
from broker_runtime.serving.endpoint.paths import is_endpoint


def view_of(blueprint: Blueprint, component: str) -> bytes:
    own = [] if component == CONNECTOR else blueprint.group(component)
    nodes = [node if node in own else _from_outside(blueprint, node, own) for node in blueprint.nodes]
    port = blueprint.metrics_port if component == CONNECTOR else None
    return dump_blueprint(replace(blueprint, nodes=nodes, connector_image="", metrics_port=port))


def _from_outside(blueprint: Blueprint, node: Node, viewers: list[Node]) -> Node:
    """The connector is no node, and has no `viewers`."""
    seen = replace(node, image="", env={}, resources=Resources(), cache=node.cache and replace(node.cache, code=""))
    # The connector has reference data read again when the code on its way has changed.
    if viewers or any(blueprint.node(name).live for name in {node.name, *upstream(blueprint, node.name)}):
        seen.code_digest = ""
    if not _shares_settings(node, viewers):
        seen.settings, seen.mounts = {}, []
    return seen


def _shares_settings(node: Node, viewers: list[Node]) -> bool:
    if node.kind == "service" or "wiring" in node.settings or is_endpoint(node) or node.is_reply:
        return True
    is_plugin = node.kind in ("broker", "sink")
    return is_plugin and any(node.name in it.borrows or (it.kind, it.uses) == (node.kind, node.uses) for it in viewers)
