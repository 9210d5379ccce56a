"""What a new version of a solution that is serving has changed, and whether it can take over with no stop."""

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from broker_runtime.data.blueprint import Blueprint, Node
from broker_runtime.engine.placement import Placement
from broker_runtime.engine.wire.control import digest
from broker_runtime.serving.endpoint.paths import endpoints, is_endpoint, reply_type, sharing_port

MORE_HAS_CHANGED = "More than the code and settings of its components has changed, so it stops and starts again"

# What others rely on for as long as they run. All else of a node concerns its own members alone.
_SHARED = (
    "container_name", "kind", "replicas", "scaling", "together", "live", "keeps_state", "event_time", "tick", "dialect",
    "paired_by", "borrows", "by_reference", "published_ports",
)  # fmt: skip
_PLACE = ("host", "port", "route", "request_stream", "image")  # of its settings
_DERIVED = ("image", "proto_uri", "operation_signature_list")


class Version(msgspec.Struct):
    frame: str  # of all that cannot change while it runs
    components: dict[str, str]

    def changed_from(self, running: "Version") -> set[str]:
        return {name for name, own in self.components.items() if running.components.get(name) != own}


def serves(blueprint: Blueprint) -> bool:
    return bool(endpoints(blueprint))


def frame_of(blueprint: Blueprint) -> str:
    rest = msgspec.structs.replace(blueprint, nodes=[], connector_image="")
    return digest([rest, list(map(_shared, blueprint.nodes))])


def version_of(
    blueprint: Blueprint, root: Path, more: Mapping[str, object] | None = None, endpoints_follow: bool = False
) -> Version:
    """`more` is what else counts, by component. The members of a group change as one.

    Where `endpoints_follow`, one without gRPC takes its new types from the bricks that have them, and is not replaced.
    """
    own = {
        node.name: digest([_own(blueprint, node, root, endpoints_follow), (more or {}).get(node.name)])
        for node in blueprint.nodes
    }
    return Version(
        frame=frame_of(blueprint),
        components={name: digest([own[it.name] for it in blueprint.group(name)]) for name in own},
    )


def _shared(node: Node) -> object:
    place = [node.settings.get(key) for key in _PLACE] if is_endpoint(node) or node.kind == "service" else None
    is_own_brick = node.kind == "brick" and "wiring" not in node.settings
    return [[getattr(node, key) for key in _SHARED], node.on_error.limit, place, is_own_brick or node.uses]


def _own(blueprint: Blueprint, node: Node, root: Path, endpoints_follow: bool) -> object:
    described = {key: value for key, value in msgspec.structs.asdict(node).items() if key not in _DERIVED}
    variables = {name: os.environ.get(name) for name, _ in node.variables}
    if not is_endpoint(node):
        return [described, variables, _stamps(node, root) if node.kind == "brick" else None]
    limits = [other.settings.get("max_body") for other in sharing_port(blueprint, node)]
    described["replies"] = reply_type(blueprint, node.name)
    if endpoints_follow and not node.settings.get("grpc_port"):
        described |= dict.fromkeys(("takes", "gives", "replies", "form"))
    return [described, variables, _stamps(node, root), limits]


def _stamps(node: Node, root: Path) -> list[tuple[str, int, int]]:
    """Of the files that it reads as it sets up, such as a model's."""
    places = [Placement(root=str(root)).place_of(mount) for mount in node.mounts if not mount.writable]
    files = [file for place in places for file in (place, *sorted(place.rglob("*"))) if file.is_file()]
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
