"""The one service of a group's members."""

from dataclasses import replace

from broker_runtime.data.blueprint import Resources
from composer.deploy.description.service import Service
from composer.errors import UsageError


def joined(services: list[Service]) -> Service:
    """Each as it would be apart. The first is the lead, which gives its name, its image and its address."""
    lead = services[0]
    if len(services) == 1:
        return lead
    volumes = {volume.target: volume for service in reversed(services) for volume in service.volumes}
    for volume in (volume for service in services for volume in service.volumes):
        if getattr(volume, "source", "") != getattr(volumes[volume.target], "source", ""):
            raise UsageError(f"{lead.member}: two folders of its group need the same place in the container. Split it.")
    names = dict.fromkeys(name for service in services for name in service.variables)
    cpus, memory = sum(it.resources.cpus or 0 for it in services), sum(it.resources.memory or 0 for it in services)
    shared = sum(it.resources.shared_memory or 0 for it in services)
    return replace(
        lead,
        environment={name: value for service in reversed(services) for name, value in service.environment.items()},
        variables={name: any(service.variables.get(name) for service in services) for name in names},
        volumes=tuple(volumes.values()),
        ports=tuple(dict.fromkeys(port for service in services for port in service.ports)),
        resources=Resources(cpus or None, memory or None, max(it.resources.gpus for it in services), shared or None),
    )
