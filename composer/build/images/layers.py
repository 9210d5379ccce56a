"""Layers whose bytes depend on nothing but the names, contents and executable bits of their files."""

import posixpath
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from broker_runtime.system.files import file_digest
from composer.build.images import store
from composer.build.images.store import Blob
from composer.errors import ComposerError

TAR = "application/vnd.oci.image.layer.v1.tar"
GZIP = f"{TAR}+gzip"
ZSTD = f"{TAR}+zstd"
_BLOCK = 512
_GZIP_LEVEL = 3  # three times as fast as the usual level, for a tenth more bytes


@dataclass(frozen=True)
class Symlink:
    target: str


@dataclass(frozen=True)
class Folder:
    mode: int = 0o755


@dataclass(frozen=True)
class Script:
    text: bytes


Entry = Path | bytes | Script | Symlink | Folder
Files = Mapping[str, Entry]  # by path in the image, without the leading slash


class Layer(Struct, frozen=True):
    title: str
    diff_id: str  # the digest of the plain tar
    blob: Blob
    media_type: str = TAR


def write_layer(title: str, files: Files) -> Layer:
    parents = {parent: Folder() for name in files for parent in _parents(name)}
    blob = store.write_blob(tar_stream(dict(sorted({**parents, **files}.items()))))
    return Layer(title, blob.digest, blob)


def adopt_layer(title: str, diff_id: str, blob: Blob) -> Layer:
    """A layer that another tool made."""
    with blob.path.open("rb") as file:
        magic = file.read(4)
    media_type = GZIP if magic.startswith(b"\x1f\x8b") else ZSTD if magic == b"\x28\xb5\x2f\xfd" else TAR
    return Layer(title, diff_id, blob, media_type)


def compressed(layer: Layer) -> Layer:
    """The layer as registries keep it. An engine takes the plain tar, so a local build never pays for this."""
    if layer.media_type != TAR:
        return layer
    blob = store.remember(("gzip", layer.diff_id), Blob, lambda: store.write_blob(_gzip(layer.blob.chunks())))
    return Layer(layer.title, layer.diff_id, blob, GZIP)


def fingerprint(files: Mapping[str, Path]) -> list[tuple[str, str, bool]]:
    """All about these files that shows in a layer."""
    return [(name, file_digest(path).hex(), _is_executable(path)) for name, path in sorted(files.items())]


def tar_stream(files: Files) -> Iterator[bytes]:
    import tarfile

    for name, entry in files.items():
        header = tarfile.TarInfo(name)
        content: Iterable[bytes] = ()
        match entry:
            case Folder(mode):
                header.type, header.mode = tarfile.DIRTYPE, mode
            case Symlink(target):
                header.type, header.mode, header.linkname = tarfile.SYMTYPE, 0o777, target
            case Script(text):
                header.size, header.mode, content = len(text), 0o755, [text]
            case bytes():
                header.size, content = len(entry), [entry]
            case Path():
                header.size, header.mode = entry.stat().st_size, 0o755 if _is_executable(entry) else 0o644
                content = _read_exactly(entry, header.size)
        yield header.tobuf(tarfile.PAX_FORMAT)
        yield from content
        yield bytes(-header.size % _BLOCK)
    yield bytes(2 * _BLOCK)


def _read_exactly(path: Path, size: int) -> Iterator[bytes]:
    for chunk in store.read_chunks(path):
        size -= len(chunk)
        yield chunk
    if size:
        raise ComposerError(f"{path} changed while it was being read. Build again.")


def _is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o100)


def _parents(name: str) -> Iterator[str]:
    while name := posixpath.dirname(name):
        yield name


def _gzip(chunks: Iterable[bytes]) -> Iterator[bytes]:
    compressor = zlib.compressobj(_GZIP_LEVEL, wbits=31)
    yield from map(compressor.compress, chunks)
    yield compressor.flush()
