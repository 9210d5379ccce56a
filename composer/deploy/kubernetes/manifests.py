"""Plain manifests and a kustomization, within the restricted pod security profile."""

import base64
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from broker_runtime.books.kubernetes_jobs import REVISION
from broker_runtime.data.blueprint import GRPC_PORT
from composer.build.images.layout import PYTHON
from composer.check.book_plan import BookPlan
from composer.check.plan import Plan
from composer.deploy import names
from composer.deploy.description import describe
from composer.deploy.description.service import Config, Data, Deployment, Secret, Service, Stored
from composer.deploy.kubernetes import pods
from composer.deploy.yaml_text import yaml_text
from composer.generated import sync_folder

Manifest = dict[str, Any]

APPLICATION = "composer/application"
_RBAC = "rbac.authorization.k8s.io"
_CLAIM_SIZE = "10Gi"
# The connector is what ends a run that keeps crashing, with the cause; Kubernetes must not give up before it.
_RESTARTS = 1000
_LATEST_START = 60  # seconds after its time at which a CronJob's run is left out
_WAIT = "import signal, sys; signal.signal(signal.SIGTERM, lambda *_: sys.exit()); signal.pause()"
_EVICTED = {"type": "DisruptionTarget", "status": "True"}
_EVICTION_IS_NO_FAILURE = {"rules": [{"action": "Ignore", "onPodConditions": [_EVICTED]}]}


def write(subject: Plan | BookPlan, images: Mapping[str, str], folder: Path) -> str:
    name = names.solution_name(subject.name)
    deployment = describe(subject, images, "kubernetes", lambda plain: f"{name}-{plain}")
    models = [service for service in deployment.services if service.origin == "model"]
    ours = [service for service in deployment.services if service.origin != "model"]
    resources = {
        "blueprint.yaml": config_maps(deployment),
        "keys.yaml": [_secret(deployment, secret) for secret in deployment.mounted(Secret)],
        "volumes.yaml": [volume_claim(deployment, claim) for claim in pods.claims(deployment)],
        "access.yaml": _access(deployment),
        "network.yaml": [
            *_shared_policy(deployment, ours),
            *(_address(deployment, it) for it in ours if pods.ports(it)),
        ],
        "workloads.yaml": [_workload(deployment, service) for service in ours],
        "models.yaml": [each for model in models for each in confined_server(deployment, model)],
    }
    files = {file: yaml_text(*objects) for file, objects in resources.items() if objects}
    kustomization = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": [*files]}
    files |= {"kustomization.yaml": yaml_text(kustomization), "shell.yaml": yaml_text(_shell(deployment))}
    sync_folder(folder, {".gitignore": b"keys.yaml\n", **{file: text.encode() for file, text in files.items()}})
    folder.chmod(0o700)
    return "\n".join(_next_steps(deployment, folder))


def config_maps(deployment: Deployment) -> list[Manifest]:
    return [
        _manifest(
            deployment, "v1", "ConfigMap", pods.name_of(deployment, it), data={f"{it.name}.json": it.content.decode()}
        )
        for it in deployment.mounted(Config)
    ]


def volume_claim(deployment: Deployment, claim: str) -> Manifest:
    mode = "ReadWriteMany" if pods.is_spread(deployment) else "ReadWriteOnce"
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": _CLAIM_SIZE}}}
    return _manifest(deployment, "v1", "PersistentVolumeClaim", f"{deployment.name}-{claim}", spec=spec)


def confined_server(deployment: Deployment, service: Service) -> list[Manifest]:
    """One that speaks no TLS, and that only its callers can reach."""
    callers = [pods.labels(deployment, it) for it in deployment.services if service.name in it.needs]
    admitted = [deployment.outside_callers] if deployment.outside_callers else callers
    ingress = {"from": [{"podSelector": {"matchLabels": it}} for it in admitted], "ports": _tcp(service.listens)}
    policy = {
        "podSelector": {"matchLabels": pods.labels(deployment, service)},
        "policyTypes": ["Ingress"] if service.outbound else ["Ingress", "Egress"],
        "ingress": [ingress],
    }
    return [
        _manifest(deployment, "networking.k8s.io/v1", "NetworkPolicy", service.name, spec=policy),
        _address(deployment, service),
        _workload(deployment, service),
    ]


def _manifest(deployment: Deployment, version: str, kind: str, name: str, **body: Any) -> Manifest:
    labels = {**pods.selector(deployment.name), "app.kubernetes.io/managed-by": "composer"}
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": labels}, **body}


def _secret(deployment: Deployment, secret: Secret) -> Manifest:
    data = {name: base64.b64encode((secret.folder / name).read_bytes()).decode() for name in secret.files}
    return _manifest(deployment, "v1", "Secret", pods.name_of(deployment, secret), type="Opaque", data=data)


def _access(deployment: Deployment) -> list[Manifest]:
    """A gate may read the Jobs that are waited for, and nothing else."""
    name = deployment.name
    if not (jobs := sorted({job for service in deployment.services for job in pods.awaited(service)})):
        return []
    rule = {"apiGroups": ["batch"], "resources": ["jobs"], "resourceNames": jobs, "verbs": ["get"]}
    subject, granted = {"kind": "ServiceAccount", "name": name}, {"apiGroup": _RBAC, "kind": "Role", "name": name}
    return [
        _manifest(deployment, "v1", "ServiceAccount", name, automountServiceAccountToken=False),
        _manifest(deployment, f"{_RBAC}/v1", "Role", name, rules=[rule]),
        _manifest(deployment, f"{_RBAC}/v1", "RoleBinding", name, subjects=[subject], roleRef=granted),
    ]


