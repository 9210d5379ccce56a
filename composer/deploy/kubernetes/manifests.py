"""Plain manifests and a kustomization, within the restricted pod security profile."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from broker_runtime.books.kubernetes_jobs import REVISION
from broker_runtime.data.blueprint import GRPC_PORT, Resources
from broker_runtime.engine.placement import VERDICT
from composer.build.images.layout import PYTHON
from composer.check.book_plan import BookPlan
from composer.check.plan import Plan
from composer.deploy import names
from composer.deploy.description import describe
from composer.deploy.description.service import Config, Data, Deployment, Service
from composer.deploy.kubernetes import labels, pods, scheduling
from composer.deploy.kubernetes.steps import next_steps
from composer.deploy.yaml_text import yaml_text
from composer.errors import UsageError
from composer.generated import sync_folder

Manifest = dict[str, Any]

IDLE = (PYTHON, "-S", "-c", "import signal, sys; signal.signal(signal.SIGTERM, lambda *_: sys.exit()); signal.pause()")
_RBAC = "rbac.authorization.k8s.io"
_CLAIM_SIZE = 10 << 30
_LARGEST_CONFIG = 1_000_000  # bytes; an object may have 1 MiB
# The connector is what ends a run that keeps crashing, with the cause; Kubernetes must not give up before it.
_RESTARTS = 1000
_LATEST_START = 60  # seconds after its time at which a CronJob's run is left out
_EVICTION_IS_NO_FAILURE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
_VERDICT_IS_FINAL = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [VERDICT + 1, VERDICT + 2]}}


def write(subject: Plan | BookPlan, images: Mapping[str, str], folder: Path, architectures: Sequence[str] = ()) -> str:
    deployment = described(subject, images, architectures)
    write_files(deployment, folder)
    return "\n".join(next_steps(deployment, subject.file, folder))


def described(subject: Plan | BookPlan, images: Mapping[str, str], architectures: Sequence[str] = ()) -> Deployment:
    name = names.solution_name(subject.name)
    deployment = describe(subject, images, "kubernetes", lambda plain: f"{name}-{plain}")
    return replace(deployment, architectures=tuple(architectures))


def write_files(deployment: Deployment, folder: Path) -> list[Manifest]:
    """Returns the objects of the kustomization. None holds a secret."""
    resources = {file: objects for file, objects in _resources(deployment).items() if objects}
    namespace = deployment.kubernetes.namespace
    kustomization = {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        **({"namespace": namespace} if namespace else {}),
        "resources": [*resources],
        "configurations": ["references.yaml"],
    }
    files = resources | {"kustomization.yaml": [kustomization], "references.yaml": [labels.name_references()]}
    files |= {"shell.yaml": [shell(deployment)]} if deployment.mounted(Data) else {}
    sync_folder(folder, {file: yaml_text(*objects).encode() for file, objects in files.items()})
    return [each for objects in resources.values() for each in objects]


def _resources(deployment: Deployment) -> dict[str, list[Manifest]]:
    models = [service for service in deployment.services if service.origin == "model"]
    ours = [service for service in deployment.services if service.origin != "model"]
    claims = dict.fromkeys(claim for service in deployment.services for claim in scheduling.claims_of(service))
    instance = manifest(deployment, "v1", "ConfigMap", deployment.name, data={"kind": deployment.kind})
    return {
        "blueprint.yaml": [instance, *config_maps(deployment)],
        "volumes.yaml": [volume_claim(deployment, claim) for claim in claims],
        "access.yaml": _access(deployment),
        "network.yaml": [
            *_shared_policy(deployment, ours),
            *(_address(deployment, it) for it in ours if pods.ports(it)),
        ],
        "workloads.yaml": [_workload(deployment, service) for service in ours],
        "budgets.yaml": [_budget(deployment, service) for service in ours if _has_a_budget(deployment, service)],
        "models.yaml": [each for model in models for each in confined_server(deployment, model)],
    }


def config_maps(deployment: Deployment) -> list[Manifest]:
    for config in (it for it in deployment.mounted(Config) if len(it.content) > _LARGEST_CONFIG):
        raise UsageError(
            f"The {config.name} has {len(config.content):,} bytes, and a ConfigMap holds {_LARGEST_CONFIG:,}. "
            'Move large options, or what a driver\'s operators hold, into "files".'
        )
    return [
        manifest(
            deployment, "v1", "ConfigMap", labels.name_of(deployment, it), data={f"{it.name}.json": it.content.decode()}
        )
        for it in deployment.mounted(Config)
    ]


def volume_claim(deployment: Deployment, claim: str) -> Manifest:
    keys = deployment.kubernetes
    size = int(keys.storage_size or _CLAIM_SIZE)
    spec = {
        "accessModes": ["ReadWriteMany" if scheduling.shares_storage(deployment) else "ReadWriteOnce"],
        "resources": {"requests": {"storage": str(size) if size % (1 << 30) else f"{size >> 30}Gi"}},
        **({"storageClassName": keys.storage_class} if keys.storage_class else {}),
    }
    return manifest(deployment, "v1", "PersistentVolumeClaim", f"{deployment.name}-{claim}", spec=spec)


def confined_server(deployment: Deployment, service: Service) -> list[Manifest]:
    """One that speaks no TLS, and that only its callers can reach."""
    callers = [labels.of_pods(deployment, it) for it in deployment.services if service.name in it.needs]
    admitted = [deployment.outside_callers] if deployment.outside_callers else callers
    ingress = {"from": [{"podSelector": {"matchLabels": it}} for it in admitted], "ports": _tcp(service.listens)}
    policy = {
        "podSelector": {"matchLabels": labels.of_pods(deployment, service)},
        "policyTypes": ["Ingress"] if service.outbound else ["Ingress", "Egress"],
        "ingress": [ingress],
    }
    return [
        manifest(deployment, "networking.k8s.io/v1", "NetworkPolicy", service.name, spec=policy),
        _address(deployment, service),
        _workload(deployment, service),
    ]


def manifest(deployment: Deployment, version: str, kind: str, name: str, **body: Any) -> Manifest:
    own = {**labels.of_all(deployment), labels.MANAGED_BY: "composer"}
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": own}, **body}


def _access(deployment: Deployment) -> list[Manifest]:
    """A gate may read the Jobs that are waited for, and nothing else."""
    name = deployment.name
    if not (jobs := sorted({job for service in deployment.services for job in pods.awaited(service)})):
        return []
    rule = {"apiGroups": ["batch"], "resources": ["jobs"], "resourceNames": jobs, "verbs": ["get"]}
    accounts = sorted({pods.account_of(deployment, it) for it in deployment.services if pods.awaited(it)})
    subjects = [{"kind": "ServiceAccount", "name": account} for account in accounts]
    own = [manifest(deployment, "v1", "ServiceAccount", name, automountServiceAccountToken=False)]
    granted = {"apiGroup": _RBAC, "kind": "Role", "name": name}
    return [
        *(own if any(pods.awaited(it) and not it.pod.service_account for it in deployment.services) else []),
        manifest(deployment, f"{_RBAC}/v1", "Role", name, rules=[rule]),
        manifest(deployment, f"{_RBAC}/v1", "RoleBinding", name, subjects=subjects, roleRef=granted),
    ]


def _shared_policy(deployment: Deployment, services: list[Service]) -> list[Manifest]:
    if not any(service.listens for service in services):
        return []
    ours = {"matchLabels": labels.of_all(deployment)}
    ingress = [{"from": [{"podSelector": ours}], "ports": _tcp(GRPC_PORT)}]
    if published := sorted({port for service in services for port in service.ports}):
        ingress.append({"ports": _tcp(*published)})
    spec = {"podSelector": ours, "policyTypes": ["Ingress"], "ingress": ingress}
    return [manifest(deployment, "networking.k8s.io/v1", "NetworkPolicy", deployment.name, spec=spec)]


def _tcp(*ports: int | None) -> list[Manifest]:
    return [{"protocol": "TCP", "port": port} for port in ports]


def _address(deployment: Deployment, service: Service) -> Manifest:
    ports = [{"name": name, "port": port} for name, port in pods.ports(service).items()]
    spec = {"selector": labels.of_pods(deployment, service), "ports": ports}
    return manifest(deployment, "v1", "Service", service.name, spec=spec)


def _has_a_budget(deployment: Deployment, service: Service) -> bool:
    """Pods that share a node's volume can move only all at once, so a budget would hold a drain up for ever."""
    return service.endless and bool(service.replicas) and not scheduling.is_tied(deployment, service)


