"""The compressions that the end of a file's name can ask for."""

import sys
import zlib
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import IO, Any, cast

from broker_runtime.errors import RunError

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": _ZSTD}
_COMPRESSORS = {".bz2": "BZ2Compressor", ".xz": "LZMACompressor", ".zst": "ZstdCompressor"}
_GZIP_FRAMING = 31


def split_suffixes(name: str) -> tuple[str, str]:
    """The format's suffix and the compression's, such as ".csv" and ".gz" for "days.CSV.gz". Either may be empty."""
    stem, _, last = name.rpartition("/")[2].lower().rpartition(".")
    if not stem:
        return "", ""
    if f".{last}" not in _MODULES:
        return f".{last}", ""
    stem, _, inner = stem.rpartition(".")
    return f".{inner}" if stem else "", f".{last}"


def compression_requirements(path: str) -> list[str]:
    return ["backports.zstd>=1; python_version < '3.14'"] if ".zst" in path.lower() else []


def decompressed(stream: IO[bytes], compression: str) -> IO[bytes]:
    return cast(IO[bytes], _library(compression).open(stream)) if compression else stream


def compressed(blocks: Iterable[bytes], compression: str) -> Iterator[bytes]:
    """The same blocks always give the same bytes. Such streams, laid end to end, read as one."""
    if not compression:
        yield from blocks
        return
    if compression == ".gz":
        compressor = zlib.compressobj(wbits=_GZIP_FRAMING)
    else:
        compressor = getattr(_library(compression), _COMPRESSORS[compression])()
    yield from map(compressor.compress, blocks)
    yield compressor.flush()


def _library(compression: str) -> Any:
    try:
        return import_module(_MODULES[compression])
    except ImportError:
        raise RunError(
            f'{compression} files need a library, which is installed where "path" ends in {compression}. '
            f'For a folder, give a pattern, such as "data/**/*{compression}".'
        ) from None
