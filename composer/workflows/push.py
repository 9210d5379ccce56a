"""`compose push`: send the images to a registry, and pin their digests in the blueprint and the Compose file."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from broker_runtime.system.files import read_record
from composer.build.images import store
from composer.build.images.image import Image
from composer.build.images.progress import say, size_text
from composer.build.images.reference import DOCKER_HUB, TAG, Reference
from composer.errors import ComposerError, UsageError
from composer.generated import write_if_changed
from composer.selection import PUBLIC
from composer.workflows.build import Build, BuildSettings, compress, write_compose_file

# On these, what needs no login is open to the whole world.
PUBLIC_HOSTS = (DOCKER_HUB, "ghcr.io", "quay.io", "public.ecr.aws", "registry.gitlab.com", "ttl.sh")


class _LastPush(msgspec.Struct):
    format_version: int
    of: str
    pinned: dict[str, str]


def push(path: Path, settings: BuildSettings, registry: str, tags: Sequence[str] = ()) -> dict[str, str]:
    job = Build(path, settings)
    pinned = send(job, registry, tags)
    write_compose_file(job, pinned)
    return pinned


def send(job: Build, registry: str, tags: Sequence[str] = ()) -> dict[str, str]:
    """By component, the name with the digest."""
    from composer.build.images.push import Pusher

    places = {component: place_in(registry, f"{job.name}-{name}") for component, name in job.repositories.items()}
    if wrong := [tag for tag in tags if not re.fullmatch(TAG, tag, re.ASCII)]:
        raise UsageError(f'"{wrong[0]}" is not a tag. Use up to 128 letters, digits, dots, dashes and underscores.')
    first = next(iter(places.values()))
    destination, repositories = Pusher(first.host), [place.repository for place in places.values()]
    destination.check(*repositories)
    may_be_public, is_hosted = os.environ.get(PUBLIC, "").lower() in ("1", "true", "yes"), first.host in PUBLIC_HOSTS
    if is_hosted and not may_be_public and (public := list(filter(destination.is_public, repositories))):
        raise UsageError(
            f"Anyone could pull {', '.join(public)} from {first.host}, with your bricks' code and baked files. "
            "None of that was pushed. Make those repositories private, or add --public."
        )
    images = job.images()
    say(f"Pushing {len(images)} images to {first.host}")
    say_platforms(images)
    pushed = destination.push({places[name].repository: variants for name, variants in compress(images).items()}, tags)
    say(f"Uploaded {size_text(pushed.uploaded)}")
    with suppress(ComposerError):  # all has arrived
        if not (is_hosted or may_be_public) and destination.is_public(*next(iter(pushed.digests.items()))):
            say(f"Whoever can reach {first.host} can pull these images without a login, and read your bricks' code.")
    pinned = {component: f"{place.name}@{pushed.digests[place.repository]}" for component, place in places.items()}
    write_if_changed(job.subject.home / "pushed.json", msgspec.json.encode(_LastPush(1, _identity(images), pinned)))
    return pinned


def say_platforms(images: Mapping[str, list[Image]]) -> None:
    """For images that go to another machine."""
    architectures = [image.architecture for image in next(iter(images.values()))]
    say(f"They run on {' and '.join(f'linux/{it}' for it in architectures)}. For another processor, add --platform.")
    if "amd64" not in architectures:
        say("Most servers need --platform linux/amd64, or linux/amd64,linux/arm64.")


def pushed_before(job: Build) -> dict[str, str] | None:
    """The names that the last push gave, if it was of these very images."""
    last = read_record(job.subject.home / "pushed.json", _LastPush)
    return last.pinned if last and last.of == _identity(job.images()) else None


def _identity(images: Mapping[str, list[Image]]) -> str:
    return store.key_of({name: [image.id for image in variants] for name, variants in images.items()})


def place_in(registry: str, name: str) -> Reference:
    prefix = re.sub(r"^https?://", "", registry).rstrip("/")
    place = Reference.parse(re.sub(r"^(index|registry-1)\.docker\.io", DOCKER_HUB, prefix) + f"/{name}")
    # A slip of the hand must not publish private code.
    if place.host == DOCKER_HUB and f"{DOCKER_HUB}/" not in prefix:
        raise UsageError(f'--registry "{prefix}" names no host. Write HOST/PREFIX; for Docker Hub, docker.io/USER.')
    return place
