"""Kubernetes: plain manifests and a kustomization, within the restricted pod security profile."""

import base64
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from broker_runtime.data.blueprint import CONNECTOR, GRPC_PORT
from composer.build.images.layout import PYTHON, SHOW_STATUS
from composer.check.plan import Plan
from composer.deploy import kubernetes_models, names
from composer.deploy import kubernetes_pods as pods
from composer.deploy.deployment import Deployment, Service, describe, yaml_text
from composer.errors import ComposerError
from composer.generated import sync_folder

Manifest = dict[str, Any]

_CLAIM_SIZE = "10Gi"
# The connector is what ends a run that keeps crashing, with the cause; Kubernetes must not give up before it.
_RESTARTS = 1000
_WAIT = "import signal, sys; signal.signal(signal.SIGTERM, lambda *_: sys.exit()); signal.pause()"


def write(plan: Plan, images: Mapping[str, str], folder: Path) -> str:
    solution = names.solution_name(plan.blueprint.name)
    deployment = describe(plan, images, lambda name: f"{solution}-{name}", evictable=True)
    resources = {
        "blueprint.yaml": [blueprint_map(deployment)],
        "keys.yaml": [keys_secret(deployment)],
        "volumes.yaml": [volume_claim(deployment, claim) for claim in pods.claims(deployment)],
        "network.yaml": [_policy(deployment), *(_address(deployment, service) for service in deployment.services)],
        "workloads.yaml": [_workload(deployment, service) for service in deployment.services],
    }
    if deployment.models:
        resources["models.yaml"] = model_objects(deployment)
    write_manifests(folder, resources, shell_pod(deployment))
    return _next_steps(deployment, folder)


def model_objects(deployment: Deployment) -> list[Manifest]:
    return [
        manifest(deployment, version, kind, model.name, spec=spec)
        for model in deployment.models
        for version, kind, spec in kubernetes_models.specs(deployment, model)
    ]


def write_manifests(folder: Path, resources: Mapping[str, list[Manifest]], shell: Manifest) -> None:
    kustomization = {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": [*resources],
    }
    files = {name: yaml_text(*manifests) for name, manifests in resources.items()}
    files |= {"kustomization.yaml": yaml_text(kustomization), "shell.yaml": yaml_text(shell)}
    sync_folder(folder, {".gitignore": b"keys.yaml\n", **{name: text.encode() for name, text in files.items()}})
    folder.chmod(0o700)


def read_status(solution: str, namespace: str = "") -> bytes:
    """The connector's status.json, by the solution's name, from the cluster that kubectl points at."""
    where = [f"--namespace={namespace}"] if namespace else []
    labels = pods.selector(names.solution_name(solution), CONNECTOR)
    chosen = ",".join(f"{key}={value}" for key, value in labels.items())
    listing = kubectl(*where, "get", "pods", "-l", chosen, "-o", "json", "--sort-by=.metadata.creationTimestamp")
    found = msgspec.json.decode(listing)["items"]
    if not found:
        raise ComposerError(f"The cluster has no connector of {solution}. Apply the export, or give --namespace.")
    name, spec, status = found[-1]["metadata"]["name"], found[-1]["spec"], found[-1]["status"]
    if any("running" in container["state"] for container in status.get("containerStatuses", ())):
        return kubectl(*where, "exec", name, "--", *SHOW_STATUS)
    if status["phase"] == "Pending":
        raise ComposerError(f"The connector has not started. See `kubectl describe pod {name}`.")
    return _read_verdict(spec, where)


def _read_verdict(connector: dict[str, Any], where: list[str]) -> bytes:
    """The connector has exited, so a pod like it reads its volume."""
    like_it = {key: value for key, value in connector["containers"][0].items() if not key.endswith("Probe")}
    spec = {**connector, "restartPolicy": "Never", "containers": [{**like_it, "command": SHOW_STATUS}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "composer-status-"}, "spec": spec}
    name = kubectl(*where, "create", "-f", "-", "-o", "name", given=msgspec.json.encode(pod)).decode().strip()
    try:
        kubectl(*where, "wait", name, "--for=jsonpath={.status.phase}=Succeeded", "--timeout=60s")
        return kubectl(*where, "logs", name)
    finally:
        kubectl(*where, "delete", name, "--wait=false")


