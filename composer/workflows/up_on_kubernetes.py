"""`compose up --on kubernetes`: push, apply, wait, and end with the run's own status."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from broker_runtime.engine.connector.records import Status
from broker_runtime.engine.placement import Placement
from composer.books import status as books
from composer.build.images.platforms import MACHINES, host_architecture
from composer.build.images.progress import say
from composer.check.book_plan import BookPlan
from composer.check.plan import Plan
from composer.deploy.console import Console, stdout_sinks
from composer.deploy.description.service import Data, Deployment
from composer.deploy.description.workloads import PATIENCE
from composer.deploy.kubernetes import inputs, manifests, rollout, secrets, waiting
from composer.deploy.kubernetes.books import read_records
from composer.deploy.kubernetes.kubectl import Kubectl, label
from composer.deploy.kubernetes.site import KubernetesSite
from composer.errors import ComposerError, UsageError
from composer.workflows.build import Build, BuildSettings
from composer.workflows.export import folder_of
from composer.workflows.kubernetes import kubernetes_site
from composer.workflows.push import pushed_before, send
from composer.workflows.settings import RunSettings
from composer.workflows.status import conclude
from composer.workflows.variables import take_from_env_file


def up(path: Path, build: BuildSettings, settings: RunSettings, detach: bool, namespace: str, registry: str) -> int:
    site = kubernetes_site(path, namespace)
    _check_cluster(site.kubectl)
    job = Build(path, replace(build, platform=build.platform or _platform_of(site.kubectl)), "kubernetes")
    if settings.fresh and isinstance(job.subject, BookPlan):
        raise UsageError("On Kubernetes, --fresh is for a solution. For a book, delete its claim for state.")
    deployment = _furnish(site, job, registry)
    objects = manifests.write_files(deployment, folder_of(job, "kubernetes"))

    once = Placement(launch=os.urandom(8).hex(), fresh=settings.fresh, forget=settings.forget)
    is_told = bool(once.fresh or once.forget)
    if is_told or waiting.has_failed(site.kubectl.own("pods")):
        site.halt()
    # What a start has been told must be taken back once it has begun, or the next would take it for its own.
    try:
        site.tell(once.environment() if is_told else {})
        rollout.roll_out(site.kubectl, deployment, objects, settings.resume)
        if detach and not is_told:
            say(f"Applied. See `compose status {path} --on kubernetes`.")
            return 0
        results = stdout_sinks(job.subject.blueprint) if isinstance(job.subject, Plan) else ()
        console = Console(settings.json_logs, (it.application or it.member for it in deployment.services), results)
        return _attend(site, job.subject, deployment, None if detach else console, settings.json_logs)
    except KeyboardInterrupt:
        say(f"It goes on in the cluster. End it with `compose stop {path} --on kubernetes`.")
        if is_told:
            say("Unless it had begun, it has discarded no state. See `compose status`.")
        return 130
    finally:
        if is_told:
            site.tell({})


def _check_cluster(kubectl: Kubectl) -> None:
    """Before the build, which may be long."""
    rollout.refuse_overlays(kubectl)
    with suppress(ComposerError):  # a pod's own account has no context
        context = kubectl("config", "current-context").decode().strip()
        say(f"Deploying to {context}{f', namespace {kubectl.namespace}' if kubectl.namespace else ''}")
    exists = True
    with suppress(ComposerError):  # not every user may read namespaces
        exists = not kubectl.namespace or bool(kubectl.find("namespace", kubectl.namespace))
    if not exists:
        raise UsageError(f"The cluster has no such namespace. Run `kubectl create namespace {kubectl.namespace}`.")


def _platform_of(kubectl: Kubectl) -> str:
    """This machine's, unless no node has that."""
    with suppress(ComposerError):  # not every user may list nodes
        found = {label(node, "kubernetes.io/arch") for node in kubectl.get("nodes")} & MACHINES.keys()
        if found and host_architecture() not in found:
            return f"linux/{min(found)}"
    return ""


def _furnish(site: KubernetesSite, job: Build, registry: str) -> Deployment:
    """Gives the cluster all that the pods will read: images, keys, variables and data."""
    subject, kubectl = job.subject, site.kubectl
    draft = manifests.described(subject, dict.fromkeys(job.repositories, ""))
    take_from_env_file(subject.root, {name for it in draft.services for name in secrets.variables_of(it)})
    variables = secrets.changed_variables(kubectl, draft)
    registry = registry or subject.kubernetes.registry or ""
    if not (images := send(job, registry) if registry else pushed_before(job)):
        raise UsageError(
            'The cluster pulls from a registry. Give --registry HOST/PREFIX, or "registry" in "kubernetes".'
        )
    deployment = manifests.described(subject, images, job.architectures)
    if _ends(deployment):  # one that is under way must not finish on a mixture of old and new
        site.halt()
    secrets.provide_keys(kubectl, deployment)
    if variables:
        say(f"Setting {', '.join(variables)} in the Secret {deployment.name}-variables")
        secrets.write(kubectl, f"{deployment.name}-variables", variables)
    files = inputs.inputs_of(subject, deployment)
    digests = inputs.digests_of(files)
    if any(not data.writable for data in deployment.mounted(Data)) or files:
        inputs.deliver(kubectl, deployment, files, digests)
    return rollout.stamped(kubectl, deployment, digests)


def _attend(
    site: KubernetesSite, subject: Plan | BookPlan, deployment: Deployment, console: Console | None, json_logs: bool
) -> int:
    """With no console, a finite solution is attended only until it is under way."""
    patience = float(deployment.kubernetes.patience or PATIENCE)
    if console and _ends(deployment):
        waiting.until_ended(site.kubectl, console, whole=isinstance(subject, BookPlan))
    else:
        waiting.until_ready(site.kubectl, patience)
    if isinstance(subject, BookPlan):
        summary = books.summarised(subject, not _ends(deployment), read_records(subject, site.kubectl))
        if _ends(deployment):
            return books.conclude(summary, False, json_logs)
        say(summary.as_table())
        return 0
    status = msgspec.json.decode(site.ask("status") or b"null", type=Status | None)
    if status and not status.verdict and not (console and _ends(deployment)):
        ports = [f" {it.member} answers at {it.name}:{port}." for it in deployment.services for port in it.ports]
        say(f"{subject.name} is running.{''.join(ports)}")
        return 0
    if status and status.verdict and status.verdict.outcome == "finished":
        if any(data.writable for data in deployment.mounted(Data)):
            say(f"Its files are in the claim {deployment.name}-data.")
    elif _ends(deployment):  # a member that came too late would wait for a connector for ever
        site.halt()
    return conclude(subject, status, json_logs, on="kubernetes")


def _ends(deployment: Deployment) -> bool:
    return not any(it.endless or it.schedule for it in deployment.services)
