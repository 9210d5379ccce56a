"""The containers of `service` components. Each is someone else's image, on a network with its callers alone."""

from collections.abc import Callable
from dataclasses import dataclass

from broker_runtime.data.blueprint import Blueprint, Node
from broker_runtime.serving.models.settings import settings_of
from composer.deploy import names


@dataclass(frozen=True)
class DeployedModel:
    name: str  # also its host name, and that of its network
    title: str  # such as "price.model"
    node: Node
    callers: tuple[str, ...]  # members


def models_of(blueprint: Blueprint, host: Callable[[str], str] = str) -> tuple[DeployedModel, ...]:
    """One for each replica, or for all components that name the same `container`."""
    groups: dict[str, list[tuple[Node, str]]] = {}
    for node in blueprint.nodes:
        if node.kind == "service" and settings_of(node).image:
            for member in node.members:
                groups.setdefault(f"/{settings_of(node).container}".rstrip("/") or member, []).append((node, member))
    titles = {f"{callers[0][1]}.model": callers for callers in groups.values()}
    taken = names.service_names(blueprint).values()
    legal = names.legal_names([*taken, *titles])
    return tuple(
        DeployedModel(host(legal[title]), title, callers[0][0], tuple(member for _, member in callers))
        for title, callers in titles.items()
    )
