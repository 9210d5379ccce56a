"""The pod of each service of a deployment."""

import os
from collections.abc import Iterator
from typing import Any

from broker_runtime.books.kubernetes_jobs import ACCOUNT, REVISION
from broker_runtime.engine.placement import PREFIX
from composer.build.images.layout import HEALTH_CHECK, HEALTH_INTERVAL, USER
from composer.deploy.description.service import STOP_GRACE, Config, Data, Deployment, Secret, Service, Stored, Volume
from composer.deploy.variables import respelled, variables_in
from composer.errors import UsageError

Spec = dict[str, Any]

PART_OF = "app.kubernetes.io/part-of"
_DATA_LABEL = "composer/mounts-data"
# A frozen member's port still accepts, and it cannot heed SIGTERM. It must be back within the connector's patience.
_LIVENESS = {
    "exec": {"command": list(HEALTH_CHECK)},
    "periodSeconds": 15,
    "timeoutSeconds": 20,
    "failureThreshold": 3,
    "terminationGracePeriodSeconds": 1,
}
_CONTAINER_SECURITY = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}
# A model's image may need its own user and a writable root.
_MODEL_CONTAINER_SECURITY = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["NET_RAW"]}}
_MODEL_POD_SECURITY = {"fsGroup": USER, "seccompProfile": {"type": "RuntimeDefault"}}
_POD_SECURITY = {
    "runAsNonRoot": True,
    "runAsUser": USER,
    "runAsGroup": USER,
    "fsGroupChangePolicy": "OnRootMismatch",
    **_MODEL_POD_SECURITY,
}
_ISOLATED = {"automountServiceAccountToken": False, "enableServiceLinks": False}
_REQUESTS = {"cpu": "100m", "memory": "128Mi"}
_ACCOUNT_SOURCES = [
    {"serviceAccountToken": {"path": "token"}},
    {"configMap": {"name": "kube-root-ca.crt"}},
    {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
]


def selector(solution: str, component: str = "") -> dict[str, str]:
    return {PART_OF: solution, **({"app.kubernetes.io/component": component} if component else {})}


def labels(deployment: Deployment, service: Service) -> dict[str, str]:
    """Those that select its pod, and no other."""
    if service.origin == "model":
        # Not the solution's own labels, whose policy would let the model in at every member, and every member in here.
        return {"composer/model-of": deployment.name, "composer/model": service.name}
    own = selector(deployment.name, service.name.removeprefix(f"{deployment.name}-"))
    return own | data_label(deployment, service) if deployment.outside_callers else own


def ports(service: Service) -> dict[str, int]:
    published = {f"tcp-{port}": port for container in service.containers for port in container.ports}
    return {"grpc": service.listens, **published} if service.listens else published


def claims(deployment: Deployment) -> list[str]:
    stored = dict.fromkeys(["state", "dead-letters", *(volume.name for volume in deployment.mounted(Stored))])
    return [*stored, *(["data"] if deployment.mounted(Data) else [])]


def name_of(deployment: Deployment, volume: Config | Secret) -> str:
    return f"{volume.owner or deployment.name}-{volume.name}"


def node_selector(service: Service) -> dict[str, str]:
    return {f"composer/{key}": value for key, value in service.node_labels.items()}


def is_spread(deployment: Deployment) -> bool:
    """Whether its services ask for different nodes."""
    return any(it.node_labels != deployment.services[0].node_labels for it in deployment.services)


def awaited(service: Service) -> list[str]:
    return [name for container in service.containers for name in container.after]


def variables_of(container: Service) -> dict[str, bool]:
    return variables_in([list(container.command), dict(container.environment)]) | dict(container.variables)


def data_path(deployment: Deployment, data: Data) -> str:
    """Where it lies in the data volume, which is laid out like the folder of the solution or the book."""
    path = os.path.relpath(data.root / data.source, deployment.root)
    if variables_in(data.source) or data.source.startswith(("/", "~")) or path.partition("/")[0] == "..":
        return f"outside/{data.setting}"
    return "" if path == "." else path


def template(deployment: Deployment, service: Service, restart: str = "") -> Spec:
    first = [_container(deployment, it, it.name) for it in service.preparations]
    beside = [_container(deployment, it, it.name) | {"restartPolicy": "Always"} for it in service.sidecars]
    sources = {mount["name"]: source for it in service.containers for mount, source in _mounts(deployment, it)}
    is_model = service.origin == "model"
    spec = {
        "terminationGracePeriodSeconds": STOP_GRACE,
        "securityContext": _MODEL_POD_SECURITY if is_model else _POD_SECURITY,
        "serviceAccountName": deployment.name if awaited(service) else "",
        "restartPolicy": restart,
        "initContainers": [*first, *beside],
        "containers": [_container(deployment, service, "model" if is_model else "main")],
        "volumes": [{"name": name, **source} for name, source in sources.items()],
        "nodeSelector": node_selector(service),
        "affinity": data_label(deployment, service) and _affinity(deployment),
    }
    metadata = {
        "labels": labels(deployment, service) | ({} if is_model else data_label(deployment, service)),
        "annotations": service.revision and {REVISION: service.revision},
    }
    return {"metadata": _given(metadata), "spec": _ISOLATED | _given(spec)}


def _given(keys: Spec) -> Spec:
    return {key: value for key, value in keys.items() if value}


def data_label(deployment: Deployment, service: Service) -> dict[str, str]:
    return {_DATA_LABEL: deployment.name} if service.holds_data else {}


def _affinity(deployment: Deployment) -> Spec:
    """Every cluster can provide ReadWriteOnce claims, and the pods that share one must share a node."""
    if is_spread(deployment):
        return {}
    sharers = {"matchLabels": {_DATA_LABEL: deployment.name}}
    together = {"labelSelector": sharers, "topologyKey": "kubernetes.io/hostname"}
    return {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [together]}}


