"""Finds the base of an image: the host's own Python, an image in a registry, or one that only the engine has."""

import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from composer.build.images import glance, host_base, store
from composer.build.images.bytecode import HOST_PYTHON
from composer.build.images.image import Image
from composer.build.images.lock import Lock
from composer.build.images.progress import say
from composer.build.images.reference import DOCKER_HUB, Reference
from composer.build.images.survey import survey
from composer.errors import ComposerError, UsageError
from composer.generated import write_if_changed

HOST = "host"
MIRROR = "COMPOSER_BASE_REGISTRY"
LOCAL_BASES = "localhost/composer/base"
_ASK_AGAIN_AFTER = 600  # seconds, so that not every build at a site with no registry waits for one
_IN_ENGINE = "engine:"  # in the lock, before the ID of an image that came from no registry


@dataclass(frozen=True)
class Base:
    name: str
    digest: str
    image: Image
    python: str
    origin: str  # what a Dockerfile says after FROM


class Bases:
    def __init__(self, lock: Lock) -> None:
        self._lock = lock
        self._found: dict[tuple[str, str, str], Base] = {}
        self._finding = threading.Lock()

    def find(self, name: str, python: str, architecture: str) -> Base:
        python = ".".join(python.split(".")[:2])
        with self._finding:
            if (key := (name, python, architecture)) not in self._found:
                self._found[key] = self._find(*key)
            return self._found[key]

    def _find(self, name: str, python: str, architecture: str) -> Base:
        if name == HOST:
            base = _host(python or HOST_PYTHON, architecture)
            self._lock.note_local_base(HOST, base.digest)
            return base
        return self._named(name, python, architecture) if name else self._default(python or HOST_PYTHON, architecture)

    def _default(self, python: str, architecture: str) -> Base:
        official = f"{DOCKER_HUB}/library/python:{python}-slim"
        name = f"{os.environ.get(MIRROR, '').rstrip('/') or f'{DOCKER_HUB}/library'}/python:{python}-slim"
        # One lock serves with a mirror and without. Those of 0.1.0 name the mirror.
        locked_as = name if self._lock.knows(name) else official
        may_fall_back = not self._lock.knows(locked_as) and host_base.can_serve(python, architecture)
        if self._lock.frozen:
            is_host = may_fall_back and self._lock.knows(HOST)
            return (
                self._find(HOST, python, architecture)
                if is_host
                else self._named(name, python, architecture, locked_as)
            )
        outage = store.folder("notes") / store.key_of("no answer", name)
        if not may_fall_back or self._lock.updating or not _is_recent(outage):
            try:
                return self._named(name, python, architecture, locked_as)
            except NoAnswer as error:
                if not may_fall_back:
                    raise
                write_if_changed(outage, str(error).encode())
                outage.touch()
        say(f"{outage.read_text('utf-8')} The base is this machine's own Python.")
        return self._find(HOST, python, architecture)

    def _named(self, name: str, python: str, architecture: str, locked_as: str = "") -> Base:
        reference, locked_as = Reference.parse(name), locked_as or name
        digest = self._lock.base(locked_as, lambda: reference.digest or _look_up(name, reference))
        if digest.startswith(_IN_ENGINE) and not glance.has_id(name, digest.removeprefix(_IN_ENGINE)):
            digest = _engine_id(name) or _look_up(name, reference)
            self._lock.note_local_base(locked_as, digest)
        image = store.remember(("base", digest, architecture), Image, lambda: _fetch(name, digest, architecture))
        found = survey(image).python
        if not (found or python):
            raise UsageError(f'The base {name} holds no Python. Name one that does, or state its version as "python".')
        if found and python and found != python:
            raise UsageError(f'The base {name} has Python {found}, but "python" is {python}. Change one of them.')
        origin = name if digest.startswith(_IN_ENGINE) or reference.digest else f"{name}@{digest}"
        return Base(locked_as, digest.removeprefix(_IN_ENGINE), image, found or python, origin)


class NoAnswer(ComposerError):
    """The base's registry cannot be reached."""


def local_name(image: Image) -> str:
    return f"{LOCAL_BASES}:{store.short(image.id)}"


def _is_recent(note: Path) -> bool:
    return note.exists() and time.time() - note.stat().st_mtime < _ASK_AGAIN_AFTER


def _host(python: str, architecture: str) -> Base:
    image = host_base.host_image(python, architecture)
    return Base(HOST, image.id, image, python, local_name(image))


def _look_up(name: str, reference: Reference) -> str:
    from composer.build.images.pull import Repository
    from composer.build.images.registry import RateLimited, RegistryError, Unreachable

    if built_here := _engine_id(name, pulled_too=False):
        return built_here
    try:
        repository, in_engine = Repository(reference), _engine_id(name, by_manifest=True)
        # With the containerd store, an image that was built here looks like one that was pulled.
        is_own = in_engine and not repository.has(in_engine.removeprefix(_IN_ENGINE))
        return in_engine if is_own else repository.digest()
    except RegistryError as error:
        if in_engine := _engine_id(name):
            return in_engine
        is_away = isinstance(error, Unreachable) and not isinstance(error, RateLimited)
        raise NoAnswer(str(error)) if is_away else error from None


def _engine_id(name: str, pulled_too: bool = True, by_manifest: bool = False) -> str:
    """`by_manifest` asks only for an ID that a registry could know, as is any of the containerd store."""
    from composer.build.images.engine import find_engine

    engine = find_engine()
    details = engine and engine.inspect(name)
    if not details or (not pulled_too and details.get("RepoDigests")):
        return ""
    if by_manifest and not any(it.endswith(details["Id"]) for it in details.get("RepoDigests") or ()):
        return ""
    return f"{_IN_ENGINE}{details['Id']}"


def _fetch(name: str, digest: str, architecture: str) -> Image:
    from composer.build.images.engine import connect
    from composer.build.images.pull import Repository
    from composer.build.images.registry import RegistryError

    say(f"Fetching the base {name} for linux/{architecture}")
    in_engine = digest.removeprefix(_IN_ENGINE)
    if in_engine == digest:
        in_engine = f"{(reference := Reference.parse(name)).name}@{digest}"
        try:
            return Repository(reference).image(digest, architecture)
        except RegistryError as error:  # the engine may have a mirror or a proxy
            if not _engine_id(in_engine):
                raise ComposerError(f"{error} If Docker gets through, run `docker pull {in_engine}` first.") from None
    image = connect().save(in_engine)
    if image.architecture != architecture:
        raise UsageError(f"The base {name} is for linux/{image.architecture}, and not for linux/{architecture}.")
    return image