def _shared_policy(deployment: Deployment, services: list[Service]) -> list[Manifest]:
    if not any(service.listens for service in services):
        return []
    ours = {"matchLabels": pods.selector(deployment.name)}
    ingress = [{"from": [{"podSelector": ours}], "ports": _tcp(GRPC_PORT)}]
    if published := sorted({port for service in services for port in service.ports}):
        ingress.append({"ports": _tcp(*published)})
    spec = {"podSelector": ours, "policyTypes": ["Ingress"], "ingress": ingress}
    return [_manifest(deployment, "networking.k8s.io/v1", "NetworkPolicy", deployment.name, spec=spec)]


def _tcp(*ports: int | None) -> list[Manifest]:
    return [{"protocol": "TCP", "port": port} for port in ports]


def _address(deployment: Deployment, service: Service) -> Manifest:
    ports = [{"name": name, "port": port} for name, port in pods.ports(service).items()]
    spec: Manifest = {"selector": pods.labels(deployment, service), "ports": ports}
    if service.listens and service.mounted(Secret):
        # Members find each other's state through the connector, and need not wait for a probe as well.
        spec["publishNotReadyAddresses"] = True
    return _manifest(deployment, "v1", "Service", service.name, spec=spec)


def _workload(deployment: Deployment, service: Service) -> Manifest:
    spec: Manifest
    if service.schedule:
        version, kind = "batch/v1", "CronJob"
        spec = {
            "schedule": service.schedule.expression,
            "timeZone": service.schedule.timezone,
            "concurrencyPolicy": "Forbid",
            "startingDeadlineSeconds": _LATEST_START,
            "jobTemplate": {"spec": _job(deployment, service)},
        }
    elif service.endless:
        version, kind = "apps/v1", "Deployment"
        spec = {
            "replicas": 1,
            # It is one process with its own state: the old one must be gone before the new one starts.
            "strategy": {"type": "Recreate"},
            "selector": {"matchLabels": pods.labels(deployment, service)},
            "template": pods.template(deployment, service),
        }
    else:
        version, kind, spec = "batch/v1", "Job", _job(deployment, service)
    workload = _manifest(deployment, version, kind, service.name, spec=spec)
    if service.application:
        workload["metadata"]["annotations"] = {REVISION: service.revision, APPLICATION: service.application}
    return workload


def _job(deployment: Deployment, service: Service) -> Manifest:
    deadline = {"activeDeadlineSeconds": math.ceil(service.timeout)} if service.timeout else {}
    if service.restart.limit is None:
        return {"backoffLimit": _RESTARTS, **deadline, "template": pods.template(deployment, service, "OnFailure")}
    retries = {"backoffLimit": service.restart.limit, "podFailurePolicy": _EVICTION_IS_NO_FAILURE}
    return {**retries, **deadline, "template": pods.template(deployment, service, "Never")}


def _shell(deployment: Deployment) -> Manifest:
    """A pod that only mounts the claims, through which to put data in and take results and dead letters out."""
    letters = Stored("dead-letters", "/dead-letters", deployment.root)
    data = [Data(deployment.root, ".", "/data", writable=True)] if deployment.mounted(Data) else []
    shell = Service(
        name=f"{deployment.name}--shell",
        image=deployment.shell_image,
        command=(PYTHON, "-c", _WAIT),
        volumes=(letters, *data),
        node_labels={} if pods.is_spread(deployment) else deployment.services[0].node_labels,
    )
    pod = _manifest(deployment, "v1", "Pod", shell.name, spec=pods.template(deployment, shell)["spec"])
    pod["metadata"]["labels"] |= pods.data_label(deployment, shell)
    return pod


def _next_steps(deployment: Deployment, folder: Path) -> Iterator[str]:
    name, services = deployment.name, deployment.services
    wanted = dict.fromkeys(" ".join(map("=".join, pods.node_selector(it).items())) for it in services)
    yield from (f"# kubectl label node NODE {labels}" for labels in wanted if labels)
    variables = [pods.variables_of(container) for service in services for container in service.containers]
    if needed := sorted({variable for each in variables for variable, required in each.items() if required}):
        values = " ".join(f'--from-literal={variable}="${variable}"' for variable in needed)
        yield f"kubectl create secret generic {name}-variables {values}"
    if copies := _copies(deployment):
        yield f"kubectl apply -f {folder / 'volumes.yaml'} -f {folder / 'shell.yaml'}"
        yield from copies
    if deployment.kind == "book":
        yield f"kubectl delete jobs --cascade=foreground -l {pods.PART_OF}={name}"
    yield f"kubectl apply -k {folder}"


def _copies(deployment: Deployment) -> list[str]:
    data, shell = deployment.mounted(Data), f"{deployment.name}--shell:/data"
    if data and deployment.kind != "solution":
        return [f"# copy the scripts and the data of {deployment.root} to {shell}, laid out as they are, but not .env"]
    inputs = {pods.data_path(deployment, it): it.source for it in data if not it.writable}
    return [f"# copy {source} to {shell}/{path}" for path, source in inputs.items()]
