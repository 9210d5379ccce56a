"""An image for one architecture, and the OCI documents that describe it."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from composer.build.images.layers import Layer, compressed
from composer.build.images.store import digest_of

CONFIG = "application/vnd.oci.image.config.v1+json"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
_EPOCH = "1970-01-01T00:00:00Z"


class JsonBlob(Struct, frozen=True):
    media_type: str
    data: bytes

    @property
    def digest(self) -> str:
        return digest_of(self.data)

    def descriptor(self, **more: Any) -> dict[str, Any]:
        return {"mediaType": self.media_type, "digest": self.digest, "size": len(self.data), **more}


class Image(Struct, frozen=True):
    architecture: str
    settings: dict[str, Any]  # Env, Cmd, User and the like
    layers: tuple[Layer, ...]

    @property
    def id(self) -> str:
        return self.config().digest

    @property
    def env(self) -> dict[str, str]:
        return dict(variable.partition("=")[::2] for variable in self.settings.get("Env") or ())

    def compressed(self) -> "Image":
        return Image(self.architecture, self.settings, tuple(map(compressed, self.layers)))

    def config(self) -> JsonBlob:
        return _document(
            CONFIG,
            architecture=self.architecture,
            os="linux",
            created=_EPOCH,
            config=self.settings,
            rootfs={"type": "layers", "diff_ids": [layer.diff_id for layer in self.layers]},
            history=[{"created": _EPOCH, "created_by": layer.title} for layer in self.layers],
        )

    def manifest(self) -> JsonBlob:
        layers = [{"mediaType": it.media_type, "digest": it.blob.digest, "size": it.blob.size} for it in self.layers]
        return _document(
            MANIFEST, schemaVersion=2, mediaType=MANIFEST, config=self.config().descriptor(), layers=layers
        )


def top_document(images: Sequence[Image]) -> JsonBlob:
    """What a name points to: the one image's manifest, or an index over the architectures."""
    if len(images) == 1:
        return images[0].manifest()
    return index([it.manifest().descriptor(platform={"os": "linux", "architecture": it.architecture}) for it in images])


def index(manifests: list[dict[str, Any]]) -> JsonBlob:
    return _document(INDEX, schemaVersion=2, mediaType=INDEX, manifests=manifests)


def _document(media_type: str, **fields: Any) -> JsonBlob:
    return JsonBlob(media_type, msgspec.json.encode(fields, order="sorted"))
