"""Makes the cluster hold a deployment's objects, and none of its earlier ones."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace

import msgspec

from broker_runtime.books.kubernetes_jobs import end_of
from composer.deploy.description.service import Data, Deployment, Secret, Service
from composer.deploy.kubernetes import labels, pods, secrets
from composer.deploy.kubernetes.kubectl import WORKLOADS, Kubectl, Object, annotation, label, reference
from composer.errors import UsageError

_INPUTS = "composer/inputs"
_SPEC = "composer/spec"
_REPLACEABLE = "services,networkpolicies,poddisruptionbudgets,configmaps"


def refuse_overlays(kubectl: Kubectl) -> None:
    """What an overlay has renamed would be taken for left over, and deleted."""
    for other in (it for it in kubectl.applied(WORKLOADS) if label(it, labels.INSTANCE) not in ("", kubectl.name)):
        mend = "Use `compose export` and the overlay, or another --namespace."
        raise UsageError(f"{reference(other)} is this solution under an overlay's prefix. {mend}")


def stamped(kubectl: Kubectl, deployment: Deployment, files: Mapping[str, str]) -> Deployment:
    """A pod reads keys, variables and files once, so it gets a digest of them, and is replaced when that changes."""
    keys = {it: secrets.read(kubectl, labels.name_of(deployment, it)) for it in deployment.mounted(Secret)}
    has_variables = any(map(secrets.variables_of, deployment.services))
    held = kubectl.find("secret", f"{deployment.name}-{pods.VARIABLES}") if has_variables else None
    # Whoever may read pods and not Secrets lacks the uid, and so cannot test guesses at a value.
    salt, values = (held["metadata"]["uid"], held.get("data", {})) if held else ("", {})

    def stamp(service: Service) -> Service:
        variables = {name: (salt, values.get(name)) for name in secrets.variables_of(service)}
        read = [
            it for it in service.mounted(Data) if not it.writable or service.application or service.origin == "model"
        ]
        places = tuple(f"/{pods.data_path(deployment, it)}/".replace("//", "/") for it in read)
        own_files = {path: digest for path, digest in files.items() if f"/{path}/".startswith(places)}
        note = {_INPUTS: _digest([variables, own_files, [keys[it] for it in service.mounted(Secret)]])}
        return replace(service, pod=msgspec.structs.replace(service.pod, annotations=service.pod.annotations | note))

    return replace(deployment, services=tuple(map(stamp, deployment.services)))


def roll_out(kubectl: Kubectl, deployment: Deployment, objects: list[Object], resume: bool = False) -> None:
    """With `resume`, a book's Jobs that have succeeded as they would be now stay."""
    wanted = {reference(it): it for it in objects}
    for job in (it for it in objects if it["kind"] == "Job"):
        job["metadata"].setdefault("annotations", {})[_SPEC] = _digest(job["spec"])
    there = {reference(it): it for it in kubectl.applied(WORKLOADS)}
    done = _still_done(deployment, wanted, there) if resume else set()
    outdated = [it for key, it in there.items() if key not in done and not _can_be_changed(it, wanted.get(key))]
    kubectl.delete(outdated, "--cascade=foreground")
    _leave_to_autoscalers(kubectl, wanted, there)
    kubectl.apply(*(it for key, it in wanted.items() if key not in done))
    undoable = {f"configmap/{name}" for it in kubectl.own("replicasets") for name in _configs(it)}
    kubectl.delete(it for it in kubectl.applied(_REPLACEABLE) if reference(it) not in wanted.keys() | undoable)


def _can_be_changed(there: Object, wanted: Object | None) -> bool:
    if wanted is None or there["kind"] == "Job":
        return False
    if there["kind"] == "CronJob":
        wanted["spec"]["suspend"] = False  # as after `compose stop`
    return bool(there["spec"].get("selector") == wanted["spec"].get("selector"))


def _still_done(deployment: Deployment, wanted: dict[str, Object], there: dict[str, Object]) -> set[str]:
    done: set[str] = set()
    for service in deployment.services:
        job = there.get(key := f"job/{service.name}")
        is_as_wanted = job and key in wanted and annotation(job, _SPEC) == annotation(wanted[key], _SPEC)
        follows_done = all(f"job/{name}" in done for name in pods.awaited(service))
        if job and is_as_wanted and follows_done and end_of(job) == "succeeded":
            done.add(key)
    return done


def _leave_to_autoscalers(kubectl: Kubectl, wanted: dict[str, Object], there: dict[str, Object]) -> None:
    for scaler in kubectl.get("horizontalpodautoscalers") if there else ():
        key = f"deployment/{scaler['spec']['scaleTargetRef']['name']}"
        if key in wanted and key in there and there[key]["spec"]["replicas"]:
            wanted[key]["spec"]["replicas"] = there[key]["spec"]["replicas"]


def _configs(replica_set: Object) -> list[str]:
    volumes = replica_set["spec"]["template"]["spec"].get("volumes", ())
    return [volume["configMap"]["name"] for volume in volumes if "configMap" in volume]


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]
