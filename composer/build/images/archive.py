"""Images as one tar: an OCI layout, with the `manifest.json` that `docker load` reads beside it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from broker_runtime.system.files import replacing
from composer.build.images.image import Image, index, top_document
from composer.build.images.layers import Entry, tar_stream
from composer.build.images.platforms import host_architecture
from composer.errors import UsageError

Named = Mapping[str, Sequence[Image]]  # by NAME:TAG, one image for each architecture
_FIRST_ENTRY = "oci-layout"


def native(images: Sequence[Image]) -> Image:
    """The one that an engine on this machine is given."""
    return next((image for image in images if image.architecture == host_architecture()), images[0])


def archive_stream(named: Named, without: Collection[str] = ()) -> Iterator[bytes]:
    """The tar, less the layers whose diff IDs are in `without`."""
    files: dict[str, Entry] = {_FIRST_ENTRY: b'{"imageLayoutVersion":"1.0.0"}'}
    tops, legacy = [], []
    for name, images in named.items():
        top, first = top_document(images), native(images)
        for document in (top, *(part for image in images for part in (image.manifest(), image.config()))):
            files[_path(document.digest)] = document.data
        layers = (layer for image in images for layer in image.layers if layer.diff_id not in without)
        files |= {_path(layer.blob.digest): layer.blob.path for layer in layers}
        names = {"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name}
        tops.append(top.descriptor(annotations=names))
        paths = [_path(layer.blob.digest) for layer in first.layers]
        legacy.append({"Config": _path(first.id), "RepoTags": [name], "Layers": paths})
    return tar_stream({**files, "index.json": index(tops).data, "manifest.json": msgspec.json.encode(legacy)})


def check_archive(path: Path) -> None:
    """Refuse to replace anything but an archive of ours."""
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_FIRST_ENTRY) + 1) in (b"", _FIRST_ENTRY.encode() + b"\0"):
                return
    if path.exists():
        raise UsageError(f"{path} exists, and Composer did not write it. Give --archive another file name.")


def write_archive(path: Path, named: Named) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft, draft.open("wb") as file:
        file.writelines(archive_stream(named))


def _path(digest: str) -> str:
    return "blobs/" + digest.replace(":", "/")
