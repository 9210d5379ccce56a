"""Fetches a base image from its registry into the cache, checking every digest."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import requests
from msgspec import DecodeError, Struct, json

from composer.build.images import store
from composer.build.images.image import INDEX, MANIFEST, Image
from composer.build.images.layers import adopt_layer
from composer.build.images.reference import Reference
from composer.build.images.registry import Registry, RegistryError, Unreachable, retrying, root_cause
from composer.build.images.store import Blob
from composer.errors import UsageError

_DOCKER = "application/vnd.docker.distribution.manifest"
ACCEPT = {"Accept": ", ".join((INDEX, MANIFEST, f"{_DOCKER}.list.v2+json", f"{_DOCKER}.v2+json"))}


class _Descriptor(Struct):
    digest: str
    platform: dict[str, Any] = {}


class _Manifest(Struct):
    manifests: list[_Descriptor] = []
    config: _Descriptor | None = None
    layers: list[_Descriptor] = []


class Repository:
    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._registry = Registry(reference.host)
        self._scopes = (f"repository:{reference.repository}:pull",)

    def digest(self) -> str:
        """What the tag points to now."""
        return store.digest_of(self._fetch_manifest(self._reference.tag or "latest"))

    def has(self, digest: str) -> bool:
        path = f"{self._reference.repository}/manifests/{digest}"
        return retrying(lambda: self._registry.request("HEAD", path, self._scopes, (404,), headers=ACCEPT)).ok

    def image(self, digest: str, architecture: str) -> Image:
        manifest = self._manifest(digest)
        for entry in manifest.manifests:
            if (entry.platform.get("os"), entry.platform.get("architecture")) == ("linux", architecture):
                return self.image(entry.digest, architecture)
        config = json.decode(self._blob(manifest.config).path.read_bytes()) if manifest.config else {}
        if (config.get("os"), config.get("architecture")) != ("linux", architecture):
            raise UsageError(f"The base {self._reference.name} has no image for linux/{architecture}.")
        with ThreadPoolExecutor(4) as pool:
            blobs = list(pool.map(self._blob, manifest.layers))
        layers = (adopt_layer("base", *pair) for pair in zip(config["rootfs"]["diff_ids"], blobs, strict=True))
        return Image(architecture, config.get("config") or {}, tuple(layers))

    def _manifest(self, digest: str) -> _Manifest:
        text = self._fetch_manifest(digest)
        self._verify(store.digest_of(text), digest)
        try:
            return json.decode(text, type=_Manifest)
        except DecodeError as error:
            raise RegistryError(f"The manifest of {self._reference.name} cannot be read: {error}.") from None

    def _fetch_manifest(self, version: str) -> bytes:
        path = f"{self._reference.repository}/manifests/{version}"
        return retrying(lambda: self._registry.request("GET", path, self._scopes, headers=ACCEPT)).content

    def _blob(self, wanted: _Descriptor) -> Blob:
        def download() -> Blob:
            path = f"{self._reference.repository}/blobs/{wanted.digest}"
            try:
                with self._registry.request("GET", path, self._scopes, stream=True) as response:
                    blob = store.write_blob(response.iter_content(store.CHUNK))
            except requests.RequestException as error:
                raise Unreachable(f"The download of {self._reference.name} broke off: {root_cause(error)}.") from None
            self._verify(blob.digest, wanted.digest)
            return blob

        return store.remember(("download", wanted.digest), Blob, lambda: retrying(download))

    def _verify(self, found: str, wanted: str) -> None:
        if found != wanted:
            raise RegistryError(f"{self._reference.host} sent other content than {wanted} of {self._reference.name}.")
