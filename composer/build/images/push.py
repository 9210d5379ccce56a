"""Sends images to a registry. Each blob travels at most once, and is mounted into the other repositories."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from composer.build.images import store
from composer.build.images.image import Image, JsonBlob, top_document
from composer.build.images.registry import Registry, credentials_from_environment, retrying
from composer.build.images.store import Blob

_AT_ONCE = 4


@dataclass(frozen=True)
class Pushed:
    digests: dict[str, str]  # by repository
    uploaded: int  # bytes


class Pusher:
    def __init__(self, host: str) -> None:
        self._registry = Registry(host, credentials_from_environment())

    def check(self, repository: str) -> None:
        """Fail on wrong credentials before any long work."""
        retrying(lambda: self._has(repository, store.digest_of(b"")))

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

    def _has(self, repository: str, digest: str) -> bool:
        return self._registry.request("HEAD", f"{repository}/blobs/{digest}", _scopes(repository), allow=(404,)).ok

    def _put(self, repository: str, blob: Blob, holders: list[str]) -> int:
        scopes = _scopes(repository, *holders)
        mount = {"mount": blob.digest, "from": holders[0]} if holders else {}
        started = self._registry.request("POST", f"{repository}/blobs/uploads/", scopes, params=mount)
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
        path, headers = f"{repository}/manifests/{version}", {"Content-Type": document.media_type}
        retrying(lambda: self._registry.request("PUT", path, _scopes(repository), data=document.data, headers=headers))


def _scopes(target: str, *sources: str) -> tuple[str, ...]:
    return (f"repository:{target}:pull,push", *(f"repository:{source}:pull" for source in sources))