def _budget(deployment: Deployment, service: Service) -> Manifest:
    chosen = {"matchLabels": labels.of_pods(deployment, service)}
    spec = {"selector": chosen, "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"}
    return manifest(deployment, "policy/v1", "PodDisruptionBudget", service.name, spec=spec)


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
            "replicas": service.replicas or 1,
            "revisionHistoryLimit": 3,
            "strategy": _strategy(service),
            # By then the pod that it took over from is seen to have ended, and so is the one that gets deleted.
            **({"minReadySeconds": 3} if service.overlaps else {}),
            "selector": {"matchLabels": labels.of_pods(deployment, service)},
            "template": pods.template(deployment, service),
        }
    else:
        version, kind, spec = "batch/v1", "Job", _job(deployment, service)
    workload = manifest(deployment, version, kind, service.name, spec=spec)
    if service.application:
        workload["metadata"]["annotations"] = {REVISION: service.revision, labels.APPLICATION: service.application}
    return workload


def _strategy(service: Service) -> Manifest:
    if service.application or (service.holds_data and not service.overlaps):
        return {"type": "Recreate"}
    # Unlike Recreate, this does not wait for a pod on a node that is lost.
    overlapping, at_once = {"maxSurge": 1, "maxUnavailable": 0}, {"maxSurge": 0, "maxUnavailable": "100%"}
    return {"type": "RollingUpdate", "rollingUpdate": overlapping if service.overlaps else at_once}