def kubectl(*arguments: str, given: bytes = b"") -> bytes:
    try:
        done = subprocess.run(["kubectl", *arguments], input=given, capture_output=True)
    except FileNotFoundError:
        raise ComposerError("kubectl is not installed. Install it, and point it at the cluster.") from None
    if done.returncode:
        raise ComposerError(f"kubectl failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def manifest(deployment: Deployment, version: str, kind: str, name: str, **body: Any) -> Manifest:
    labels = {**pods.selector(deployment.name), "app.kubernetes.io/managed-by": "composer"}
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": labels}, **body}


def blueprint_map(deployment: Deployment) -> Manifest:
    data = {"blueprint.json": deployment.blueprint.decode()}
    return manifest(deployment, "v1", "ConfigMap", f"{deployment.name}-blueprint", data=data)


def keys_secret(deployment: Deployment) -> Manifest:
    data = {
        name: base64.b64encode((deployment.keys.member / name).read_bytes()).decode() for name in deployment.secrets
    }
    return manifest(deployment, "v1", "Secret", f"{deployment.name}-keys", type="Opaque", data=data)


def volume_claim(deployment: Deployment, claim: str) -> Manifest:
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": _CLAIM_SIZE}}}
    return manifest(deployment, "v1", "PersistentVolumeClaim", f"{deployment.name}-{claim}", spec=spec)


def _policy(deployment: Deployment) -> Manifest:
    ours = {"matchLabels": pods.selector(deployment.name)}
    ingress = [{"from": [{"podSelector": ours}], "ports": [{"protocol": "TCP", "port": GRPC_PORT}]}]
    if published := sorted({port for service in deployment.services for port in service.ports}):
        ingress.append({"ports": [{"protocol": "TCP", "port": port} for port in published]})
    spec = {"podSelector": ours, "policyTypes": ["Ingress"], "ingress": ingress}
    return manifest(deployment, "networking.k8s.io/v1", "NetworkPolicy", deployment.name, spec=spec)


def _address(deployment: Deployment, service: Service) -> Manifest:
    spec = {
        "selector": pods.labels(deployment, service),
        # Members find each other's state through the connector, and need not wait for a probe as well.
        "publishNotReadyAddresses": True,
        "ports": [{"name": name, "port": port} for name, port in pods.ports(service).items()],
    }
    return manifest(deployment, "v1", "Service", service.name, spec=spec)


def _workload(deployment: Deployment, service: Service) -> Manifest:
    template = pods.template(deployment, service)
    if not deployment.plan.blueprint.endless:
        template["spec"]["restartPolicy"] = "OnFailure"
        return manifest(
            deployment, "batch/v1", "Job", service.name, spec={"backoffLimit": _RESTARTS, "template": template}
        )
    # A member is one process with its own state: the old one must be gone before the new one starts.
    spec = {
        "replicas": 1,
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": pods.labels(deployment, service)},
    }
    return manifest(deployment, "apps/v1", "Deployment", service.name, spec={**spec, "template": template})


def shell_pod(deployment: Deployment) -> Manifest:
    """A pod that only mounts the claims, through which to put data in and take results and dead letters out."""
    shell = pods.shell(deployment, [PYTHON, "-c", _WAIT])
    pod = manifest(deployment, "v1", "Pod", f"{deployment.name}--shell", spec=shell["spec"])
    pod["metadata"]["labels"] |= shell["labels"]
    return pod


def _next_steps(deployment: Deployment, folder: Path) -> str:
    steps = []
    services = deployment.services
    if needed := sorted({name for service in services for name, required in service.variables.items() if required}):
        values = " ".join(f'--from-literal={name}="${name}"' for name in needed)
        steps.append(f"kubectl create secret generic {deployment.name}-variables {values}")
    inputs = {
        pods.data_path(service, it): it.source for service in services for it in service.mounts if not it.writable
    }
    if inputs:
        steps.append(f"kubectl apply -f {folder / 'volumes.yaml'} -f {folder / 'shell.yaml'}")
        steps += [f"# copy {source} to {deployment.name}--shell:/data/{path}" for path, source in inputs.items()]
    return "\n".join((*steps, f"kubectl apply -k {folder}"))
