"""A solution as services that need nothing of this machine: not its paths, its user or its keys."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from broker_runtime.data.letter_files import FOLDER
from composer.build.images.layout import COMPONENT, PYTHON
from composer.check.plan import Plan
from composer.deploy.description import describe
from composer.deploy.description.links import is_link_target
from composer.deploy.description.service import (
    Config,
    Data,
    Deployment,
    Scratch,
    Secret,
    Service,
    Stored,
    Volume,
    revision_of,
)
from composer.deploy.description.solution import KEYS
from composer.deploy.keys import MEMBER_NAME

PRIVATE = ".composer"
_ISSUED = "/composer/issued"


def describe_bundle(plan: Plan, images: Mapping[str, str], out: Path) -> Deployment:
    usual = describe(plan, images, "compose")
    hosts = ",".join([MEMBER_NAME, "localhost", *(service.name for service in usual.services)])
    services = tuple(_bundled(service, hosts, out) for service in usual.services)
    return replace(usual, root=out, services=services, private=(out / PRIVATE, out / ".env"))


def _bundled(service: Service, hosts: str, out: Path) -> Service:
    """The bundle holds copies in place of links."""
    volumes = tuple(_within(it, out) for it in service.volumes if not (isinstance(it, Data) and is_link_target(it)))
    if service.origin == "model":
        return replace(service, volumes=volumes)
    keys = (_ISSUED, hosts) if service.is_connector else (KEYS, "")
    issued = [Stored("keys", _ISSUED, out / PRIVATE / "keys")] if service.is_connector else []
    command = service.command or (PYTHON, f"/{COMPONENT}/wrapper.py")
    return replace(
        service,
        revision=revision_of(service.mounted(Config)),
        command=(PYTHON, "-P", "-m", "broker_runtime.system.bundled", *keys, *command),
        volumes=(*volumes, *issued),
        picks_its_user=True,
    )


def _within(volume: Volume, out: Path) -> Volume:
    match volume:
        case Data():
            return replace(volume, root=out)
        case Secret():
            return replace(volume, folder=out / PRIVATE / "keys" / "member")
        case Stored():
            return replace(volume, folder=out / FOLDER if volume.name == FOLDER else out / PRIVATE / volume.name)
        case Scratch(folder=Path() as folder):
            return replace(volume, folder=out / PRIVATE / "scratch" / volume.name / folder.name)
        case _:
            return volume