def _job(deployment: Deployment, service: Service) -> Manifest:
    spec: Manifest = {"backoffLimit": _RESTARTS if service.restart.limit is None else service.restart.limit}
    if service.timeout:
        spec["activeDeadlineSeconds"] = math.ceil(service.timeout)
    if service.replicas:
        spec |= {"completionMode": "Indexed", "completions": service.replicas, "parallelism": service.replicas}
    if service.restart.limit is None and not service.is_connector:
        return spec | {"template": pods.template(deployment, service, "OnFailure")}
    rules = [_EVICTION_IS_NO_FAILURE, *([] if service.application else [_VERDICT_IS_FINAL])]
    return spec | {"podFailurePolicy": {"rules": rules}, "template": pods.template(deployment, service, "Never")}


def shell(deployment: Deployment, picks_the_node: bool = True) -> Manifest:
    """An idle pod through which to put data in and take results out.

    A new volume is made where it is first used, so the pod then asks for what the most demanding user of it will.
    """
    user = next(it for it in deployment.services if it.mounted(Data))
    leader = scheduling.group_of(deployment, user).leader
    idle = Service(
        name=f"{deployment.name}--shell",
        image=deployment.shell_image,
        command=IDLE,
        volumes=(Data(deployment.root, ".", "/data", writable=True),),
        resources=leader.resources if leader and picks_the_node else Resources(),
        pod=user.pod,
    )
    template = pods.template(deployment, idle)
    pod = manifest(deployment, "v1", "Pod", idle.name, spec=template["spec"])
    pod["metadata"]["labels"] |= template["metadata"]["labels"] | {labels.COMPONENT: "data.shell"}  # no component's
    return pod
