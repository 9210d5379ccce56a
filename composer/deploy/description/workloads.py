"""For an engine that runs many like pods of one description: a service for each component, with its settings."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import msgspec

from broker_runtime.data.blueprint import CONNECTOR, Blueprint, Resources
from broker_runtime.engine.placement import ATTENDED, PREFIX, UNNUMBERED, Placement
from broker_runtime.serving.endpoint.paths import endpoints
from composer.build.images.layout import PYTHON
from composer.check.book_plan import BookPlan
from composer.check.plan import Plan
from composer.deploy import names
from composer.deploy.description.service import Config, Deployment, Service
from composer.deploy.description.views import view_of
from composer.spec.keys import PodKeys

READY_PORT = 8062
# A node is given up after a minute, a new one may have to be made, and a container that crashes waits up to five.
PATIENCE = 900.0


def as_workloads(plan: Plan, usual: Deployment, host: Callable[[str], str]) -> Deployment:
    [config] = usual.mounted(Config)
    blueprint = msgspec.json.decode(config.content, type=Blueprint)
    services = [_placed(plan, it) for it in _one_for_each_component(blueprint, usual, host)]
    if blueprint.endless:
        services = [_with_own_view(it, blueprint) for it in services]
    return replace(usual, services=tuple(services), kubernetes=plan.kubernetes)


def with_pod_keys(book: BookPlan, usual: Deployment) -> Deployment:
    """An application is one pod, which has the keys of all that is in it."""

    def keys_of(application: str) -> PodKeys:
        plan = book.plans.get(application)
        within = (plan.kubernetes, *plan.pods.values()) if plan else ()
        return merged(book.kubernetes, *within, book.stated[application].keys.kubernetes)

    services = tuple(replace(it, pod=keys_of(it.application)) for it in usual.services)
    return replace(usual, services=services, kubernetes=book.kubernetes)


def merged(*layers: PodKeys) -> PodKeys:
    """Lists and objects add up, and of single values the last holds."""
    values = msgspec.structs.asdict(PodKeys())
    for layer in layers:
        for key, before in values.items():
            given = getattr(layer, key)
            if isinstance(before, list):
                given = [*before, *(it for it in given if it not in before)]
            values[key] = before | given if isinstance(before, dict) else given or before
    return PodKeys(**values)


def _one_for_each_component(blueprint: Blueprint, usual: Deployment, host: Callable[[str], str]) -> Iterator[Service]:
    """A replica that calls a model of its own keeps its own service, as the two belong together."""
    plain = names.legal_names([CONNECTOR, *(node.name for node in blueprint.nodes)])
    kept = {it.name for it in usual.services if it.origin == "model" or it.needs}
    for service in usual.services:
        component, _, replica = service.member.partition(".")
        if service.is_connector or service.name in kept or (replica and host(plain[component]) in kept):
            yield service
        elif replica in ("", "0"):
            replicas = sum(it.member.partition(".")[0] == component for it in usual.services)
            yield replace(service, name=host(plain[component]), member=component, replicas=replicas)


def _placed(plan: Plan, service: Service) -> Service:
    keys, component = plan.kubernetes, service.member.partition(".")[0]
    own = [keys.connector] if service.is_connector else [plan.pods[it.name] for it in plan.blueprint.group(component)]
    service = replace(service, pod=merged(keys, *own), revision="")
    if service.origin == "model":
        return service
    placement = Placement(patience=float(keys.patience or PATIENCE), ready_port=READY_PORT, follow=service.endless)
    if service.endless and service.replicas:
        placement = msgspec.structs.replace(placement, replica=UNNUMBERED)
    environment = {name: it for name, it in service.environment.items() if name != f"{PREFIX}ADDRESS"}
    service = replace(service, environment=environment | placement.environment())
    if service.is_connector:
        wanted = keys.connector.resources
        resources = Resources(wanted.cpus, wanted.memory and int(wanted.memory))
        command = (PYTHON, "-m", "broker_runtime.engine.connector", ATTENDED)
        return replace(service, command=command, resources=resources)
    # A GPU is seldom there to spare, and without one the next version would never start.
    return replace(service, overlaps=bool(endpoints(plan.blueprint)) and not service.resources.gpus)


def _with_own_view(service: Service, blueprint: Blueprint) -> Service:
    view = view_of(blueprint, service.member.partition(".")[0])
    volumes = (
        replace(it, content=view, owner=service.name) if isinstance(it, Config) else it for it in service.volumes
    )
    return replace(service, volumes=tuple(volumes))
