"""Where a Graphene export's servers run. They have no TLS, so only the orchestrator may reach them."""

from pathlib import Path
from typing import Any

from composer.deploy import compose, compose_models, compose_spec, kubernetes, kubernetes_models, names
from composer.deploy import kubernetes_pods as pods
from composer.deploy.deployment import KEYS, Deployment, Service, yaml_text

ORCHESTRATOR_LABEL = "composer/orchestrator-of"


def compose_file(deployment: Deployment, folder: Path) -> tuple[bytes, str]:
    """The file, and the name of its one network."""
    compose_spec.make_output_folders(deployment)
    identity = f"{deployment.name}-{names.solution_id(deployment.plan.file)}-graphene"
    services = {service.name: compose.service_entry(deployment, service, folder) for service in _servers(deployment)}
    for entry in services.values():
        entry["volumes"] = [it for it in entry["volumes"] if isinstance(it, str) or it["target"] != KEYS]
    services |= {model.name: compose_models.model_entry(deployment, model, folder) for model in deployment.models}
    for entry in services.values():
        del entry["labels"]  # these are no part of the solution's own run
        entry["networks"] = ["graphene"]
    document = {"name": identity, "services": services, "networks": {"graphene": {"name": identity}}}
    return yaml_text(document).encode(), identity


def manifests(deployment: Deployment) -> dict[str, bytes]:
    callers = [{"podSelector": {"matchLabels": {ORCHESTRATOR_LABEL: deployment.name}}}]
    claims = [kubernetes.volume_claim(deployment, claim) for claim in pods.claims(deployment) if claim == "data"]
    files = {"shared": [kubernetes.blueprint_map(deployment), *claims]}
    specs = {model.name: kubernetes_models.specs(deployment, model, callers) for model in deployment.models}
    for service in _servers(deployment):
        specs[service.name] = kubernetes_models.confined(_template(deployment, service), callers)
    for name, found in specs.items():
        files[f"{name}_deployment"] = [
            kubernetes.manifest(deployment, version, kind, name, spec=spec) for version, kind, spec in found
        ]
    return {f"deployments/{name}.yaml": yaml_text(*objects).encode() for name, objects in files.items()}


def _servers(deployment: Deployment) -> list[Service]:
    return [it for it in deployment.services if deployment.plan.blueprint.node(it.member).kind != "service"]


def _template(deployment: Deployment, service: Service) -> dict[str, Any]:
    template = pods.template(deployment, service)
    for owner, key in ((template["spec"], "volumes"), (template["spec"]["containers"][0], "volumeMounts")):
        owner[key] = [entry for entry in owner[key] if entry["name"] != "keys"]
    return template
