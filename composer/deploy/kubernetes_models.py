"""The manifests for the model of a `service` component."""

from dataclasses import replace
from typing import Any

from broker_runtime.data.blueprint import GRPC_PORT
from broker_runtime.system import variables
from composer.deploy import kubernetes_pods as pods
from composer.deploy.deployment import Deployment, Service
from composer.deploy.models import Model
from composer.errors import UsageError

Specs = list[tuple[str, str, dict[str, Any]]]  # each as its API version, its kind and its spec


def specs(deployment: Deployment, model: Model, allowed: list[Any] | None = None) -> Specs:
    # Not the solution's own labels, whose policy would let the model in at every member, and every member in here.
    labels = {"composer/model-of": deployment.name, "composer/model": model.name}
    callers = [service for service in deployment.services if service.member in model.callers]
    allowed = allowed or [{"podSelector": {"matchLabels": pods.labels(deployment, caller)}} for caller in callers]
    template = {"metadata": {"labels": labels}, "spec": _pod(deployment, model, callers[0])}
    return confined(template, allowed, model.port, model.outbound)


def confined(template: dict[str, Any], allowed: list[Any], port: int = GRPC_PORT, outbound: bool = True) -> Specs:
    """A server that only the `allowed` peers can reach."""
    labels = template["metadata"]["labels"]
    policy = {
        "podSelector": {"matchLabels": labels},
        "policyTypes": ["Ingress"] if outbound else ["Ingress", "Egress"],
        "ingress": [{"from": allowed, "ports": [{"protocol": "TCP", "port": port}]}],
    }
    workload = {"replicas": 1, "strategy": {"type": "Recreate"}, "selector": {"matchLabels": labels}}
    return [
        ("networking.k8s.io/v1", "NetworkPolicy", policy),
        ("v1", "Service", {"selector": labels, "ports": [{"name": "grpc", "port": port}]}),
        ("apps/v1", "Deployment", {**workload, "template": template}),
    ]


def _pod(deployment: Deployment, model: Model, caller: Service) -> dict[str, Any]:
    ours = pods.template(deployment, replace(caller, resources=model.node.resources))["spec"]
    [like_it] = ours["containers"]
    container = {
        "name": "model",
        "image": model.image,
        "env": [
            *(entry for entry in like_it["env"] if entry["name"] in _needed(model)),
            *({"name": name, "value": _expanding(value)} for name, value in model.env.items()),
        ],
        "ports": [{"name": "grpc", "containerPort": model.port}],
        "resources": like_it["resources"],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["NET_RAW"]}},
        "volumeMounts": [mount for mount in like_it["volumeMounts"] if mount["name"] == "data"],
    }
    return {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {key: ours["securityContext"][key] for key in ("fsGroup", "seccompProfile")},
        "containers": [container],
        "volumes": [volume for volume in ours["volumes"] if volume["name"] == "data"],
        **({"affinity": ours["affinity"]} if "affinity" in ours else {}),
    }


def _needed(model: Model) -> set[str]:
    for name, default in variables.references(model.env):
        if default is not None:
            raise UsageError(
                f'{model.node.name}: Kubernetes cannot give a model\'s "env" a default. Write ${{{name}}} alone.'
            )
    return {name for name, _ in variables.references(model.env)}


def _expanding(text: str) -> str:
    """Kubernetes spells a variable $(NAME)."""
    marked = variables.fill(text, {name: f"\0({name})" for name, _ in variables.references(text)})
    return str(marked.replace("$", "$$").replace("\0", "$"))
