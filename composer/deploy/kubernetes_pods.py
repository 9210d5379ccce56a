"""The pod of each service of a deployment."""

import posixpath
from typing import Any

from broker_runtime.data.blueprint import GRPC_PORT, Mount
from broker_runtime.engine.placement import PREFIX
from broker_runtime.system import variables
from composer.build.images.layout import HEALTH_INTERVAL, USER
from composer.deploy.deployment import KEYS, PLACES, STOP_GRACE, Deployment, Service

_DATA_LABEL = "composer/mounts-data"
_CONTAINER_SECURITY = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}
_POD_SECURITY = {
    "runAsNonRoot": True,
    "runAsUser": USER,
    "runAsGroup": USER,
    "fsGroup": USER,
    "fsGroupChangePolicy": "OnRootMismatch",
    "seccompProfile": {"type": "RuntimeDefault"},
}
_REQUESTS = {"cpu": "100m", "memory": "128Mi"}


def selector(solution: str, component: str = "") -> dict[str, str]:
    return {"app.kubernetes.io/part-of": solution, **({"app.kubernetes.io/component": component} if component else {})}


def labels(deployment: Deployment, service: Service) -> dict[str, str]:
    return selector(deployment.name, service.name.removeprefix(f"{deployment.name}-"))


def ports(service: Service) -> dict[str, int]:
    return {"grpc": GRPC_PORT, **{f"tcp-{port}": port for port in service.ports}}


def claims(deployment: Deployment) -> list[str]:
    return ["state", "dead-letters", *(["data"] if any(service.mounts for service in deployment.services) else [])]


def data_path(service: Service, mount: Mount) -> str:
    """Where a mount lies in the data volume, which is laid out like the solution's folder."""
    path = posixpath.normpath(mount.source)
    if any(variables.references(path)) or path.startswith(("/", "~", "../")) or path == "..":
        return f"outside/{service.member.partition('.')[0]}/{mount.setting}"
    return "" if path == "." else path


def template(deployment: Deployment, service: Service) -> dict[str, Any]:
    own = ["state", "dead-letters"] if service.is_connector else ["data"] if service.mounts else []
    probe = {"tcpSocket": {"port": "grpc"}, "timeoutSeconds": 5}
    container = {
        "name": "main",
        "image": service.image,
        "env": _env(deployment, service),
        "ports": [{"name": name, "containerPort": port} for name, port in ports(service).items()],
        "resources": _resources(service),
        "startupProbe": {**probe, "periodSeconds": 2, "failureThreshold": 1800},
        "readinessProbe": {**probe, "periodSeconds": HEALTH_INTERVAL},
        "livenessProbe": {**probe, "periodSeconds": HEALTH_INTERVAL, "failureThreshold": 10},
        "volumeMounts": _mounts(service),
    }
    volumes = [
        {"name": "blueprint", "configMap": {"name": f"{deployment.name}-blueprint"}},
        {"name": "keys", "secret": {"secretName": f"{deployment.name}-keys", "defaultMode": 0o440}},
    ]
    return {
        "metadata": {
            "labels": labels(deployment, service) | _data_label(deployment, own),
            "annotations": {"composer/revision": deployment.revision},
        },
        "spec": _spec(deployment, container, own, volumes),
    }


def shell(deployment: Deployment, command: list[str]) -> dict[str, Any]:
    own = [claim for claim in claims(deployment) if claim != "state"]
    container = {
        "name": "main",
        "image": deployment.services[0].image,
        "command": command,
        "resources": {"requests": _REQUESTS},
        "volumeMounts": [{"name": claim, "mountPath": f"/{claim}"} for claim in own],
    }
    return {"labels": _data_label(deployment, own), "spec": _spec(deployment, container, own, [])}


def _spec(deployment: Deployment, container: dict[str, Any], own: list[str], volumes: list[Any]) -> dict[str, Any]:
    mounts = [{"name": "tmp", "mountPath": "/tmp"}, *container["volumeMounts"]]
    claimed = [{"name": it, "persistentVolumeClaim": {"claimName": f"{deployment.name}-{it}"}} for it in own]
    spec = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": STOP_GRACE,
        "securityContext": _POD_SECURITY,
        "containers": [{**container, "securityContext": _CONTAINER_SECURITY, "volumeMounts": mounts}],
        "volumes": [{"name": "tmp", "emptyDir": {}}, *volumes, *claimed],
    }
    if own:
        # Every cluster can provide ReadWriteOnce claims, and the pods that share one must share a node.
        together = {
            "labelSelector": {"matchLabels": _data_label(deployment, own)},
            "topologyKey": "kubernetes.io/hostname",
        }
        spec["affinity"] = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [together]}}
    return spec


def _data_label(deployment: Deployment, own: list[str]) -> dict[str, str]:
    return {_DATA_LABEL: deployment.name} if own else {}


def _env(deployment: Deployment, service: Service) -> list[dict[str, Any]]:
    plain = [{"name": name, "value": value.replace("$", "$$")} for name, value in service.environment.items()]
    secret = f"{deployment.name}-variables"
    given = [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name, "optional": not required}}}
        for name, required in service.variables.items()
    ]
    # A new Job, or a new pod of a Deployment, is a new start. A container that comes back in it is not.
    endless = deployment.plan.blueprint.endless
    field = "metadata.uid" if endless else "metadata.labels['batch.kubernetes.io/controller-uid']"
    launch = [{"name": f"{PREFIX}LAUNCH", "valueFrom": {"fieldRef": {"fieldPath": field}}}]
    return [*plain, *given, *(launch if service.is_connector else [])]


def _resources(service: Service) -> dict[str, Any]:
    wanted = service.resources
    limits = {"cpu": wanted.cpus and f"{max(1, round(wanted.cpus * 1000))}m", "memory": wanted.memory}
    given = {name: str(value) for name, value in {**limits, "nvidia.com/gpu": wanted.gpus}.items() if value}
    return {"requests": _REQUESTS | given, **({"limits": given} if given else {})}


def _mounts(service: Service) -> list[dict[str, Any]]:
    mounts: list[dict[str, Any]] = [
        {"name": "blueprint", "mountPath": PLACES.blueprint, "subPath": "blueprint.json", "readOnly": True},
        {"name": "keys", "mountPath": KEYS, "readOnly": True},
    ]
    if service.is_connector:
        mounts += [
            {"name": "state", "mountPath": PLACES.state},
            {"name": "dead-letters", "mountPath": PLACES.dead_letters},
        ]
    for mount in service.mounts:
        within = {"subPath": path} if (path := data_path(service, mount)) else {}
        mounts.append({"name": "data", "mountPath": mount.target, **within, "readOnly": not mount.writable})
    return mounts