def _container(deployment: Deployment, service: Service, name: str) -> Spec:
    container = {
        "name": name,
        "image": service.image,
        "command": [_expanding(service, word) for word in service.command],
        "workingDir": service.working_dir,
        "env": _env(deployment, service),
        "ports": service.listens and [{"name": it, "containerPort": port} for it, port in ports(service).items()],
        "resources": _resources(service),
        "securityContext": _MODEL_CONTAINER_SECURITY if service.origin == "model" else _CONTAINER_SECURITY,
        "volumeMounts": [mount for mount, _ in _mounts(deployment, service)],
    }
    if service.listens and service.origin == "built":
        probe = {"tcpSocket": {"port": "grpc"}, "timeoutSeconds": 5}
        container |= {
            "startupProbe": {**probe, "periodSeconds": 2, "failureThreshold": 1800},
            "readinessProbe": {**probe, "periodSeconds": HEALTH_INTERVAL},
            "livenessProbe": _LIVENESS,
        }
    return _given(container)


def _env(deployment: Deployment, service: Service) -> list[Spec]:
    """A value can refer only to the entries before it."""
    secret = f"{deployment.name}-variables"
    given = [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name, "optional": not required}}}
        for name, required in variables_of(service).items()
    ]
    stated = [{"name": name, "value": _expanding(service, value)} for name, value in service.environment.items()]
    # A new Job, or a new pod of a Deployment, is a new start. A container that comes back in it is not.
    field = "metadata.uid" if service.endless else "metadata.labels['batch.kubernetes.io/controller-uid']"
    launch = [{"name": f"{PREFIX}LAUNCH", "valueFrom": {"fieldRef": {"fieldPath": field}}}]
    return [*given, *stated, *(launch if service.is_connector else [])]


def _expanding(service: Service, text: str) -> str:
    def variable(name: str, default: str | None) -> str:
        if default is not None:
            component = service.member.partition(".")[0]
            raise UsageError(
                f'{component}: Kubernetes cannot give a model\'s "env" a default. Write ${{{name}}} alone.'
            )
        return f"$({name})"

    return respelled(text, variable)


def _resources(service: Service) -> Spec:
    wanted = service.resources
    limits = {"cpu": wanted.cpus and f"{max(1, round(wanted.cpus * 1000))}m", "memory": wanted.memory}
    given = {name: str(value) for name, value in {**limits, "nvidia.com/gpu": wanted.gpus}.items() if value}
    return _given({"requests": _REQUESTS | given, "limits": given})


def _mounts(deployment: Deployment, service: Service) -> Iterator[tuple[Spec, Spec]]:
    """Each mount of the container, with the source of the pod's volume that it names."""
    if service.origin != "model":
        yield {"name": "tmp", "mountPath": "/tmp"}, {"emptyDir": {}}
    yield from (_mount(deployment, service, volume) for volume in service.volumes)
    if service.after:
        yield {"name": "account", "mountPath": ACCOUNT, "readOnly": True}, {"projected": {"sources": _ACCOUNT_SOURCES}}


def _mount(deployment: Deployment, service: Service, volume: Volume) -> tuple[Spec, Spec]:
    if isinstance(volume, Data):
        mount = _given({"name": "data", "mountPath": volume.target, "subPath": data_path(deployment, volume)})
        return mount | {"readOnly": not volume.writable}, _claimed(deployment, "data")
    mount = {"name": volume.name, "mountPath": volume.target}
    match volume:
        case Config():
            source = {"configMap": {"name": name_of(deployment, volume)}}
            return mount | {"subPath": f"{volume.name}.json", "readOnly": True}, source
        case Secret():
            return mount | {"readOnly": True}, {
                "secret": {"secretName": name_of(deployment, volume), "defaultMode": 0o440}
            }
        case Stored():
            return _given(mount | {"subPath": service.application}), _claimed(deployment, volume.name)
        case _:
            return mount, {"emptyDir": {}}


def _claimed(deployment: Deployment, claim: str) -> Spec:
    return {"persistentVolumeClaim": {"claimName": f"{deployment.name}-{claim}"}}
