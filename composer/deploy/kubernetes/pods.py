"""The pod of each service of a deployment."""

import os
from collections.abc import Iterator
from typing import Any

from broker_runtime.books.kubernetes_jobs import ACCOUNT, REVISION
from broker_runtime.engine.placement import PREFIX
from composer.build.images.layout import HEALTH_CHECK, PYTHON, USER
from composer.deploy.description.service import STOP_GRACE, Config, Data, Deployment, Secret, Service, Stored, Volume
from composer.deploy.description.workloads import READY_PORT
from composer.deploy.kubernetes import labels, scheduling
from composer.deploy.variables import respelled, variables_in
from composer.errors import UsageError

Spec = dict[str, Any]

VARIABLES = "variables"  # a Secret
LAUNCH = "launch"  # a ConfigMap that is there only while a command has something to tell one start
_OWN_PORT = "tls"  # a mesh would take a port named "grpc" for plain HTTP/2
_STARTUP = {"tcpSocket": {"port": _OWN_PORT}, "timeoutSeconds": 5, "periodSeconds": 1, "failureThreshold": 3600}
# Time for every node to stop sending callers to a pod that is leaving.
_LINGERING = {"preStop": {"exec": {"command": [PYTHON, "-S", "-c", "import time; time.sleep(5)"]}}}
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
_ISOLATED = {"automountServiceAccountToken": False, "enableServiceLinks": False}
_REQUESTS = {"cpu": "100m", "memory": "128Mi"}
_ACCOUNT_SOURCES = [
    {"serviceAccountToken": {"path": "token"}},
    {"configMap": {"name": "kube-root-ca.crt"}},
    {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
]


def ports(service: Service) -> dict[str, int]:
    published = {f"tcp-{port}": port for container in service.containers for port in container.ports}
    return (
        {"tcp-model" if service.origin == "model" else _OWN_PORT: service.listens, **published}
        if service.listens
        else published
    )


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
    spec = {
        "terminationGracePeriodSeconds": STOP_GRACE,
        "securityContext": _pod_security(deployment, service),
        "serviceAccountName": account_of(deployment, service),
        "imagePullSecrets": [{"name": name} for name in service.pod.pull_secrets],
        "runtimeClassName": service.pod.runtime_class,
        "restartPolicy": restart,
        # A first process would be deaf to SIGTERM until Python has started, and would have to reap orphans.
        "shareProcessNamespace": bool(service.listens) and service.origin == "built",
        "initContainers": [*first, *beside],
        "containers": [_container(deployment, service, "model" if service.origin == "model" else "main")],
        "volumes": [{"name": name, **source} for name, source in sources.items()],
        **scheduling.placement(deployment, service),
    }
    own = labels.of_pods(deployment, service) | scheduling.group_of(deployment, service).label
    notes = {REVISION: service.revision, labels.MEMBER: service.application or service.member}
    notes |= {labels.REPLICAS: str(service.replicas)} if (service.replicas or 0) > 1 and not service.endless else {}
    notes |= {labels.HOSTS[name]: host for name, (host, _) in _peers(deployment, service).items()}
    metadata = {"labels": service.pod.labels | own, "annotations": service.pod.annotations | _given(notes)}
    return {"metadata": _given(metadata), "spec": _ISOLATED | _given(spec)}


def account_of(deployment: Deployment, service: Service) -> str:
    return service.pod.service_account or (deployment.name if awaited(service) else "")


def _given(keys: Spec) -> Spec:
    return {key: value for key, value in keys.items() if value}


def _pod_security(deployment: Deployment, service: Service) -> Spec:
    """Composer's images name their user, and work as any other. A uid is stated only where one is needed."""
    stated = deployment.kubernetes.user
    user = USER if stated is None else None if stated == "assigned" else stated
    security: Spec = {"seccompProfile": {"type": "RuntimeDefault"}, "runAsNonRoot": service.origin != "model"}
    if user and service.origin != "model" and (stated or service.origin == "command"):
        security |= {"runAsUser": user, "runAsGroup": user}
    if user and service.holds_data:
        security |= {"fsGroup": user, "fsGroupChangePolicy": "OnRootMismatch"}
    return _given(security)


def _container(deployment: Deployment, service: Service, name: str) -> Spec:
    command = [_expanding(service, word) for word in service.command]
    is_ours = service.origin == "built" and bool(service.member) and not deployment.outside_callers
    container = {
        "name": name,
        "image": service.image,
        # The names of Jobs stand apart, for Kustomize to give them a prefix.
        "command": command[: len(command) - len(service.after)],
        "args": list(service.after),
        "workingDir": service.working_dir,
        "envFrom": is_ours and [{"configMapRef": {"name": f"{deployment.name}-{LAUNCH}", "optional": True}}],
        "env": _env(deployment, service),
        "ports": service.listens and [{"name": it, "containerPort": port} for it, port in ports(service).items()],
        "resources": _resources(service),
        "securityContext": _MODEL_CONTAINER_SECURITY if service.origin == "model" else _CONTAINER_SECURITY,
        "volumeMounts": [mount for mount, _ in _mounts(deployment, service)],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "lifecycle": service.overlaps and service.ports and _LINGERING,
    }
    if service.listens:
        is_member = is_ours and not service.is_connector
        ready = {"port": READY_PORT if is_member else service.listens}
        container["readinessProbe"] = {"tcpSocket": ready, "timeoutSeconds": 5, "periodSeconds": 2}
    if service.listens and service.origin == "built":
        container |= {"startupProbe": _STARTUP, "livenessProbe": _LIVENESS}
    return _given(container)


def _peers(deployment: Deployment, service: Service) -> dict[str, tuple[str, str]]:
    """By variable, the host and the port of another service."""
    addresses = {name: service.environment.get(name, "").rpartition(":") for name in labels.HOSTS}
    hosts = {it.name for it in deployment.services}
    return {name: (host, port) for name, (host, _, port) in addresses.items() if host in hosts}


def _env(deployment: Deployment, service: Service) -> list[Spec]:
    """A value can refer only to the entries before it."""
    secret, peers = f"{deployment.name}-{VARIABLES}", _peers(deployment, service)
    given = [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name, "optional": not required}}}
        for name, required in variables_of(service).items()
    ]
    fields = {f"{name}_HOST": f"metadata.annotations['{labels.HOSTS[name]}']" for name in peers}
    fields |= {f"{PREFIX}{name}": field for name, field in _of_the_pod(service).items()} if peers else {}
    stated = {name: _expanding(service, value) for name, value in service.environment.items()}
    stated |= {name: f"$({name}_HOST):{port}" for name, (_, port) in peers.items()}
    return [
        *given,
        *({"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}} for name, field in fields.items()),
        *({"name": name, "value": value} for name, value in stated.items()),
    ]


def _of_the_pod(service: Service) -> dict[str, str]:
    """The fields of its Placement that differ among pods."""
    if service.is_connector:
        # A new Job, or a new pod of a Deployment, is a new start. A container that comes back in it is not.
        job = "metadata.labels['batch.kubernetes.io/controller-uid']"
        return {"DEFAULT_LAUNCH": "metadata.uid" if service.endless else job}
    if service.replicas and service.endless:
        return {"HOST": "status.podIP", "VERSION": "metadata.labels['pod-template-hash']"}
    index = {"REPLICA": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
    return {"HOST": "status.podIP", **(index if service.replicas else {})}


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
    given = {name: str(value) for name, value in {**limits, scheduling.GPU: wanted.gpus}.items() if value}
    return _given({"requests": _REQUESTS | given, "limits": given})


def _mounts(deployment: Deployment, service: Service) -> Iterator[tuple[Spec, Spec]]:
    """Each mount of the container, with the source of the pod's volume that it names."""
    if service.origin != "model":
        yield {"name": "tmp", "mountPath": "/tmp"}, {"emptyDir": {}}
    if size := service.resources.shared_memory:
        in_memory = {"emptyDir": {"medium": "Memory", "sizeLimit": str(size)}}
        yield {"name": f"shm-{size}", "mountPath": "/dev/shm"}, in_memory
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
            source = {"configMap": {"name": labels.name_of(deployment, volume)}}
            return mount | {"subPath": f"{volume.name}.json", "readOnly": True}, source
        case Secret():
            return mount | {"readOnly": True}, {"secret": {"secretName": labels.name_of(deployment, volume)}}
        case Stored():
            return _given(mount | {"subPath": service.application}), _claimed(deployment, volume.name)
        case _:
            return mount, {"emptyDir": {}}


def _claimed(deployment: Deployment, claim: str) -> Spec:
    return {"persistentVolumeClaim": {"claimName": f"{deployment.name}-{claim}"}}
