"""Which nodes a pod may run on. Only a ReadWriteOnce claim that pods share ties them together."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import msgspec

from composer.deploy.description.service import Data, Deployment, Service, Stored
from composer.deploy.kubernetes import labels
from composer.errors import UsageError
from composer.spec.keys import TolerationKeys

Spec = dict[str, Any]

GPU = "nvidia.com/gpu"
_HOST = "kubernetes.io/hostname"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_ON_GPU_NODES = TolerationKeys(key=GPU, operator="Exists", effect="NoSchedule")
# By default a pod is left on a lost node for five minutes.
_LEAVES_AFTER = {"node.kubernetes.io/unreachable": 0, "node.kubernetes.io/not-ready": 20}


@dataclass(frozen=True)
class Group:
    """The services whose pods must be on one node, and what that node must then be like."""

    node_selector: dict[str, str]
    tolerations: list[TolerationKeys]
    has_built_images: bool
    label: dict[str, str]  # empty where there is no other pod to be near to
    # The one that needs a particular node. The scheduler places a pod at a time, so the others wait for it.
    leader: Service | None

    @classmethod
    def of(cls, deployment: Deployment, services: list[Service], claims: set[str]) -> Self:
        containers = [each for service in services for each in service.containers]
        tolerations = dict.fromkeys(each for service in services for each in service.pod.tolerations)
        demanding = [it for it in services if claims and (it.resources.gpus or it.resources.memory)]
        is_shared = "data" in claims or len(services) > 1 or bool(claims and services[0].replicas)
        return cls(
            _node_selector(services),
            [*tolerations, *([_ON_GPU_NODES] if any(it.resources.gpus for it in containers) else [])],
            any(it.origin == "built" for it in containers),
            {labels.VOLUMES: min(claims)} if is_shared else {},
            max(demanding, key=_demand, default=None) if deployment.kind == "solution" else None,
        )


def claims_of(service: Service) -> list[str]:
    stored = dict.fromkeys(volume.name for volume in service.mounted(Stored))
    return [*stored, *(["data"] if service.mounted(Data) else [])]


@lru_cache(maxsize=1)
def shares_storage(deployment: Deployment) -> bool:
    """Whether claims are ReadWriteMany: if asked for, or if a book's applications ask for different nodes."""
    first = deployment.services[0].node_labels
    return deployment.kubernetes.shared_storage or any(it.node_labels != first for it in deployment.services)


def is_tied(deployment: Deployment, service: Service) -> bool:
    return service.holds_data and not shares_storage(deployment)


def group_of(deployment: Deployment, service: Service) -> Group:
    if is_tied(deployment, service):
        return _groups(deployment)[claims_of(service)[0]]
    return Group.of(deployment, [service], set())


def placement(deployment: Deployment, service: Service) -> Spec:
    """The keys of its pods' spec."""
    group = group_of(deployment, service)
    affinity = {"podAffinity": _beside(deployment, service, group), "nodeAffinity": _architecture(deployment, group)}
    is_free = deployment.kind == "solution" and not is_tied(deployment, service)
    leaving = [
        TolerationKeys(key=key, operator="Exists", effect="NoExecute", seconds=seconds)
        for key, seconds in _LEAVES_AFTER.items()
        if is_free and not any(it.key == key for it in group.tolerations)
    ]
    tolerations = msgspec.to_builtins([*group.tolerations, *leaving])
    apart = {"maxSkew": 1, "topologyKey": _HOST, "whenUnsatisfiable": "ScheduleAnyway"}
    chosen = {"labelSelector": {"matchLabels": labels.of_pods(deployment, service)}}
    return {
        "nodeSelector": group.node_selector,
        "tolerations": [{key: value for key, value in it.items() if value is not None} for it in tolerations],
        "affinity": {key: value for key, value in affinity.items() if value},
        "topologySpreadConstraints": [apart | chosen] if is_free and service.replicas else [],
    }


@lru_cache(maxsize=1)
def _groups(deployment: Deployment) -> dict[str, Group]:
    """By claim."""
    joined: list[set[str]] = []
    for claims in filter(None, (set(claims_of(service)) for service in deployment.services)):
        joined = [*(it for it in joined if not it & claims), claims.union(*(it for it in joined if it & claims))]
    groups: dict[str, Group] = {}
    for claims in joined:
        sharers = [service for service in deployment.services if claims.intersection(claims_of(service))]
        groups |= dict.fromkeys(claims, Group.of(deployment, sharers, claims))
    return groups


def _demand(service: Service) -> tuple[int, int]:
    return service.resources.gpus, service.resources.memory or 0


def _node_selector(services: list[Service]) -> dict[str, str]:
    wanted: dict[str, tuple[str, Service]] = {}
    for service in services:
        own = {f"composer/{key}": value for key, value in service.node_labels.items()} | service.pod.node_selector
        for key, value in own.items():
            first, by = wanted.setdefault(key, (value, service))
            if first != value:
                both = " and ".join(it.application or it.member for it in (by, service))
                raise UsageError(
                    f'{both} share a volume claim, and so a node, but differ in "{key}" of "node_selector". '
                    'Keep their data on S3, or set "shared_storage" in "kubernetes".'
                )
    return {key: value for key, (value, _) in wanted.items()}


def _beside(deployment: Deployment, service: Service, group: Group) -> Spec:
    chosen = group.label and group.label | labels.of_instance(deployment)
    if group.leader and service.member and service.name != group.leader.name:
        chosen = labels.of_pods(deployment, group.leader)
    return chosen and {_REQUIRED: [{"labelSelector": {"matchLabels": chosen}, "topologyKey": _HOST}]}


def _architecture(deployment: Deployment, group: Group) -> Spec:
    if not (deployment.architectures and group.has_built_images):
        return {}
    built_for = {"key": "kubernetes.io/arch", "operator": "In", "values": list(deployment.architectures)}
    return {_REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [built_for]}]}}
