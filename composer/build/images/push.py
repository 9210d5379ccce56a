"""Sends images to a registry. Each blob travels at most once, and is mounted into the other repositories."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from composer.build.images import store
from composer.build.images.image import Image, JsonBlob, top_document
from composer.build.images.layers import write_layer
from composer.build.images.pull import ACCEPT
from composer.build.images.registry import Registry, RegistryError, Unreachable, credentials_from_environment, retrying
from composer.build.images.store import Blob

_AT_ONCE = 4


@dataclass(frozen=True)
class Pushed:
    digests: dict[str, str]  # by repository
    uploaded: int  # bytes


class Pusher:
    def __init__(self, host: str) -> None:
        self._registry = Registry(host, credentials_from_environment())

    def check(self, *repositories: str) -> None:
        """Fail before any long work, on credentials that may not push and on repositories that have to be made."""
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            found = pool.map(lambda repository: retrying(partial(self._takes_uploads, repository)), repositories)
            missing = [name for name, exists in zip(repositories, found, strict=True) if not exists]
        if missing:
            names = "".join(f"\n  {name}" for name in missing)
            raise RegistryError(f"{self._registry.host} makes no repositories by itself. Create these:{names}")

    def is_public(self, repository: str, version: str = "") -> bool:
        """Whether a pull needs no login. To find that out, a new repository first gets an image with no files."""
        version = version or next(iter(self._tags(repository)), "")
        if not version:
            empty = Image("amd64", {}, (write_layer("empty", {}),)).compressed()
            version = self.push({repository: [empty]}, []).digests[repository]
        return bool(_if_allowed(self._stranger, repository, f"manifests/{version}", headers=ACCEPT))

    @cached_property
    def _stranger(self) -> Registry:
        return Registry(self._registry.host, anonymous=True)

    def _tags(self, repository: str) -> list[str]:
        with suppress(ValueError):
            return list(json.loads(_if_allowed(self._registry, repository, "tags/list")).get("tags") or ())
        return []

    def push(self, images: Mapping[str, Sequence[Image]], tags: Sequence[str]) -> Pushed:
        """`images` are compressed, and by repository."""
        homes: dict[Blob, dict[str, None]] = {}
        for repository, variants in images.items():
            for image in variants:
                for blob in (*(layer.blob for layer in image.layers), store.write_blob([image.config().data])):
                    homes.setdefault(blob, {})[repository] = None
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            uploaded = sum(pool.map(lambda blob: self._spread(blob, list(homes[blob])), homes))
            digests = pool.map(lambda repository: self._name(repository, images[repository], tags), images)
            return Pushed(dict(zip(images, digests, strict=True)), uploaded)

    def _spread(self, blob: Blob, repositories: list[str]) -> int:
        holders = [name for name in repositories if retrying(partial(self._has, name, blob.digest))]
        uploaded = 0
        for repository in [name for name in repositories if name not in holders]:
            uploaded += retrying(partial(self._put, repository, blob, holders[:1]))
            holders.append(repository)
        return uploaded

    def _takes_uploads(self, repository: str) -> bool:
        started = self._registry.request("POST", f"{repository}/blobs/uploads/", _scopes(repository), allow=(404,))
        with suppress(RegistryError, KeyError):  # not all can cancel one
            self._registry.request("DELETE", started.headers["Location"], _scopes(repository))
        return started.ok

    def _has(self, repository: str, digest: str) -> bool:
        return self._registry.request("HEAD", f"{repository}/blobs/{digest}", _scopes(repository), allow=(404,)).ok

    def _put(self, repository: str, blob: Blob, holders: list[str]) -> int:
        scopes = _scopes(repository, *holders)
        mount = {"mount": blob.digest, "from": holders[0]} if holders else {}
        try:
            started = self._registry.request("POST", f"{repository}/blobs/uploads/", scopes, params=mount)
        except RegistryError as error:
            if isinstance(error, Unreachable) or not mount:
                raise
            return self._put(repository, blob, [])
        if started.status_code == 201:
            return 0
        with blob.path.open("rb") as file:
            options = {"params": {"digest": blob.digest}, "headers": {"Content-Type": "application/octet-stream"}}
            self._registry.request("PUT", started.headers["Location"], scopes, (), data=file, **options)
        return blob.size

    def _name(self, repository: str, images: Sequence[Image], tags: Sequence[str]) -> str:
        top = top_document(images)
        for manifest in (image.manifest() for image in images if len(images) > 1):
            self._put_manifest(repository, manifest.digest, manifest)
        # Registries collect untagged images, and a moved tag must not take a running deployment's image with it.
        for tag in (store.short(top.digest), *tags):
            self._put_manifest(repository, tag, top)
        return top.digest

    def _put_manifest(self, repository: str, version: str, document: JsonBlob) -> None:
        ask = partial(self._registry.request, path=f"{repository}/manifests/{version}", scopes=_scopes(repository))

        def put() -> None:
            """A registry with immutable tags refuses even the same content again."""
            if ask("GET", allow=(400, 404), headers=ACCEPT).content != document.data:
                ask("PUT", data=document.data, headers={"Content-Type": document.media_type})

        retrying(put)


def _if_allowed(registry: Registry, repository: str, path: str, **options: Any) -> bytes:
    """Nothing where it is not there, or may not be read."""
    scopes = (f"repository:{repository}:pull",)
    try:
        return retrying(lambda: registry.request("GET", f"{repository}/{path}", scopes, **options)).content
    except Unreachable:
        raise
    except RegistryError:
        return b""


def _scopes(target: str, *sources: str) -> tuple[str, ...]:
    return (f"repository:{target}:pull,push", *(f"repository:{source}:pull" for source in sources))
