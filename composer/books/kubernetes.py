"""A book as Jobs, and a channel as Deployments and CronJobs."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from broker_runtime.books.kubernetes_jobs import REVISION
from broker_runtime.books.programme import Application
from broker_runtime.books.schedule import Schedule
from broker_runtime.system.variables import references
from composer.books.containers import Containers, check_placement, describe_book, node_labels
from composer.books.kubernetes_pods import Pods
from composer.books.model import Book
from composer.books.starting import variables_of
from composer.deploy import kubernetes, names
from composer.deploy import kubernetes_pods as pods
from composer.deploy.kubernetes import Manifest, manifest

APPLICATION = "composer/application"
_RBAC = "rbac.authorization.k8s.io"
_LATEST_START = 60  # seconds after its time at which a CronJob's run is left out
_EVICTED = {"type": "DisruptionTarget", "status": "True"}
_EVICTION_IS_NO_FAILURE = {"rules": [{"action": "Ignore", "onPodConditions": [_EVICTED]}]}


def check(book: Book) -> None:
    check_placement(book)
    for application in book.applications:
        if application.image:
            _check_own_image(book, application)


def _check_own_image(book: Book, application: Application) -> None:
    def refuse(key: str, what: str) -> None:
        book.refuse(
            application, key, f'For a command in its own image, Kubernetes has no {what}. Remove it or "image".'
        )

    if application.timetable and not _cron(application):
        refuse("quartzcron_schedule" if application.timetable.quartz else "schedule", "schedule beyond plain cron")
    if application.timeout and (application.after or not (application.timetable or book.programme.kind == "book")):
        refuse("timeout", '"timeout" but that of a whole Job, which would count the wait for others')
    if any(default is not None for _, default in references([application.command, application.env])):
        refuse("args", "default of a variable")


def write(book: Book, images: Mapping[str, str], folder: Path) -> str:
    name = names.solution_name(book.programme.name)
    containers = describe_book(book, images, lambda plain: f"{name}-{plain}")
    made = Pods(containers)
    whole = made.whole
    solutions = [dataclasses.replace(it, name=made.name(key)) for key, it in containers.solutions.items()]
    programme = manifest(
        whole, "v1", "ConfigMap", f"{name}-programme", data={"programme.json": containers.programme.decode()}
    )
    resources = {
        "blueprint.yaml": [programme, *map(kubernetes.blueprint_map, solutions)],
        "keys.yaml": [kubernetes.keys_secret(it) for it in solutions],
        "volumes.yaml": [_claim(made, claim) for claim in pods.claims(whole)],
        "access.yaml": _access(book, made),
        "network.yaml": _addresses(containers, made),
        "workloads.yaml": [_workload(book, it, made) for it in book.applications],
    }
    shell = kubernetes.shell_pod(whole)
    if not made.spread and (labels := node_labels(book.applications[0])):
        shell["spec"]["nodeSelector"] = labels
    kubernetes.write_manifests(folder, {file: objects for file, objects in resources.items() if objects}, shell)
    return _next_steps(containers, folder)


def _cron(application: Application) -> str | None:
    return Schedule(application.timetable).as_plain_cron() if application.timetable else None


def _workload(book: Book, application: Application, made: Pods) -> Manifest:
    spec: dict[str, Any]
    if book.programme.kind == "book":
        version, kind, spec = "batch/v1", "Job", _job(application, made)
    elif application.timetable and (cron := _cron(application)):
        version, kind = "batch/v1", "CronJob"
        spec = {"schedule": cron, "timeZone": application.timetable.timezone, "concurrencyPolicy": "Forbid"}
        spec |= {"startingDeadlineSeconds": _LATEST_START, "jobTemplate": {"spec": _job(application, made)}}
    else:  # its keeper also minds a schedule that a CronJob cannot
        version, kind = "apps/v1", "Deployment"
        spec = {"replicas": 1, "strategy": {"type": "Recreate"}, "selector": {"matchLabels": made.labels(application)}}
        spec["template"] = made.template(application, "keep")
    workload = manifest(made.whole, version, kind, made.name(application.name), spec=spec)
    workload["metadata"]["annotations"] = {REVISION: made.revision, APPLICATION: application.name}
    return workload


def _job(application: Application, made: Pods) -> dict[str, Any]:
    """A keeper does its own retries and timeout."""
    template = made.template(application, "once")
    template["spec"]["restartPolicy"] = "Never"
    spec = {"backoffLimit": application.retries if application.image else 0}
    if application.image and application.timeout:
        spec["activeDeadlineSeconds"] = math.ceil(application.timeout)
    return {**spec, "podFailurePolicy": _EVICTION_IS_NO_FAILURE, "template": template}


def _claim(made: Pods, name: str) -> Manifest:
    claim = kubernetes.volume_claim(made.whole, name)
    if made.spread:
        claim["spec"]["accessModes"] = ["ReadWriteMany"]
    return claim


def _access(book: Book, made: Pods) -> list[Manifest]:
    """A gate may read the Jobs that are waited for, and nothing else."""
    whole, name = made.whole, made.whole.name
    if not (jobs := sorted({made.name(earlier) for it in book.applications for earlier in it.after})):
        return []
    rule = {"apiGroups": ["batch"], "resources": ["jobs"], "resourceNames": jobs, "verbs": ["get"]}
    subject, granted = {"kind": "ServiceAccount", "name": name}, {"apiGroup": _RBAC, "kind": "Role", "name": name}
    return [
        manifest(whole, "v1", "ServiceAccount", name, automountServiceAccountToken=False),
        manifest(whole, f"{_RBAC}/v1", "Role", name, rules=[rule]),
        manifest(whole, f"{_RBAC}/v1", "RoleBinding", name, subjects=[subject], roleRef=granted),
    ]


def _addresses(containers: Containers, made: Pods) -> list[Manifest]:
    found = []
    for name, deployment in containers.solutions.items():
        if ports := [{"name": f"tcp-{port}", "port": port} for it in deployment.services for port in it.ports]:
            spec = {"selector": made.labels(containers.book.programme.applications[name]), "ports": ports}
            found.append(manifest(made.whole, "v1", "Service", made.name(name), spec=spec))
    return found


def _next_steps(containers: Containers, folder: Path) -> str:
    book, name, steps = containers.book, containers.name, []
    for labels in dict.fromkeys(" ".join(map("=".join, node_labels(it).items())) for it in book.applications):
        steps += [f"# kubectl label node NODE {labels}"] if labels else []
    variables = [variables_of(*book.applications, *book.programme.topics)]
    variables += [service.variables for it in containers.solutions.values() for service in it.services]
    if needed := sorted({variable for each in variables for variable, required in each.items() if required}):
        values = " ".join(f'--from-literal={variable}="${variable}"' for variable in needed)
        steps.append(f"kubectl create secret generic {name}-variables {values}")
    steps.append(f"kubectl apply -f {folder / 'volumes.yaml'} -f {folder / 'shell.yaml'}")
    steps.append(f"# copy the scripts and the data of {book.root} to {name}--shell:/data, laid out as they are")
    if book.programme.kind == "book":
        steps.append(f"kubectl delete jobs --cascade=foreground -l app.kubernetes.io/part-of={name}")
    return "\n".join((*steps, f"kubectl apply -k {folder}"))
