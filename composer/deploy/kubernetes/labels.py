"""The names and labels of a deployment's objects, and how Kustomize is told which of them name another object."""

import hashlib
from typing import Any

from composer.deploy.description.service import Config, Deployment, Secret, Service

PART_OF = "app.kubernetes.io/part-of"
MANAGED_BY = "app.kubernetes.io/managed-by"
COMPONENT = "app.kubernetes.io/component"
INSTANCE = "composer/instance"  # names a ConfigMap, and so takes an overlay's prefix
VOLUMES = "composer/volumes"  # alike on the pods that must share a node
MODEL_OF = "composer/model-of"
APPLICATION = "composer/application"
MEMBER = "composer/member"
REPLICAS = "composer/replicas"  # on the pods of a Job that has several
HOSTS = {"COMPOSER_CONNECTOR": "composer/connector-host", "COMPOSER_MODEL": "composer/model-host"}  # annotations

_TEMPLATES = ("spec/template", "spec/jobTemplate/spec/template")
_IN_A_TEMPLATE = (
    "metadata/labels",
    "spec/topologySpreadConstraints/labelSelector/matchLabels",
    "spec/affinity/podAffinity/requiredDuringSchedulingIgnoredDuringExecution/labelSelector/matchLabels",
)
_SELECTORS = (
    "metadata/labels",
    "spec/selector",
    "spec/selector/matchLabels",
    "spec/podSelector/matchLabels",
    "spec/ingress/from/podSelector/matchLabels",
    *(f"{template}/{place}" for template in _TEMPLATES for place in _IN_A_TEMPLATE),
)


def of_all(deployment: Deployment) -> dict[str, str]:
    return {PART_OF: deployment.name} | of_instance(deployment)


def of_pods(deployment: Deployment, service: Service) -> dict[str, str]:
    """Those that select its pods, and no others."""
    if service.origin == "model":
        # Not the solution's own labels, whose policy would let the model in at every member, and every member in here.
        return {MODEL_OF: deployment.name, "composer/model": service.name} | of_instance(deployment)
    return of_all(deployment) | {COMPONENT: service.name.removeprefix(f"{deployment.name}-")}


def of_instance(deployment: Deployment) -> dict[str, str]:
    return {INSTANCE: deployment.name}


def name_of(deployment: Deployment, volume: Config | Secret) -> str:
    """New contents get a new name, so that a pod has what it was written with, and a roll-out can be undone."""
    name = f"{volume.owner or deployment.name}-{volume.name}"
    return f"{name}-{hashlib.sha256(volume.content).hexdigest()[:10]}" if isinstance(volume, Config) else name


def name_references() -> dict[str, Any]:
    def naming(kind: str, paths: list[str]) -> dict[str, Any]:
        return {"kind": kind, "fieldSpecs": [{"path": path} for path in paths]}

    def key(name: str) -> str:
        return name.replace("/", r"\/")

    gates = [f"{template}/spec/initContainers/args" for template in _TEMPLATES]
    return {
        "nameReference": [
            naming("ConfigMap", [f"{place}/{key(INSTANCE)}" for place in _SELECTORS]),
            naming("Service", [f"spec/template/metadata/annotations/{key(it)}" for it in HOSTS.values()]),
            naming("Job", [*gates, "rules/resourceNames"]),
        ]
    }
